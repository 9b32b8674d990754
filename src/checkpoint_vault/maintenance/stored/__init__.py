"""Reads what stores wrote, for every command. Files are never unpickled."""
