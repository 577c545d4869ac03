"""The planning of an incremental job, whose maps reuse the outputs of earlier jobs.

`stable_splits` cuts each file without regard to the others. `cache_keys` hashes what a split's
output depends on. `reuse` looks the keys up in the workers' reports, and groups the splits into
tasks by the worker that has them. That is only a hint: tasktracker/incremental/ decides what is
reused.
"""
