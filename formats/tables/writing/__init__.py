"""JSON lines to Parquet.

`tokenizer` converts lines to a flat sequence of tokens. `json_values` selects the tokens of one
column. `summarizer` records what inference needs to know of them, `converter` builds their Arrow
array, and `parquet_writer` buffers the lines of a task's files and writes the row groups.
"""
