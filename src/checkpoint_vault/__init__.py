"""Keeps credentials out of Microsoft Agent Framework checkpoints and sessions."""
