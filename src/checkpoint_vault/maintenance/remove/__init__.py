"""The commands that remove documents and records."""
