"""The `howdah` command and its subcommands."""
