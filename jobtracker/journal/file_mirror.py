"""Copies the files beside jobs.db to the standby JobTracker, through etcd.

They hold secrets, so they stay out of the log and its checkpoints, which outlive a job. Each is
encrypted with AES-GCM, under a key derived from the cluster's credentials:

    files/index/SUBDIRECTORY/JOB_ID     "CHUNK_COUNT MTIME_NS", or empty while it is being written
    files/data/SUBDIRECTORY/JOB_ID/N    a nonce, and chunk N of the file

The active JobTracker uploads a file before the journal refers to it. Once it has deleted a file, it
deletes the keys, and compacts etcd's history of them. The standby keeps local copies, so that they
survive a wiped etcd and the removal of failover.
"""

import asyncio
import hmac
import logging
import os
from contextlib import suppress
from pathlib import Path

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from ...common.cluster import credentials
from ...common.daemon import DaemonContext
from ...common.rpc.retry import await_with_retry
from ...common.storage import atomic_files
from ...common.storage.database import Database
from ...common.storage.replication.etcd import EtcdError, get_prefix_end, make_delete, make_put
from ...common.storage.replication.log_store import CHUNK_BYTES, TermEndedError
from ...common.storage.replication.replicated_term import ReplicatedTerm
from . import environment_store, replay_store

log = logging.getLogger(__name__)

SUBDIRECTORIES = (environment_store.DIRECTORY_NAME, replay_store.DIRECTORY_NAME)
NONCE_BYTES = 12
POLL_INTERVAL_SECONDS = 0.5
RETRY_DELAY_SECONDS = 0.05


class FileMirror:
    """Mirrors the SUBDIRECTORIES of the directory of `daemon`, for the duration of `term`.

    A file's name is its path relative to that directory.
    """

    def __init__(self, daemon: DaemonContext, term: ReplicatedTerm) -> None:
        assert daemon.cluster.credentials
        secret = b"".join(credentials.read_credentials(daemon.cluster.credentials).split())
        self._cipher = AESGCM(hmac.digest(secret, b"job files in etcd", "sha256"))
        self._directory, self._term = daemon.directory, term
        self._etcd = term.replica.etcd
        self._store = term.replica.store
        self._index_prefix = self._store.prefix + b"files/index/"
        self._data_prefix = self._store.prefix + b"files/data/"
        self._uploaded_names: set[str] = set()
        for subdirectory in SUBDIRECTORIES:
            atomic_files.make_directory(self._directory / subdirectory)

    async def follow_until_active(self) -> None:
        """Copy files from etcd until the term is active, and then make both sides complete."""
        activation = asyncio.create_task(self._term.wait_until_active())
        try:
            while not (await asyncio.wait([activation], timeout=POLL_INTERVAL_SECONDS))[0]:
                open_job_ids = _list_open_job_ids(self._term.database)
                with suppress(OSError):  # The takeover repeats this, and reports the error.
                    await asyncio.to_thread(self._follow_files, open_job_ids)
        finally:
            activation.cancel()
        await activation
        await await_with_retry(
            lambda: asyncio.to_thread(self._take_over_files), EtcdError, RETRY_DELAY_SECONDS
        )

    def upload_file(self, path: Path) -> None:
        """Store the file at `path` in etcd. This blocks, and fails only if the term ends."""
        name, content = f"{path.parent.name}/{path.name}", path.read_bytes()
        starts = range(0, len(content) or 1, CHUNK_BYTES)
        header = b"%d %d" % (len(starts), path.stat().st_mtime_ns)
        for number, start in enumerate(starts):
            key, nonce = self._get_chunk_prefix(name) + b"%d" % number, os.urandom(NONCE_BYTES)
            chunk = self._cipher.encrypt(nonce, content[start : start + CHUNK_BYTES], key + header)
            index_value = header if start == starts[-1] else b""
            self._store.write_as_leader(
                [make_put(key, nonce + chunk), make_put(self._get_index_key(name), index_value)]
            )
        self._uploaded_names.add(name)

    async def run_erasures(self) -> None:
        """Erase each file from etcd soon after its local copy has been deleted."""
        revision = 0  # Of a deletion whose history etcd may still have.
        while True:
            await asyncio.sleep(POLL_INTERVAL_SECONDS)
            for name in self._uploaded_names.copy():
                if not (self._directory / name).exists():
                    self._uploaded_names.remove(name)
                    revision = await asyncio.to_thread(self._delete_keys, name)
            if revision:
                try:
                    await asyncio.to_thread(self._etcd.compact_history, revision)
                except EtcdError as error:
                    if "compacted" not in str(error):  # Otherwise another master has done it.
                        continue
                revision = 0

    def _follow_files(self, open_job_ids: set[str]) -> None:
        """Download new files, and delete the local secrets of the jobs that have ended."""
        job_ids = open_job_ids | {Path(name).name for name in self._download_files()}
        environment_store.EnvironmentStore(self._directory).delete_all_except(job_ids)
        replay_store.ReplayStore(self._directory).delete_expired_jobs()

    def _take_over_files(self) -> None:
        """Download the files that only etcd has, and upload those that it lacks."""
        if self._term.is_deposed:
            raise TermEndedError("This master is no longer active.")
        headers = self._download_files()
        self._uploaded_names.update(headers)
        for subdirectory in SUBDIRECTORIES:
            for path in (self._directory / subdirectory).glob("job_*"):
                if not headers.get(f"{subdirectory}/{path.name}"):
                    self.upload_file(path)

    def _download_files(self) -> dict[str, bytes]:
        """Download each complete file that has no local copy. Return the index, by name."""
        pairs = self._etcd.read_range(self._index_prefix, get_prefix_end(self._index_prefix)).kvs
        headers = {p.key.removeprefix(self._index_prefix).decode(): p.value for p in pairs}
        for name, header in headers.items():
            if header and not (self._directory / name).exists():
                self._download_file(name, header)
        return headers

    def _download_file(self, name: str, header: bytes) -> None:
        chunk_count, mtime_ns = map(int, header.split())
        chunks = []
        for number in range(chunk_count):
            key = self._get_chunk_prefix(name) + b"%d" % number
            if not (pairs := self._etcd.read_range(key).kvs):
                return  # Its job has just ended.
            nonce, chunk = pairs[0].value[:NONCE_BYTES], pairs[0].value[NONCE_BYTES:]
            try:
                chunks.append(self._cipher.decrypt(nonce, chunk, key + header))
            except (InvalidTag, ValueError):
                log.warning("The key %s in etcd is corrupt, and is ignored", key.decode())
                return
        atomic_files.write_file_atomically(self._directory / name, b"".join(chunks))
        os.utime(self._directory / name, ns=(mtime_ns, mtime_ns))  # A replay expires by it.

    def _delete_keys(self, name: str) -> int:
        """Delete the keys of the file `name`, and return etcd's revision."""
        prefix = self._get_chunk_prefix(name)
        return self._store.write_as_leader(
            [make_delete(self._get_index_key(name)), make_delete(prefix, get_prefix_end(prefix))]
        )

    def _get_index_key(self, name: str) -> bytes:
        return self._index_prefix + name.encode()

    def _get_chunk_prefix(self, name: str) -> bytes:
        return self._data_prefix + name.encode() + b"/"


def _list_open_job_ids(database: Database) -> set[str]:
    with database.read_transaction() as db:
        return {job_id for (job_id,) in db.execute("SELECT job_id FROM open_jobs")}
