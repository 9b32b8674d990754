"""The framework's own file classes: their files, listings, modes and identity."""
