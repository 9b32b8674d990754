"""Stores of the application's own JSON: the public wrapper, and the `Store` that it saves through."""
