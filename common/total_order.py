"""What the JobTracker and the tasks of a total-order job must agree on.

`tasktracker/shuffle/total_order/__init__.py` explains the model.
"""

from collections.abc import Iterable

from xxhash import xxh3_128

from ..protos.generated.job_pb2 import JobSpec, Shuffle

# Sampled keys and fences are truncated to this. A truncated fence compares with every split point
# as the whole key does, because no split point is longer.
MAX_KEY_BYTES = 1024
# The split points enter a reducer's fingerprint as the output of this task, which no job has.
SPLIT_POINTS_TASK = 1 << 32


def has_sampled_split_points(spec: JobSpec) -> bool:
    """Return whether the JobTracker chooses the split points of the job `spec`."""
    shuffle = spec.shuffle
    return shuffle.partitioner == Shuffle.TOTAL_ORDER and not shuffle.HasField("partition_file")


def hash_split_points(split_points: Iterable[bytes]) -> bytes:
    """Return the digest that identifies the sequence `split_points`."""
    return xxh3_128(b"".join(len(key).to_bytes(4) + key for key in split_points)).digest()
