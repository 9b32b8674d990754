"""Finds, strips and fills secrets in an object graph. No I/O."""
