"""Selects the texts of a document that must not stay readable."""

import asyncio
from collections.abc import Collection, Mapping

from ..detect import Detector, Guess, Hint, Selected

LARGE_TEXT, MOST_SEARCHED = 2**14, 2**20
"""New texts of at least `LARGE_TEXT` characters are selected unsearched if together they reach `MOST_SEARCHED`.

Encrypting them is far cheaper than searching them.
"""
_SEARCHED_IN_A_THREAD = 2**18
"""Above this many characters, the search runs in a thread so that it does not block the event loop."""


async def select(
    texts: Mapping[str | bytes, Hint],
    detector: Detector,
    own: Collection[str | bytes],
    hidden: Collection[str | bytes],
    *,
    skips_large: bool,
) -> Selected:
    """Return the texts that hold a known value or look like a credential.

    Args:
        texts: Each text, with the hint that its name gives.
        detector: What to search with.
        own: The values of the document's wrapped secrets.
        hidden: The values of wrapped secrets that an object may have unwrapped. These count however short they are.
        skips_large: Select a large text without a search, unless an earlier save has searched it.
    """
    size = sum(map(len, texts))
    may_skip = skips_large and detector.suspects and size >= MOST_SEARCHED
    large = ((text, hint) for text, hint in texts.items() if len(text) >= LARGE_TEXT) if may_skip else ()
    new = {text for text, hint in large if not detector.has_searched(text, hint)}
    skipped = new if sum(map(len, new)) >= MOST_SEARCHED else set()
    searched = {text: hint for text, hint in texts.items() if text not in skipped} if skipped else texts
    if size - sum(map(len, skipped)) > _SEARCHED_IN_A_THREAD:
        found = await asyncio.to_thread(detector.select, searched, [*own, *hidden])
    else:
        found = detector.select(searched, [*own, *hidden])
    found |= dict.fromkeys(skipped, Guess())  # more than a suspicion, since one may hold a known secret
    return found | {text: None for text in hidden if text and text in texts}
