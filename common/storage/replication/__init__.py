"""Replicates a master's SQLite database to a standby, through a log in etcd.

etcd holds the whole state: a checkpoint of the database, and the changeset of each later commit.
The master that holds the leader key, which expires with its lease, is active. It appends each
changeset in a transaction that compares that key, and only then commits locally and replies. The
standby applies the same entries, and a master with an empty directory starts from the checkpoint.

Invariants:

- Every acknowledged write is in the log, and a master applies the whole log before it serves.
- A deposed master cannot append. It stops serving reads before its lease can have expired.
- Each active master has a higher epoch than all before it, also after etcd is wiped or restored.
- A database that is ahead of the log is never replaced. It starts a new generation of the log.

`decision.py` is the pure rule for what a master does next, and `replica.py` carries that out.
"""
