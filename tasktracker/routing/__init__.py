"""Output whose records select their own files, such as `day=2024-01-01/part-00000`.

`routes.py` gives each record its path, from its key or, through `json_columns.py`, from members of
a JSON line. `grouping.py` sorts the records by path on disk, so one file is open at a time whatever
the number and the order of the paths. `staged_files.py` creates the files, small ones in batches.
Nothing here knows the file format: a `PartWriter` encodes each file.
"""
