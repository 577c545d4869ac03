"""Partitioning and sorting one batch: arrays in, arrays out, with no protobuf and no I/O.

There is one sort, and it compares bytes. Any other order is first encoded by `sort_keys` as a
prefix of each row whose byte order is the requested one. The sort is stable.
"""
