"""The Python library, and the command lines that are built on it.

The package is layered, and import-linter enforces the order: `cli` uses `connection`, which creates
the job client in `jobs` and the file systems in `fs`. Both call the masters through
`master_client`, which retries while a master restarts and starts the local cluster on demand. A
module is imported only when it is first needed, because start-up time dominates short commands.
"""
