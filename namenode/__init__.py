"""The NameNode: it stores the namespace and tracks replicas, but never handles file data.

`namespace/` holds the durable state in SQLite, `blockmanager/` the replica locations in memory, and
`rpc/` the services. `main.py` connects them. Everything runs on one event loop.

A change commits before the block manager learns of it, so no DataNode acts on uncommitted state.
"""
