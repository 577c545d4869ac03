"""Errors that are shown to users. Each message names the cause and the fix.

File errors are the standard `OSError` subclasses, from `make_file_error`. Both kinds cross gRPC
unchanged; anything else is a bug, and keeps its traceback.
"""

import errno
import os

# Messages carry Linux's errno numbers. macOS has the same ones up to ERANGE, except for 11.
LAST_PORTABLE_ERRNO = 34
WIRE_ERRNOS = {
    "EAGAIN": 11,
    "EDEADLK": 35,
    "ENAMETOOLONG": 36,
    "ENOLCK": 37,
    "ENOSYS": 38,
    "ENOTEMPTY": 39,
    "ELOOP": 40,
    "EPROTO": 71,
    "EBADMSG": 74,
    "EOVERFLOW": 75,
    "EILSEQ": 84,
    "ENOTSUP": 95,
    "ECONNABORTED": 103,
    "ECONNRESET": 104,
    "ENOBUFS": 105,
    "ETIMEDOUT": 110,
    "ECONNREFUSED": 111,
    "ESTALE": 116,
    "EDQUOT": 122,
    "ECANCELED": 125,
}


class HowdahError(Exception):
    """An operating error or a user error, shown without a traceback."""


class UsageError(HowdahError, ValueError):
    """An invalid option, property or argument."""


class UnreachableError(HowdahError, ConnectionError):
    """A daemon did not respond. The call may or may not have taken effect."""


class StoreUnreachableError(UnreachableError):
    """An object store did not respond. Unlike a daemon, it may be named by a mistyped address."""


class FileChangedError(HowdahError):
    """A pinned file no longer has the content that it had when it was pinned."""


def make_file_error(code: int, path: str, reason: str | None = None) -> OSError:
    """Return the OSError subclass for the errno `code`, with `path` and an optional `reason`."""
    return OSError(code, reason or os.strerror(code), path)


def has_custom_reason(error: OSError) -> bool:
    """Return whether `error` has a reason other than the system's text for its errno."""
    return error.errno is None or error.strerror != os.strerror(error.errno)


def encode_errno(code: int) -> int:
    """Return the wire number of this platform's errno `code`, or EPROTO's if it has none."""
    for name, wire_code in WIRE_ERRNOS.items():
        if getattr(errno, name) == code:
            return wire_code
    return code if code <= LAST_PORTABLE_ERRNO else WIRE_ERRNOS["EPROTO"]


def decode_errno(wire_code: int) -> int:
    """Return this platform's errno for `wire_code`, or EPROTO if that number is unknown."""
    for name, known_code in WIRE_ERRNOS.items():
        if known_code == wire_code:
            return int(getattr(errno, name))
    return wire_code if wire_code <= LAST_PORTABLE_ERRNO else errno.EPROTO


def format_error(error: Exception) -> str:
    """Return the message of `error` without Python's `[Errno 2]` prefix."""
    if isinstance(error, OSError) and error.strerror:
        return f"{error.filename}: {error.strerror}" if error.filename else error.strerror
    return str(error)
