"""Operations on slash-separated path strings. None accesses a file system."""

import errno
import re
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple, TypeVar

from .errors import UsageError, make_file_error

MAX_NAME_BYTES = 255
MAX_PATH_CHARACTERS = 8000
MAX_DEPTH = 1000
# An HDFS name cannot contain a colon, so HOST:PORT is never a directory name.
FSSPEC_URL_PREFIX = r"howdah://(?:([^/]+:[0-9]+)(?=/|$))?"

Node = TypeVar("Node")


class Uri(NamedTuple):
    """The parts of a path or URI as the user typed it, without percent-decoding."""

    scheme: str  # Empty for a bare path.
    authority: str
    path: str


def split_uri(text: str) -> Uri:
    """Split `text` into scheme, authority and path. A bare path has only the last."""
    if match := re.match(r"([A-Za-z][A-Za-z0-9+.-]*):(?://([^/]*)|(?=/))", text):
        return Uri(match[1].lower(), match[2] or "", text[match.end() :] or "/")
    return Uri("", "", text)


def normalize_path(path: str) -> str:
    """Resolve `//`, `.`, `..` and a trailing slash. A relative path stays relative."""
    is_absolute = path.startswith("/")
    components: list[str] = []
    for part in path.split("/"):
        if part == ".." and components and components[-1] != "..":
            components.pop()
        elif part not in ("", ".") and not (part == ".." and is_absolute):
            components.append(part)
    return "/" + "/".join(components) if is_absolute else "/".join(components) or "."


def make_absolute(path: str, working_directory: str) -> str:
    return normalize_path(path if path.startswith("/") else f"{working_directory}/{path}")


def join(directory: str, name: str) -> str:
    return directory + name if directory.endswith("/") else f"{directory}/{name}"


def get_parent(path: str) -> str:
    """Return the parent of the absolute `path`. The root is its own parent."""
    return path.rpartition("/")[0] or "/"


def get_basename(path: str) -> str:
    return path.rpartition("/")[2]


def split_components(path: str) -> list[str]:
    return [name for name in path.split("/") if name]


def is_within(path: str, directory: str) -> bool:
    """Return whether `path` is `directory` or one of its descendants."""
    return path == directory or path.startswith(join(directory, ""))


def is_hidden_name(name: str) -> bool:
    """Return whether Hadoop skips a file called `name` when it reads a directory of data."""
    return name.startswith(("_", "."))


def walk_depth_first(
    roots: Iterable[Node], list_children: Callable[[Node], Iterable[Node] | None]
) -> Iterator[Node]:
    """Yield `roots` and their descendants lazily, in pre-order and without recursion.

    `list_children` returns None for a leaf. It is called only after its node has been yielded.
    """
    stack = [iter(roots)]
    while stack:
        for node in stack[-1]:
            yield node
            if (children := list_children(node)) is not None:
                stack.append(iter(children))
                break
        else:
            stack.pop()


def get_user_home(user: str) -> str:
    return f"/user/{user}"


def check_characters(path: str) -> None:
    """Raise UsageError if `path` has a character that DFS file names cannot contain."""
    if match := re.search("[:\0\ud800-\udfff]", path):
        reason = "may not contain ':' or NUL" if match[0] in ":\0" else "must be valid UTF-8"
        raise UsageError(f"Pathname {path!r} is not a valid DFS filename: a name {reason}.")


def check_path(path: str) -> None:
    """Raise unless `path` is absolute, normalized and within the cluster's limits."""
    if len(path) > MAX_PATH_CHARACTERS or path.count("/") > MAX_DEPTH:
        reason = f"A path may have at most {MAX_PATH_CHARACTERS} characters and {MAX_DEPTH} levels"
        raise make_file_error(errno.ENAMETOOLONG, f"{path[:200]}...", reason)
    check_characters(path)
    # No Python loop over the components: a walk checks each entry's whole path.
    if not path.startswith("/") or (path != "/" and re.search(r"/\.{0,2}/", f"{path}/")):
        raise UsageError(f"Pathname {path!r} must start with / and contain no '.', '..' or '//'.")
    if max(map(len, path.encode().split(b"/"))) > MAX_NAME_BYTES:
        reason = f"A name may have at most {MAX_NAME_BYTES} bytes"
        raise make_file_error(errno.ENAMETOOLONG, path, reason)
