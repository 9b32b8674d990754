"""References: the strings that stand where secrets were."""

import re

MARKER_KEY = "__checkpoint_vault__"
RECORD_ID = re.compile(r"[0-9a-f]{32}")
REFERENCE = re.compile(rf"vault:({RECORD_ID.pattern}):(0|[1-9][0-9]{{0,8}})")


def reference_prefix(record_id: str) -> str:
    """A reference is this, then a slot number."""
    return f"vault:{record_id}:"


def is_reference(text: str) -> bool:
    return REFERENCE.fullmatch(text) is not None
