"""Glob expansion and recursive listing, on any file system."""

from collections import defaultdict
from collections.abc import Iterator

from ...common import globs, paths
from .base import FileStatus, FileSystem


def glob(fs: FileSystem, pattern: str) -> list[FileStatus]:
    """Return the matches of the absolute `pattern`, sorted by path. The list may be empty."""
    if not globs.is_pattern(pattern):
        return [status] if (status := fs.find(fs.normalize_path(pattern))) else []
    alternatives = [
        paths.split_components(paths.normalize_path(text)) for text in globs.expand_braces(pattern)
    ]
    # Compiling rejects a malformed component even if no directory matches its prefix.
    globs.compile_name_matcher(
        {name for names in alternatives for name in names if globs.get_literal_name(name) is None}
    )
    matches_by_path = {status.path: status for status in _find_matches(fs, alternatives)}
    return [matches_by_path[path] for path in sorted(matches_by_path)]


def walk(fs: FileSystem, path: str) -> Iterator[FileStatus]:
    """Yield the descendants of the directory `path`, depth first and in order of name."""
    return paths.walk_depth_first(
        fs.listdir(path), lambda status: fs.listdir(status.path) if status.is_dir else None
    )


def _find_matches(fs: FileSystem, alternatives: list[list[str]]) -> Iterator[FileStatus]:
    """Yield the matches of `alternatives`, each a list of path components without braces.

    The alternatives are matched together, so that each directory is listed at most once.
    """
    pending = [("/", alternatives)]
    while pending:
        path, alternatives = pending.pop()
        if [] in alternatives and (status := fs.find(path)):
            yield status
        suffixes_by_pattern = defaultdict(list)
        for first, *suffix in filter(None, alternatives):
            suffixes_by_pattern[first].append(suffix)
        wildcards = []
        for pattern, suffixes in suffixes_by_pattern.items():
            if (name := globs.get_literal_name(pattern)) is None:
                wildcards.append((globs.compile_name_matcher([pattern]), suffixes))
            else:
                pending.append((paths.normalize_path(paths.join(path, name)), suffixes))
        for child in _list_if_directory(fs, path) if wildcards else ():
            name = child.name
            suffixes = [
                suffix for matches, suffixes in wildcards if matches(name) for suffix in suffixes
            ]
            if [] in suffixes:
                yield child
            if child.is_dir and any(suffixes):
                pending.append((child.path, [suffix for suffix in suffixes if suffix]))


def _list_if_directory(fs: FileSystem, path: str) -> Iterator[FileStatus]:
    try:
        yield from fs.listdir(path)
    except (FileNotFoundError, NotADirectoryError):
        return
