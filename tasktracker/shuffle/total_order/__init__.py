"""TotalOrderPartitioner: each partition is a range of sort keys, so the parts are in one order.

A split point is a partition key: the prefix of a sort key that the comparator compares, without
the bytes that only break ties. It is compared with whole sort keys as bytes, so keys that the
comparator finds equal are in one partition, and a key equal to a split point is in the higher.

With a partition file, `partition_file.py` encodes its keys, and a map cuts each sorted spill at
them. Without one, the split points are unknown while the maps run, and no mapper runs twice:

1. A map writes each spill as one run, and records the first key of each block as its fence.
2. `sampler.py` summarizes the keys of each split, and the map reports that with its result.
3. The JobTracker chooses the split points when the last map finishes, and gives each reducer the
   bounds of its partition.
4. A reducer fetches the blocks that its bounds overlap, which `local_storage/fences.py` finds.
   `clipping.py` removes the other partitions' entries from the first and last of them.
"""
