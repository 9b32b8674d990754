"""The `backup` and `copy` commands."""
