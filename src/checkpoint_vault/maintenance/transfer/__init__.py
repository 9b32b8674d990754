"""The commands that copy a vault."""
