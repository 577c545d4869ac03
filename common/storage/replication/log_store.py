"""The keys in etcd, under one prefix for each cluster and role.

    state/leader              the active master's token; expires with its lease
    state/member/ID           each master's MasterState; expires with its lease
    state/head                the LogPosition of the last entry
    state/checkpoint          the newest LogCheckpoint
    data/GENERATION/entry/INDEX            a LogEntry
    data/GENERATION/chunk/INDEX/ID/NUMBER  a part of a checkpoint or of a large changeset

Every write compares the leader key, and can be repeated after a failure without harm.
"""

import logging
import threading
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, TypeVar

from ....protos.generated import etcd_pb2
from ....protos.generated.failover_pb2 import (
    Blob,
    LogCheckpoint,
    LogEntry,
    LogPosition,
    MasterState,
)
from ...errors import UnreachableError
from .decision import LogState, record_change
from .etcd import (
    EtcdClient,
    EtcdError,
    get_prefix_end,
    make_delete,
    make_get,
    make_put,
    require_value,
)
from .position import create_id

log = logging.getLogger(__name__)

Result = TypeVar("Result")

CHUNK_BYTES = 512 << 10  # etcd rejects a request of over 1.5 MiB.
ENTRIES_PER_READ = 64
ENTRY_OVERHEAD_BYTES = 512  # What the keys of an entry take in etcd.
RETRY_DELAY_SECONDS = 0.05


class TermEndedError(UnreachableError):
    """This master must discard its state in memory, and join again."""


class Snapshot(NamedTuple):
    """The keys under state/, as of `revision`."""

    revision: int
    leader: etcd_pb2.KeyValue | None
    checkpoint: LogCheckpoint
    log: LogState


