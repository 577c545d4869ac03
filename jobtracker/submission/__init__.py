"""Job submission: validation, input listing and split computation.

`submitter.py` assigns an id, has `planner.py` build a plan, and journals it. The plan pins its
input files and never changes, so every attempt of a task reads the same bytes.
"""
