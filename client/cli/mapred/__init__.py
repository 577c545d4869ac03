"""The subcommands of `mapred`."""
