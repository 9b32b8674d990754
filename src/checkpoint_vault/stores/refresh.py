"""Lets the application replace a stored secret at load, such as a token that has expired meanwhile."""

import dataclasses
import inspect
from collections.abc import Iterable

from .._text import utf8
from ..envelope import Owner, is_secret, reveal, secret_entry, value_of
from ..errors import RestoreError, raise_detached
from ..options import Refresh
from ..vault import Entry


async def refreshed(entries: Iterable[Entry], owner: Owner, refresh: Refresh) -> dict[Entry, Entry]:
    """Call `refresh` once for each stored secret, and return the entry to use in its place. No record changes."""
    return {entry: await _ask(refresh, entry, owner) for entry in entries}


async def _ask(refresh: Refresh, entry: Entry, owner: Owner) -> Entry:
    """Call `refresh` for one secret, and return the entry to use for it. A result of `None` keeps `entry`.

    A result of the secret's own type, or of a subclass, replaces the secret. Any other result supplies only the new
    value, and the secret keeps its type. Raises `RestoreError` if `refresh` raises or returns an unusable value.
    """
    secret, failed = value_of(entry), f"For a {entry.kind} of the {owner}, `refresh`"
    try:
        answer = refresh(secret, owner)
        answer = await answer if inspect.isawaitable(answer) else answer
        if answer is None or isinstance(answer, type(secret)):
            return entry if answer is None else secret_entry(answer)
    except Exception as error:
        withheld = "whose text is withheld as it may hold a secret"
        raise_detached(RestoreError(f"{failed} raised {type(error).__name__}, {withheld}. Fix that, and load again."))
    text = reveal(answer) if is_secret(answer) else answer
    if not isinstance(text, str | bytes) or isinstance(text, str) != entry.is_text:
        raise RestoreError(f"{failed} returned a {type(answer).__name__}. Return a secret, its plain value, or None.")
    return dataclasses.replace(entry, value=utf8(text))
