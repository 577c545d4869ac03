"""The scheduler: a pure state machine that takes events and the time, and returns commands.

`scheduler.py` dispatches the events of `messages.py`. `job.py` is one job's state machine, over the
data in `tasks.py` and `workers.py`. The policies are `assignment.py` (which task gets a slot),
`preemption.py`, `retry_policy.py` and `speculation.py`, and for the resources of `requests.py`,
`admission.py` and `reservations.py`. Nothing here does I/O or reads a clock, so the simulator runs
the same code as the JobTracker.
"""