class LogStore:
    """Reads and writes the keys under `prefix` for the master `master_id`.

    Methods that retry do so until `ended` is set, and then raise TermEndedError.
    """

    def __init__(
        self, etcd: EtcdClient, prefix: bytes, master_id: str, ended: threading.Event
    ) -> None:
        self._etcd, self.prefix, self._ended = etcd, prefix, ended
        self._writer_id = create_id()
        self.leader_token = master_id.encode() + b" " + self._writer_id.hex().encode()
        self._leader_key, self._head_key = prefix + b"state/leader", prefix + b"state/head"
        self._checkpoint_key = prefix + b"state/checkpoint"
        self._member_prefix = prefix + b"state/member/"
        self._member_key = self._member_prefix + master_id.encode()
        self.write_error = ""  # Why a write is still being retried.

    def read_snapshot(self) -> Snapshot:
        prefix = self.prefix + b"state/"
        reply = self._etcd.read_range(prefix, get_prefix_end(prefix), is_small=True)
        values = {pair.key: pair.value for pair in reply.kvs}
        peers = [
            MasterState.FromString(value)
            for key, value in values.items()
            if key.startswith(self._member_prefix) and key != self._member_key
        ]
        head = LogPosition.FromString(values[self._head_key]) if self._head_key in values else None
        checkpoint = LogCheckpoint.FromString(values.get(self._checkpoint_key, b""))
        leader = next((pair for pair in reply.kvs if pair.key == self._leader_key), None)
        state = LogState(head, checkpoint.first_index, peers[0] if peers else None)
        return Snapshot(reply.header.revision, leader, checkpoint, state)

    def publish_state(self, state: MasterState, lease_id: int) -> None:
        put = make_put(self._member_key, state.SerializeToString(), lease_id)
        self._etcd.run_transaction([], [put])

    def request_leadership(self, lease_id: int) -> None:
        """Take the leader key if it is free. The next snapshot shows whether it was."""
        put = make_put(self._leader_key, self.leader_token, lease_id)
        self._etcd.run_transaction([require_value(self._leader_key, None)], [put])

    def read_entries(self, position: LogPosition) -> list[tuple[LogEntry, bytes]]:
        """Return some of the entries after `position`, each with its changeset."""
        start = self._get_data_key(position.generation, "entry", position.index + 1)
        end = self._get_data_key(
            position.generation, "entry", position.index + 1 + ENTRIES_PER_READ
        )
        entries = [
            LogEntry.FromString(pair.value) for pair in self._etcd.read_range(start, end).kvs
        ]
        return [
            (entry, zlib.decompress(b"".join(self.read_blob(entry.changeset)))) for entry in entries
        ]

    def read_blob(self, blob: Blob) -> Iterator[bytes]:
        yield blob.data
        for number in range(blob.chunk_count):
            key = blob.key_prefix + b"%d" % number
            if not (pairs := self._retry(self._etcd.read_range, key).kvs):
                raise EtcdError(f"etcd no longer has the key {key.decode()}.")
            yield pairs[0].value

    def write_blob(self, position: LogPosition, chunks: Iterable[bytes]) -> Blob:
        """Store `chunks` until the entry at `position` is deleted."""
        key = self._get_data_key(position.generation, "chunk", position.index)
        blob = Blob(key_prefix=b"%s/%s/" % (key, create_id().hex().encode()))
        for chunk in chunks:
            self.write_as_leader([make_put(blob.key_prefix + b"%d" % blob.chunk_count, chunk)])
            blob.chunk_count += 1
        return blob

    def append_entry(
        self, head: LogPosition, changeset: bytes, is_empty: bool, epoch: int
    ) -> LogPosition:
        """Append `changeset` after `head`, and return the new head."""
        data = zlib.compress(changeset, 1)
        position = LogPosition()
        position.CopyFrom(head)
        position.index += 1
        record_change(position, self._writer_id)
        position.log_bytes += len(data) + ENTRY_OVERHEAD_BYTES
        position.entry_id, position.is_empty, position.epoch = create_id(), is_empty, epoch
        blob = Blob(data=data)
        if len(data) > CHUNK_BYTES:
            starts = range(0, len(data), CHUNK_BYTES)
            blob = self.write_blob(
                position, (data[start : start + CHUNK_BYTES] for start in starts)
            )
        entry = LogEntry(position=position, previous_entry_id=head.entry_id, changeset=blob)
        key = self._get_data_key(position.generation, "entry", position.index)
        self._replace_head(head, position, make_put(key, entry.SerializeToString()))
        return position

    def start_generation(self, old_head: LogPosition | None, checkpoint: LogCheckpoint) -> None:
        """Replace the log that ends at `old_head` with an empty one after `checkpoint`."""
        put = make_put(self._checkpoint_key, checkpoint.SerializeToString())
        self._replace_head(old_head, checkpoint.position, put)
        data_prefix = self.prefix + b"data/"
        current_prefix = self._get_data_key(checkpoint.position.generation)
        self._delete_ranges(
            (data_prefix, current_prefix),
            (get_prefix_end(current_prefix), get_prefix_end(data_prefix)),
        )

    def publish_checkpoint(self, checkpoint: LogCheckpoint) -> None:
        """Record `checkpoint`, and delete the entries and checkpoints before its `first_index`."""
        self.write_as_leader([make_put(self._checkpoint_key, checkpoint.SerializeToString())])
        generation, last_index = checkpoint.position.generation, checkpoint.first_index - 1
        self._delete_ranges(
            *(
                (
                    self._get_data_key(generation, kind, 0),
                    self._get_data_key(generation, kind, last_index),
                )
                for kind in ("entry", "chunk")
            )
        )

    def write_as_leader(self, operations: Sequence[etcd_pb2.RequestOp]) -> int:
        """Apply the idempotent `operations` if this master is active. Return etcd's revision."""
        condition = require_value(self._leader_key, self.leader_token)
        reply = self._retry(self._etcd.run_transaction, [condition], operations)
        if not reply.succeeded:
            raise TermEndedError("This master has lost its lease in etcd.")
        return reply.header.revision

    def _replace_head(
        self, old: LogPosition | None, new: LogPosition, operation: etcd_pb2.RequestOp
    ) -> None:
        new_value = new.SerializeToString()
        reply = self._retry(
            self._etcd.run_transaction,
            [
                require_value(self._leader_key, self.leader_token),
                require_value(self._head_key, old.SerializeToString() if old else None),
            ],
            [operation, make_put(self._head_key, new_value)],
            [make_get(self._head_key)],
        )
        # An earlier attempt may have succeeded although its call failed.
        if not reply.succeeded and new_value not in (
            pair.value for pair in reply.responses[0].response_range.kvs
        ):
            raise TermEndedError("This master has lost its lease in etcd.")

    def _delete_ranges(self, *ranges: tuple[bytes, bytes]) -> None:
        revision = self.write_as_leader([make_delete(*bounds) for bounds in ranges])
        with suppress(EtcdError):  # The next checkpoint tries again.
            self._etcd.compact_history(revision)

    def _get_data_key(self, generation: int, kind: str = "", index: int = 0) -> bytes:
        suffix = f"{kind}/{index:020}" if kind else ""
        return self.prefix + f"data/{generation:010}/{suffix}".encode()

    def _retry(self, call: Callable[..., Result], *arguments: object) -> Result:
        while not self._ended.is_set():
            try:
                result = call(*arguments)
            except EtcdError as error:
                if not self.write_error:
                    log.warning("%s", error)
                self.write_error = str(error)
                self._ended.wait(RETRY_DELAY_SECONDS)
            else:
                self.write_error = ""
                return result
        raise TermEndedError("This master is no longer active.")
