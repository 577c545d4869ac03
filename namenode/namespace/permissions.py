"""POSIX-style permission checks. They prevent mistakes only: a caller states its own name."""

import errno
import grp
import os
import pwd
import stat
from functools import lru_cache
from typing import NamedTuple

from ...common.conf.properties import validate_user_name
from ...common.errors import make_file_error
from ..config import NameNodeConfig
from .inodes import INode

READ, WRITE, EXECUTE = 4, 2, 1
# Hadoop's names for the eight sets of those bits.
ACCESS_NAMES = (
    *("NONE", "EXECUTE", "WRITE", "WRITE_EXECUTE"),
    *("READ", "READ_EXECUTE", "READ_WRITE", "ALL"),
)


class User(NamedTuple):
    """A caller. Each check raises EACCES with Hadoop's message, and passes for a superuser."""

    name: str
    is_superuser: bool

    def check_access(self, access: int, inode: INode, path: str) -> None:
        """Check that the user has the `access` bits on `inode`, which is at `path`."""
        if self.is_superuser:
            return
        if inode.owner == self.name:
            granted = inode.mode >> 6
        elif inode.owner_group in _get_groups(self.name):
            granted = inode.mode >> 3
        else:
            granted = inode.mode
        if granted & access != access:
            mode = stat.filemode(inode.mode | (stat.S_IFDIR if inode.is_dir else stat.S_IFREG))
            description = f'"{path}":{inode.owner}:{inode.owner_group}:{mode}'
            raise self._build_access_error(
                path, f", access={ACCESS_NAMES[access]}, inode={description}"
            )

    def check_owner(self, inode: INode, path: str) -> None:
        if not self.is_superuser and inode.owner != self.name:
            raise self._build_access_error(path, f" is not the owner of inode={path}")

    def check_may_set_owner(self, owner: str, path: str) -> None:
        if not self.is_superuser and owner != self.name:
            raise self._build_access_error(path, " is not a superuser, and cannot change an owner")

    def check_sticky_bit(self, directory: INode, inode: INode, path: str) -> None:
        """Check that the sticky bit of `directory` lets the user remove `inode`."""
        if directory.mode & stat.S_ISVTX and directory.owner != self.name:
            self.check_owner(inode, path)

    def _build_access_error(self, path: str, detail: str) -> OSError:
        return make_file_error(errno.EACCES, path, f"Permission denied: user={self.name}{detail}")


def resolve_user(name: str, config: NameNodeConfig) -> User:
    """Validate `name`, and determine from `config` whether it is a superuser."""
    is_everyone_superuser = not config.checks_permissions or "*" in config.superusers
    return User(validate_user_name(name), is_everyone_superuser or name in config.superusers)


@lru_cache(maxsize=1000)
def _get_groups(user: str) -> set[str]:
    """Return the group named `user`, and the groups of the local account of that name."""
    try:
        group_ids = os.getgrouplist(user, pwd.getpwnam(user).pw_gid)
        return {user, *(grp.getgrgid(group_id).gr_name for group_id in group_ids)}
    except (KeyError, ValueError):
        return {user}
