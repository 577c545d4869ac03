"""Adds status checks, timeouts and checksums to fsspec's WebHDFS client.

The base class returns a DataNode's error page as file content, and has no timeout.
"""

import errno
import re
from contextlib import suppress
from typing import Any

import requests
from fsspec.implementations.webhdfs import WebHDFS

from .hdfs.checksums import ChecksumVerifier

TIMEOUT_SECONDS = 60  # To connect, and between bytes. Hadoop's client has the same default.
CHECKSUM_TIMEOUT_FACTOR = 10  # A server may have to read the entire file before it replies.
STATUS_ERRNOS = {
    400: errno.ENOTSUP,  # Also Hadoop's status for an unknown operation.
    401: errno.EACCES,
    403: errno.EACCES,
    404: errno.ENOENT,
    501: errno.ENOTSUP,
}
MAX_REASON_CHARACTERS = 300


class CheckedWebHdfs(WebHDFS):  # type: ignore[misc]
    """A WebHDFS client whose requests fail on an error status, or after `timeout` seconds."""

    def __init__(self, *args: Any, timeout: float = TIMEOUT_SECONDS, **options: Any) -> None:
        super().__init__(*args, **options)
        self.session.hooks["response"].append(_check_status)
        for prefix in ("http://", "https://"):
            self.session.mount(prefix, _TimeoutAdapter(float(timeout)))

    def replace_file(self, source: str, target: str) -> None:
        """Rename over `target` atomically. A server without this option changes nothing."""
        self._call("RENAME", "put", source, destination=target, renameoptions="OVERWRITE")

    def create_verifier(self, path: str, info: dict[str, Any]) -> ChecksumVerifier | None:
        """Return a verifier for the file `path`, or None if it has no checksum of its content."""
        # These are checksums of the ciphertext and of the stripes.
        if not info["size"] or info.get("encBit") or info.get("ecBit"):
            return None
        try:
            checksum = self.ukey(path)
        except OSError as error:
            if error.errno not in (errno.ENOTSUP, errno.ENOENT):  # A missing file fails the read.
                raise
            return None
        if not checksum:
            return None
        return ChecksumVerifier.from_checksum(
            checksum["algorithm"], bytes.fromhex(checksum["bytes"]), info["blockSize"]
        )


class _TimeoutAdapter(requests.adapters.HTTPAdapter):
    """Sets a timeout on each request, and removes the query string from error messages."""

    def __init__(self, timeout_seconds: float) -> None:
        super().__init__()
        self._timeout_seconds = timeout_seconds

    def send(self, request: Any, **options: Any) -> requests.Response:  # type: ignore[override]
        factor = CHECKSUM_TIMEOUT_FACTOR if "op=GETFILECHECKSUM" in request.url else 1
        options["timeout"] = (self._timeout_seconds, self._timeout_seconds * factor)
        try:
            return super().send(request, **options)
        except requests.RequestException as error:  # Its text has the query, and so the token.
            raise OSError(errno.EIO, re.sub(r"\?\S+", "", str(error))) from None


def _check_status(response: requests.Response, **_: Any) -> None:
    """Raise the OSError for a reply that is neither a success nor a redirect."""
    status = response.status_code
    if status < 300 or response.is_redirect:
        return
    code, reason = STATUS_ERRNOS.get(status, errno.EIO), response.reason
    with suppress(ValueError, KeyError, TypeError):
        reason = str(response.json()["RemoteException"]["message"])[:MAX_REASON_CHARACTERS]
    host = response.url.split("/")[2].rpartition("@")[2]
    raise OSError(code, f"{host} answered HTTP {status}: {reason}")
