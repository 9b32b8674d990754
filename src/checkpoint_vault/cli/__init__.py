"""The `checkpoint-vault` command: arguments, output and exit codes."""
