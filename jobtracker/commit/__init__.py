"""Job finalization: committing or discarding a job's output.

Each attempt writes to its own staging directory. Once the job's final state is journaled,
`finalizer.py` has an `OutputCommitter` (`committer.py`) publish the files of the successful
attempts. `registry.py` chooses `hdfs.py`, `local.py` or `s3.py` by the output's URI scheme.

A deposed JobTracker is stopped by `fence.py`. What it already has in flight is rejected by the
NameNode for its epoch, by a local file system through `ownership.py`, and by S3 for its ETag.
"""
