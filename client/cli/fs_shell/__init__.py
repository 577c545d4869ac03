"""The file shell: `hdfs dfs` and `hadoop fs`.

`catalog` declares each command's usage line and handler. `main` parses the arguments against the
usage line, and imports only that handler's module, to keep start-up fast. A handler receives a
`context.Shell`, and expands its operands to `path_data.PathData`.

As in Hadoop, an error on one path is reported and sets exit code 1, and the command continues with
the other paths. Scripts parse the output and the error messages, so both follow Hadoop's.
"""
