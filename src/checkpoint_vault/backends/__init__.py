"""Back ends: where a vault keeps its bytes."""
