"""The block manager: replica locations, placement, re-replication and balancing.

`block_manager.py` is a state machine that consumes the events in `messages.py` and returns
commands. It delegates re-replication and the removal of excess replicas to `replication.py`. Only
`driver.py` performs I/O or reads a clock, so a simulator can run all the other modules.

Replica locations are never stored. They are rebuilt from block reports after each start.

A NameNode starts as a standby, and without failover becomes active at once. A standby gets the same
block reports as the active NameNode, and learns of namespace changes from the replicated log.
"""
