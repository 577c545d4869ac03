"""The JobTracker: it plans jobs, schedules their tasks and commits their output.

A job enters through `rpc` and `submission`. The pure `scheduler` decides what runs where, and
`runtime` executes its commands. `commit` publishes the output. `journal` stores what is needed to
resume every job after a crash.
"""
