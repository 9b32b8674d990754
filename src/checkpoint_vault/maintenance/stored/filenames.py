"""Classifies files by their names alone, without opening them.

Opening and closing a SQLite file would drop this process's locks on it.
"""

import re

from ..._files import TEMPORARY_PREFIX
from ..._framework import id_in_name

# The ending may be followed by another, as in `.a.json.1f0c.corrupt` and an editor's `a.json.bak` or `a.json~`.
_STORED = re.compile(r"\.(?:jsonl?|ndjson|msgpack)\b|\.(?:tmp|corrupt)$", re.IGNORECASE)
_DATABASE = re.compile(r"\.(?:db|sqlite3?)(?:-journal|-wal|-shm)?$", re.IGNORECASE)
_TEXT = re.compile(r"\.(?:md|markdown|te?xt|rst|log|csv|tsv|env|ini|cfg|conf|toml|ya?ml|xml|html?)$", re.IGNORECASE)
_HISTORY = re.compile(r"\.(?:jsonl|ndjson)$", re.IGNORECASE)
_ENCODED_ID = re.compile(r"~[a-z]+-[a-z2-7]+")


def is_stored(name: str) -> bool:
    """Return True if the file name looks like a store's document, or a temporary or backup version of one."""
    return name.startswith(TEMPORARY_PREFIX) or bool(_STORED.search(name))


def is_unfinished(name: str) -> bool:
    """Return True if the file name is one that this package gives to an unfinished save, whose data may be cut off."""
    return name.startswith(TEMPORARY_PREFIX) or (name.startswith(".") and name.endswith(".torn"))


def is_database(name: str) -> bool:
    return bool(_DATABASE.search(name))


def is_text(name: str) -> bool:
    return bool(_TEXT.search(name))


def may_be_empty(name: str) -> bool:
    """Return True if the file name is that of a JSON Lines history, which is valid even when empty."""
    return bool(_HISTORY.search(name))


def spellings(name: str) -> list[str]:
    """Return the forms of a file name to check for secrets: the name, its stem, and any encoded id in it, decoded."""
    return [name, name.lstrip(".").partition(".")[0], *filter(None, map(id_in_name, _ENCODED_ID.findall(name)))]
