"""Wrappers for the framework's checkpoint storages and session stores."""
