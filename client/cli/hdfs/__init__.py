"""The administration subcommands of `hdfs`."""
