"""Building the Python environments of a job's commands, on the client.

A command's requirements are the job's requirements file, plus the inline metadata (PEP 723) of the
scripts that it runs. uv resolves them once, and installs those versions for each kind of worker.
The installed files travel as a tar archive in the distributed cache. So a worker needs no index and
no compiler, and never sees the requirements or the credentials in them.

`planner.py` is the entry point. Every job imports it and `scripts.py`. The other modules are slow
to import, and are loaded only for a job that has requirements.
"""
