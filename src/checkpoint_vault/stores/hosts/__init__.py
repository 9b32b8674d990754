"""Wrappers for the stores of hosts, each of which needs an extra."""
