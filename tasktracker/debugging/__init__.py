"""Finds, skips and replays the input that makes a user's command fail.

Nothing here runs until a command has failed. Every failure reports how many bytes of stdin the
command had read, and the task's retries write the lines near that offset one at a time, which for
most programs gives the exact record. That is only a suspicion: the program may read ahead, or may
fail regardless of its input. `search.py` confirms or refutes it with probes. A probe is a run of
the command on part of its stdin, which `spool.py` has saved, and its output is discarded.

`explanation.py` searches once, after a task's last attempt, and retains the spool for `replay.py`.
`skipping.py` searches repeatedly before a retry, which then leaves out the records that it found.
"""
