"""The contents of the archives in tests/stored_data. Like them, these values never change."""

from typing import NamedTuple

from howdah.client.fs.base import Attributes

MIB = 1 << 20
USER = "ada"
MTIME_MS = 1_700_000_000_123
FAILING_MAPPER = "sh -c 'echo no such column >&2; exit 3'"


class File(NamedTuple):
    """A stored file's content and attributes."""

    segments: list[bytes]  # Each after the first was appended.
    attributes: Attributes


def make_file(*segments, **attributes):
    defaults = Attributes(0o644, USER, "staff", replication=2, block_size=MIB)
    return File([*segments], defaults._replace(**attributes))


FILES = {
    "/data/empty": make_file(b""),
    "/data/words": make_file(b"to\nbe\nor\nnot\nto\nbe\n"),
    # Compressible, but no two blocks or checksummed chunks are equal.
    "/data/three blocks": make_file(b"".join(bytes([n]) * 10_007 for n in range(250))),
    "/data/appended": make_file(b"a" * (MIB - 3), b"across a block's end\n", b"and once more\n"),
    "/data/one copy": make_file(b"alone\n", replication=1),
    "/data/odd/żółć 🐘 %20+#=*[x]": make_file(b"\0\xff\r\n"),
    "/data/odd/.line\nbreak": make_file(b"hidden"),
    "/data/private/key": make_file(b"bob's", mode=0o600, owner="bob", group="wheel"),
}
DIRECTORIES = {
    "/data/private": Attributes(0o750, "bob", "wheel", MTIME_MS),
    "/data/drop box": Attributes(0o1777, USER, "staff", MTIME_MS),
}
