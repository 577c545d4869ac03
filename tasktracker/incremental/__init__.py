"""The map attempts of an incremental job, which reuse the outputs of earlier jobs' splits.

The unit of reuse is a split, not a task, since the grouping of splits into tasks changes with the
input and the cluster. Each split is sorted and combined on its own, and `task_output` concatenates
the runs of an attempt's splits. A map-only job caches the mapper's records (`record_log`) and
writes its parts anew, so the part numbers and the output format are free to change.

The JobTracker's key covers what is known at submission. `dependencies` covers what only a worker
can see, and is stored in the entry: an entry that does not match is a miss, and is replaced.

A hit is an ordinary successful attempt with the original digest. The scheduler's fingerprints
therefore keep a job consistent even if workers cache different outputs of
a nondeterministic mapper.
"""
