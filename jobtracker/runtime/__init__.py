"""The I/O shell around the scheduler.

`driver.py` feeds events to the scheduler and executes its commands, on the jobs in `job_table.py`
and over the streams in `connections.py`. `recovery.py` reloads the jobs after a restart, and
`monitor.py` supplies the ticks. All of this state belongs to one event loop, so it needs no locks.
Blocking calls go through `filesystem_executor.py`.
"""
