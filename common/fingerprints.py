"""Fingerprints of sets of map outputs, which show whether all reducers read the same ones."""

from collections.abc import Iterable

from xxhash import xxh3_128_intdigest

FINGERPRINT_BYTES = 16


def hash_map_output(task: int, digest: bytes) -> int:
    """Return the fingerprint of the output with `digest` of the map `task`."""
    return xxh3_128_intdigest(digest, task)


def hash_map_outputs(digests: Iterable[tuple[int, bytes]]) -> bytes:
    """Return the big-endian XOR of the fingerprints of the `(task, digest)` pairs in `digests`."""
    fingerprint = 0
    for task, digest in digests:
        fingerprint ^= hash_map_output(task, digest)
    return fingerprint.to_bytes(FINGERPRINT_BYTES)
