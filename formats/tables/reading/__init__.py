"""Parquet and ORC to JSON lines.

`table_reader` has Arrow decode the row groups or stripes of a split, in batches of bounded size.
`json_encoder` converts each column of a batch to JSON text, with the kernels in `formatters`.
"""
