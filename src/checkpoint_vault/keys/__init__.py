"""Key providers: where a root key lives."""
