"""Which files are stored state, told by name: opening and closing a SQLite file drops this process's locks on it."""

import base64
import re
from collections.abc import Iterator

from ..._files import TEMPORARY_PREFIX

# The ending may be followed by another, as in `.a.json.1f0c.corrupt` and an editor's `a.json.bak` or `a.json~`.
_STORED = re.compile(r"\.(?:jsonl?|ndjson|msgpack)\b|\.(?:tmp|corrupt)$", re.IGNORECASE)
_DATABASE = re.compile(r"\.(?:db|sqlite3?)(?:-journal|-wal|-shm)?$", re.IGNORECASE)
_TEXT = re.compile(r"\.(?:md|markdown|te?xt|rst|log|csv|tsv|env|ini|cfg|conf|toml|ya?ml|xml|html?)$", re.IGNORECASE)
_HISTORY = re.compile(r"\.(?:jsonl|ndjson)$", re.IGNORECASE)
_ENCODED_ID = re.compile(r"~[a-z]+-([a-z2-7]+)")


def is_stored(name: str) -> bool:
    return name.startswith(TEMPORARY_PREFIX) or bool(_STORED.search(name))


def is_database(name: str) -> bool:
    return bool(_DATABASE.search(name))


def is_text(name: str) -> bool:
    return bool(_TEXT.search(name))


def may_be_empty(name: str) -> bool:
    return bool(_HISTORY.search(name))


def spellings(name: str) -> Iterator[str | bytes]:
    """The name, its stem, and the session id in it if the framework wrote that as base32."""
    yield name
    yield name.lstrip(".").partition(".")[0]
    for encoded in _ENCODED_ID.findall(name):
        try:
            yield base64.b32decode(encoded + "=" * (-len(encoded) % 8), casefold=True)
        except ValueError:
            continue
