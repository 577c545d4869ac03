"""The HDFS client: `filesystem.DistributedFileSystem` and its streams.

Blocks are immutable. A writer stores new blocks under a lease, and then makes them visible with one
atomic namespace edit, so a reader never sees a partial file. A reader's lease keeps its blocks
readable after the file is replaced or deleted. Every chunk is verified against its CRC32C before it
is returned.
"""
