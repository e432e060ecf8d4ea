"""The subcommands of `job`."""
