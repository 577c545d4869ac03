"""The DataNode: stores checksummed block replicas on one disk.

Blocks are immutable and have random ids, so a replica is valid, corrupt or absent, but never out of
date. A DataNode knows nothing about files. It serves reads and writes (`data_service`), reports its
replicas to the NameNode and executes its commands (`namenode_session`), and stores one checkpoint
of the namespace (`checkpoint_service`).

A write is acknowledged only after it is synced (`block_store`). A replica is deleted only on the
command of a NameNode with this node's cluster id (`storage_info`).
"""
