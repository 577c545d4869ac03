"""The operations that write blocks: create, append and truncate.

Each is one namespace edit, applied after its blocks are durable. Blocks are immutable, so append
and truncate replace the file's tail with new blocks that start with the retained bytes.
"""

import errno
from collections.abc import Sequence
from itertools import accumulate

from ....common.blocks.block_file import PACKET_BYTES
from ....common.conf import keys
from ....common.conf.keys import MIN_BLOCK_SIZE
from ....common.conf.properties import Properties
from ....common.errors import UnreachableError, make_file_error
from ....protos.generated.files_pb2 import PinnedFile
from ....protos.generated.namenode_pb2 import CreateFile, Edit, ReplaceTail, WrittenBlock
from ..base import Attributes, SmallFile
from .input_stream import HdfsInputStream
from .namenode_client import NameNodeClient, make_creation_attributes, require_valid_path
from .output_stream import BlockUploader, HdfsOutputStream

# An append rewrites a shorter last block, so that many small appends do not make many blocks.
MAX_REWRITE_BYTES = 4 << 20


class FileEditor:
    """Builds the edit and the output stream for each write operation of `user`."""

    def __init__(self, client: NameNodeClient, user: str, properties: Properties) -> None:
        self._client = client
        self._user = user
        self._properties = properties
        self._replication = properties.get_int(keys.REPLICATION)
        self._block_size = properties.get_int(keys.BLOCK_SIZE)

    def create(
        self,
        path: str,
        overwrite: bool,
        parents: bool,
        attributes: Attributes,
        validate_first: bool,
    ) -> HdfsOutputStream:
        """Return a writer for `path`. With `validate_first`, a dry run reports errors early."""
        edit = self._make_create_edit(path, overwrite, parents, attributes)
        if validate_first:
            self._client.apply_edits(self._user, [edit], dry_run=True)
        effective = edit.create_file.attributes
        return self._create_output_stream(edit, effective.replication, effective.block_size)

    def create_small_files(self, files: Sequence[SmallFile], overwrite: bool) -> dict[str, OSError]:
        """Write each of `files` as at most one block, and return the errors by path."""
        edits = [
            self._make_create_edit(file.path, overwrite, False, file.attributes) for file in files
        ]
        replication = max(edit.create_file.attributes.replication for edit in edits)
        uploader = BlockUploader(self._client, replication)
        with uploader.lease:
            try:
                blocks = iter(
                    uploader.write_small_blocks([file.content for file in files if file.content])
                )
            except UnreachableError:
                raise
            except OSError as error:
                return {
                    file.path: make_file_error(error.errno or 0, file.path, error.strerror)
                    for file in files
                }
            for file, edit in zip(files, edits, strict=True):
                if file.content:
                    edit.create_file.blocks.append(next(blocks))
            return self._client.apply_each_edit(self._user, edits, uploader.lease)

    def append(self, path: str) -> HdfsOutputStream:
        with self._client.leases.create_lease() as lease:
            located = self._client.locate_files(self._user, [path], lease_id=lease.id)
            file = located.files[0]
            last_length = file.blocks[-1].length if file.blocks else 0
            rewritten_length = (
                last_length if last_length < min(MAX_REWRITE_BYTES, file.block_size) else 0
            )
            return self._open_tail_writer(
                file, located.replications[0], file.length - rewritten_length, rewritten_length
            )

    def truncate(self, path: str, length: int) -> None:
        with self._client.leases.create_lease() as lease:
            located = self._client.locate_files(self._user, [path], lease_id=lease.id)
            file = located.files[0]
            if not 0 <= length <= file.length:
                reason = f"Cannot truncate to {length} bytes: the file has {file.length}"
                raise make_file_error(errno.EINVAL, path, reason)
            block_ends = accumulate((block.length for block in file.blocks), initial=0)
            boundary = max(end for end in block_ends if end <= length)
            self._open_tail_writer(
                file, located.replications[0], boundary, length - boundary
            ).close()

    def _make_create_edit(
        self, path: str, overwrite: bool, parents: bool, attributes: Attributes
    ) -> Edit:
        message = make_creation_attributes(attributes, 0o666, self._properties)
        message.replication = attributes.replication or self._replication
        message.block_size = attributes.block_size or self._block_size
        if message.block_size < MIN_BLOCK_SIZE:
            raise make_file_error(errno.EINVAL, path, "The block size must be at least 1 MiB")
        create = CreateFile(overwrite=overwrite, parents=parents, attributes=message)
        return Edit(path=require_valid_path(path), create_file=create)

    def _open_tail_writer(
        self, file: PinnedFile, replication: int, start: int, copied_length: int
    ) -> HdfsOutputStream:
        """Return a writer that replaces `file` from `start`, keeping `copied_length` bytes."""
        with HdfsInputStream(self._client, file) as reader:
            last_id = file.blocks[-1].id if file.blocks else b""
            tail = ReplaceTail(last_block_id=last_id, keep_length=start)
            edit = Edit(path=reader.name, replace_tail=tail)
            self._client.apply_edits(self._user, [edit], dry_run=True)
            writer = self._create_output_stream(edit, replication, file.block_size)
            try:
                reader.seek(start)
                for offset in range(0, copied_length, PACKET_BYTES):
                    writer.write(reader.read(min(PACKET_BYTES, copied_length - offset)))
            except BaseException:
                writer.abort()
                raise
        return writer

    def _create_output_stream(
        self, edit: Edit, replication: int, block_size: int
    ) -> HdfsOutputStream:
        uploader = BlockUploader(self._client, replication)

        def commit_blocks(blocks: Sequence[WrittenBlock]) -> None:
            operation = edit.create_file if edit.HasField("create_file") else edit.replace_tail
            operation.blocks.extend(blocks)
            self._client.apply_edits(self._user, [edit], uploader.lease, end_lease=True)

        return HdfsOutputStream(uploader, edit.path, block_size, commit_blocks)
