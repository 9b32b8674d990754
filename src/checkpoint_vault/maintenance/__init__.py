"""Offline operations on a vault and its folders. Each returns a report."""
