"""The commands that create a vault, and show and change its keys."""
