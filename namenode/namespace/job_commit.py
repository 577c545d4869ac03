"""A job's lease and staging directory, and the commit of its output."""

import errno
from collections.abc import Iterator

from ...common import paths
from ...common.errors import HowdahError, make_file_error
from ...common.manifests import SUCCESS_MARKER, TYPE_CONFLICT_REASON, verify_file
from ...common.storage.database import Connection
from ...protos.generated import namenode_pb2 as pb
from . import block_lifecycle, inodes
from .editor import NamespaceEditor
from .inodes import STAGING, STAGING_NAME, SUPERGROUP, INode
from .permissions import EXECUTE, READ, WRITE


def acquire_job_lease(db: Connection, job_id: str, user: str) -> None:
    """Create the staging directory of `job_id`. The lease lasts while that exists."""
    paths.check_path(f"/{STAGING_NAME}/{job_id}")
    if not inodes.find_child(db, STAGING, job_id):
        now_ms = inodes.get_time_ms()
        inodes.insert_inode(
            db, inodes.build_directory(STAGING, job_id, 0o777, user, SUPERGROUP, now_ms)
        )


def is_job_lease(db: Connection, lease: str) -> bool:
    return inodes.find_child(db, STAGING, lease) is not None


def list_leased_jobs(db: Connection) -> list[str]:
    return [directory.name for directory in inodes.list_children(db, STAGING)]


def is_committed(db: Connection, job_id: str) -> bool:
    return bool(db.execute("SELECT 1 FROM committed_jobs WHERE id = ?", (job_id,)).fetchone())


def commit_job(editor: NamespaceEditor, request: pb.CommitJobRequest) -> None:
    """Verify the attempts' manifests, and move their files to `request.output_path`."""
    db, path = editor.db, request.output_path
    if not (staging := inodes.find_child(db, STAGING, request.job_id)):
        raise HowdahError(f"The staged output of {request.job_id} is gone. Run the job again.")
    if paths.is_within(path, f"/{STAGING_NAME}"):
        raise make_file_error(errno.EINVAL, path, "A job's output cannot go in /.staging")
    for attempt_id in request.attempt_ids:
        if attempt_id in request.manifests:
            lengths = dict(_scan_files(db, inodes.find_child(db, staging.id, attempt_id)))
            for file in request.manifests[attempt_id].files:
                verify_file(attempt_id, file, lengths)
    output = _prepare_output(editor, request)
    staged = [inodes.find_child(db, staging.id, attempt) for attempt in request.attempt_ids]
    if attempts := [directory for directory in staged if directory]:
        for attempt in attempts[1:]:
            _merge_attempts(db, attempt, attempts[0])
        db.execute(
            f"""{inodes.SUBDIRECTORIES_QUERY} UPDATE entries SET owner_group = :group
            WHERE parent IN (SELECT id FROM subdirectories) AND owner_group != :group""",
            {"root": attempts[0].id, "group": output.owner_group},
        )
        _publish_entries(editor, attempts[0], output, request)
    if request.success_marker:
        editor.create_file(paths.join(path, SUCCESS_MARKER), pb.CreateFile(overwrite=True))
    editor.update_mtime(output.id)
    db.execute("INSERT INTO committed_jobs VALUES (?)", (request.job_id,))


def _prepare_output(editor: NamespaceEditor, request: pb.CommitJobRequest) -> INode:
    """Return the output directory of `request`, which is created or emptied if necessary."""
    db, path = editor.db, request.output_path
    output = editor.make_directory(path, pb.MakeDirectory(parents=True))
    editor.user.check_access(WRITE, output, path)
    if request.overwrite:
        editor.remove(path, pb.Remove(recursive=True))  # A reader's lease keeps its blocks.
        return inodes.insert_inode(db, output)  # With the old owner, group and mode.
    if request.overwrite_partitions and inodes.find_child(db, output.id, SUCCESS_MARKER):
        editor.remove(paths.join(path, SUCCESS_MARKER), pb.Remove())
    return output


def _scan_files(db: Connection, root: INode | None) -> Iterator[tuple[bytes, int]]:
    """Yield the relative path and length of each file under `root`."""
    directories = [(root, "")] if root else []
    while directories:
        directory, prefix = directories.pop()
        for inode in inodes.list_children(db, directory.id):
            if inode.is_dir:
                directories.append((inode, f"{prefix}{inode.name}/"))
            else:
                yield f"{prefix}{inode.name}".encode(), inode.length


def _merge_attempts(db: Connection, source: INode, target: INode) -> None:
    """Move the contents of `source` into `target`, recursively.

    As in Hadoop, a side file in `source` replaces one of the same name in `target`.
    """
    pairs = [(source, target)]
    while pairs:
        source, target = pairs.pop()
        for inode in inodes.list_children(db, source.id):
            if existing := inodes.find_child(db, target.id, inode.name):
                if existing.is_dir and inode.is_dir:
                    pairs.append((inode, existing))
                    continue
                block_lifecycle.remove_inode(db, existing)
            inodes.update_inode(db, inode.id, parent=target.id)


def _publish_entries(
    editor: NamespaceEditor, staged: INode, output: INode, request: pb.CommitJobRequest
) -> None:
    """Move the contents of `staged` into `output`, recursively, as the user of `editor`.

    A name conflict raises EEXIST, except between two files under `request.overwrite_partitions`.
    """
    db, root = editor.db, request.output_path
    replaced_paths = {
        paths.join(root, directory.decode()) if directory else root
        for directory in request.replaced_directories
    }
    pairs = [(staged, output, root)]
    while pairs:
        source, target, path = pairs.pop()
        editor.user.check_access(EXECUTE, target, path)
        if path in replaced_paths:
            editor.user.check_access(READ, target, path)
            for old in inodes.list_children(db, target.id):
                if not old.is_dir:
                    _remove_file(editor, old, target, path)
        for inode in inodes.list_children(db, source.id):
            if existing := inodes.find_child(db, target.id, inode.name):
                child_path = paths.join(path, inode.name)
                if existing.is_dir and inode.is_dir:
                    pairs.append((inode, existing, child_path))
                    continue
                if not request.overwrite_partitions:
                    reason = "This path was created while the job ran. Use another output directory"
                    raise make_file_error(errno.EEXIST, child_path, reason)
                if existing.is_dir or inode.is_dir:
                    raise make_file_error(errno.EEXIST, child_path, TYPE_CONFLICT_REASON)
                _remove_file(editor, existing, target, path)
            editor.user.check_access(WRITE, target, path)
            inodes.update_inode(db, inode.id, parent=target.id, owner_group=target.owner_group)
        editor.update_mtime(target.id)


def _remove_file(editor: NamespaceEditor, file: INode, parent: INode, parent_path: str) -> None:
    editor.user.check_access(WRITE, parent, parent_path)
    editor.user.check_sticky_bit(parent, file, paths.join(parent_path, file.name))
    block_lifecycle.defer_removal(editor.db, file)
