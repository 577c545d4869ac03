"""Archives installed packages reproducibly: the same packages give the same bytes on any client.

The archive has `site-packages`, `bin` with the console scripts, and the packages' data directories.
It contains no path or URL of the client, because a URL may include credentials.
"""

import io
import os
import re
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from .....common.rpc.channel import CHUNK_BYTES

SITE_PACKAGES = "site-packages"
MTIME = 946_684_800  # In 2000, because zip files cannot store a time before 1980.
ORIGIN_FILES = r"[^/]+\.dist-info/(?:direct_url|uv_cache|uv_build)\.json"
# The second form is for an interpreter whose path is long or has a space.
SHEBANG = rb"\A(?:#![^\n]*python[^\n/]*\n|#!/bin/sh\n'''exec' [^\n]*\n' '''\n)"
PORTABLE_SHEBANG = b"#!/usr/bin/env python3\n"  # The environment is first on a task's PATH.


def write_archive(prefix: Path, sink: IO[bytes]) -> None:
    """Write the packages that uv installed in `prefix` to `sink`, as a tar archive."""
    with tarfile.TarFile(fileobj=sink, mode="w", copybufsize=CHUNK_BYTES) as archive:
        for name, path in sorted(_list_members(prefix)):
            member = tarfile.TarInfo(name)
            member.mtime, member.mode = MTIME, 0o755
            with _open_portable_content(name, path) as content:
                member.size = content.seek(0, os.SEEK_END)
                content.seek(0)
                archive.addfile(member, content)


def _list_members(prefix: Path) -> Iterator[tuple[str, Path]]:
    """Yield the name in the archive and the path of each file to include."""
    for directory, subdirectories, names in os.walk(prefix):
        subdirectories[:] = [name for name in subdirectories if name != "__pycache__"]
        for path in (Path(directory, name) for name in names):
            # The directory is named after the client's Python, which may not be the worker's.
            name = re.sub(
                r"^lib(?:64)?/[^/]+/site-packages/",
                f"{SITE_PACKAGES}/",
                str(path.relative_to(prefix)),
            )
            if not re.fullmatch(rf"\.lock|{SITE_PACKAGES}/{ORIGIN_FILES}", name):
                yield name, path


def _open_portable_content(name: str, path: Path) -> IO[bytes]:
    if name.startswith("bin/"):
        return io.BytesIO(re.sub(SHEBANG, PORTABLE_SHEBANG, path.read_bytes()))
    if re.fullmatch(rf"{SITE_PACKAGES}/[^/]+\.dist-info/RECORD", name):
        record = re.sub(rf"(?m)^{ORIGIN_FILES},.*\n".encode(), b"", path.read_bytes())
        # A script's hash and size cover the #! line that was replaced.
        return io.BytesIO(re.sub(rb"(?m)^((?:\.\./)+bin/.*),.*,.*$", rb"\1,,", record))
    return open(path, "rb")
