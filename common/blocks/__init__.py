"""The block file format, and the client of a DataNode."""
