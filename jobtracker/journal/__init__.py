"""The JobTracker's persistent state: the journal of jobs in progress, and the job history.

Both are one SQLite database, which `journal.py` writes and `history.py` queries. It holds only text
that `redaction.py` has processed. A job's secrets are in `environment_store.py` until the job ends.
With failover, the database reaches the standby through the log, and files through `file_mirror.py`.
"""
