"""The namespace, and all other state that the NameNode stores in SQLite.

All of the NameNode's SQL is in this package. A function with a `db` parameter runs in its caller's
transaction, and never commits. `resolver.py` reads by path, `editor.py` writes by path, and
`block_lifecycle.py` decides when a block may be deleted.
"""
