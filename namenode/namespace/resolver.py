"""Read access to the namespace by path."""

import errno
from operator import attrgetter

from ...common import paths
from ...common.errors import make_file_error
from ...common.storage.database import Connection
from ...protos.generated import namenode_pb2 as pb
from . import inodes
from .inodes import IMPLICIT_ID, ROOT, STAGING, STAGING_NAME, INode
from .permissions import EXECUTE, READ, User

LISTING_PAGE_SIZE = 5000


class PathResolver:
    """Resolves paths for one `user` in one database state, and checks permissions.

    Some directories exist implicitly, with the id IMPLICIT_ID, until something is stored in them:
    /tmp, /user, the user's home directory, and the children of a job's staging directory.
    """

    def __init__(self, db: Connection, user: User) -> None:
        self.db = db
        self.user = user
        # The directories that the last path passed through, from the root. The next path starts
        # below those that it shares, so a walk makes a constant number of queries for each entry.
        # They exclude the last path's own entry, which is the one that an edit may then change.
        self._ancestors: list[INode] = []
        self._ancestors_path = "/"

    def resolve_prefix(self, path: str) -> tuple[list[INode], list[str]]:
        """Return the existing inodes along `path` from the root, and the remaining names."""
        paths.check_path(path)
        inodes_in_path, directory = self._get_shared_ancestors(path)
        names = paths.split_components(path[len(directory) :])
        for index, name in enumerate(names):
            if not inodes_in_path[-1].is_dir:
                raise make_file_error(errno.ENOTDIR, path)
            self.user.check_access(EXECUTE, inodes_in_path[-1], directory)
            child = inodes.find_child(
                self.db, inodes_in_path[-1].id, name
            ) or self._find_implicit_directory(inodes_in_path[-1], name)
            if not child:
                return inodes_in_path, names[index:]
            if inodes_in_path[-1].id != IMPLICIT_ID and len(inodes_in_path) > len(self._ancestors):
                self._ancestors.append(inodes_in_path[-1])
                self._ancestors_path = directory
            inodes_in_path.append(child)
            directory = paths.join(directory, name)
        return inodes_in_path, []

    def _get_shared_ancestors(self, path: str) -> tuple[list[INode], str]:
        """Return the inodes from the root to a cached ancestor of `path`, and its path."""
        if path == "/":
            self._ancestors, self._ancestors_path = [], "/"
        while not paths.is_within(paths.get_parent(path), self._ancestors_path):
            self._ancestors.pop()
            self._ancestors_path = paths.get_parent(self._ancestors_path)
        if not self._ancestors:
            return [inodes.get_inode(self.db, ROOT)], "/"
        # Edits change a directory's mtime, so the deepest entry is read again.
        inodes_in_path = self._ancestors.copy()
        inodes_in_path[-1] = inodes.get_inode(self.db, inodes_in_path[-1].id)
        return inodes_in_path, self._ancestors_path

    def resolve_path(self, path: str) -> list[INode]:
        """Return the inodes from the root to `path`, which must exist."""
        inodes_in_path, missing = self.resolve_prefix(path)
        if missing:
            raise make_file_error(errno.ENOENT, path)
        return inodes_in_path

    def resolve_inode(self, path: str) -> INode:
        return self.resolve_path(path)[-1]

    def resolve_file(self, path: str, access: int) -> INode:
        """Return the file at `path`, on which the user must have the `access` bits."""
        file = self.resolve_inode(path)
        if file.is_dir:
            raise make_file_error(errno.EISDIR, path)
        self.user.check_access(access, file, path)
        return file

    def list_directory(self, request: pb.ListRequest) -> pb.DirectoryListing:
        """Return the page of the directory `request.path` that follows `request.after`."""
        directory = self.resolve_inode(request.path)
        if not directory.is_dir:
            raise make_file_error(errno.ENOTDIR, request.path)
        self.user.check_access(READ | EXECUTE, directory, request.path)
        limit = min(request.limit or LISTING_PAGE_SIZE, LISTING_PAGE_SIZE)
        children = inodes.list_children(self.db, directory.id, request.after, limit + 1)
        page = pb.DirectoryListing(
            entries=map(INode.to_proto, children[:limit]), has_more=len(children) > limit
        )
        if page.has_more and request.count:
            page.remaining = inodes.count_children(self.db, directory.id, page.entries[-1].name)
        return page

    def get_content_summary(self, path: str) -> pb.ContentSummary:
        root = self.resolve_inode(path)
        self.check_subtree_access(READ | EXECUTE, root, path)
        return inodes.summarize_subtree(self.db, root)

    def check_subtree_access(self, access: int, root: INode, path: str) -> None:
        """Check `access` on each non-empty directory in `root`, which is at `path`."""
        if self.user.is_superuser:
            return
        # One directory represents all those with the same owner, group and mode.
        for row in self.db.execute(
            f"""{inodes.SUBDIRECTORIES_QUERY}
            SELECT entries.* FROM subdirectories JOIN entries USING (id)
            WHERE EXISTS (SELECT 1 FROM entries AS below WHERE below.parent = entries.id)
            GROUP BY mode, owner, owner_group""",
            {"root": root.id},
        ).fetchall():
            directory = INode._make(row)
            self.user.check_access(
                access, directory, inodes.get_path(self.db, directory.id) or path
            )

    def _find_implicit_directory(self, parent: INode, name: str) -> INode | None:
        """Return the directory `name` in `parent`, if it exists without being created."""
        if parent.id == ROOT and name == STAGING_NAME:
            return inodes.get_inode(self.db, STAGING)
        if parent.id == ROOT and name in ("tmp", "user"):
            mode, owner = (0o1777 if name == "tmp" else 0o755), parent.owner
        elif (parent.parent, parent.name, name) == (ROOT, "user", self.user.name):
            mode, owner = 0o755, name
        elif parent.parent == STAGING:
            mode, owner = 0o777, parent.owner
        else:
            return None
        group = parent.owner_group
        return inodes.build_directory(parent.id, name, mode, owner, group, parent.mtime_ms)


def build_path(inodes_in_path: list[INode]) -> str:
    return "/" + "/".join(map(attrgetter("name"), inodes_in_path[1:]))


def is_stored(inodes_in_path: list[INode], missing: list[str]) -> bool:
    """Return whether a result of `resolve_prefix` ends in an inode that has a row."""
    return not missing and inodes_in_path[-1].id != IMPLICIT_ID
