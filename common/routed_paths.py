"""The rules for the paths that a job's records select, which tasks and the commit both check."""

from collections.abc import Iterable

from ..protos.generated.files_pb2 import Manifest
from . import paths
from .conf import keys
from .errors import HowdahError, UsageError


class PathConflictError(HowdahError):
    """Two files of one job's output have the same path, or one's is a directory of the other's."""


class OutputPathSet:
    """The relative paths of output files. It rejects a conflict that would lose routed records."""

    def __init__(self) -> None:
        # Each value says whether the path is that of a routed file, or of a directory above one.
        self._files: dict[bytes, bool] = {}
        self._directories: dict[bytes, bool] = {}

    def add_file(self, path: bytes, is_routed: bool) -> None:
        """Add `path`, or raise PathConflictError. Side files may conflict among themselves."""
        if path in self._files and (is_routed or self._files[path]):
            raise PathConflictError(
                f"The output file {format_path(path)} is written twice, so records would be lost. "
                "Send all of a file's records to one reducer, or give each key a directory with "
                "-outputformat MultipleValueOutputFormat."
            )
        _check_type(path, self._directories, is_routed)
        self._files[path] = is_routed
        directory = path
        while directory := directory.rpartition(b"/")[0]:
            _check_type(directory, self._files, is_routed)
            self._directories[directory] = is_routed or self._directories.get(directory, False)


def _check_type(path: bytes, other_type: dict[bytes, bool], is_routed: bool) -> None:
    if path in other_type and (is_routed or other_type[path]):
        raise PathConflictError(
            f"The output path {format_path(path)} would be both a file and a directory. "
            "Change one of the keys that lead to it."
        )


def check_routed_paths(manifests: Iterable[Manifest]) -> None:
    """Raise PathConflictError if merging `manifests` would lose a routed file."""
    path_set = OutputPathSet()
    for manifest in manifests:
        for file in manifest.files:
            path_set.add_file(file.path, file.is_routed)


def get_trailing_legs(uri: str, leg_count: int) -> str:
    """Return the last `leg_count` components of the path of `uri`, or all if it has fewer."""
    return "/".join(paths.split_components(paths.split_uri(uri).path)[-leg_count:])


def check_trailing_legs(input_uris: Iterable[str], leg_count: int) -> None:
    """Raise UsageError if two of `input_uris` have the same last `leg_count` components."""
    uris_by_name: dict[str, str] = {}
    for uri in input_uris:
        if (name := get_trailing_legs(uri, leg_count)) in uris_by_name:
            raise UsageError(
                f"The inputs {uris_by_name[name]} and {uri} would both be written to {name}. "
                f"Raise {keys.OUTPUT_TRAILING_LEGS}, or leave one of them out."
            )
        uris_by_name[name] = uri


def format_path(path: bytes) -> str:
    """Return the start of `path` in quotes, with control characters escaped, for a message."""
    return repr(path[:200].decode(errors="backslashreplace")) + "..." * (len(path) > 200)
