"""Searches a document's text for credentials, as `encrypt_state=False` and `config_only=True` need."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Any

from .._framework import digests_among
from ..detect import SUSPICION, Detect, Detector, Guess, Hint, KnownValues, Selected
from ..envelope import Codec, Document, Draft, Pickled, Refusal, dump, has_marker, is_reference, reveal
from ..vault import COPY_KINDS, Entry, Memory
from .move import is_sensitive, move_out, notes_on
from .texts import BodyTexts

LARGE_TEXT, MOST_SEARCHED = 2**14, 2**20
"""The lengths, in characters, from which texts are encrypted without a search, which would cost far more.

That happens to the texts of at least `LARGE_TEXT` that were not searched before, if together they reach
`MOST_SEARCHED`.
"""
_SEARCHED_IN_A_THREAD = 2**18
"""Above this many characters, the search runs in a thread so that it does not block the event loop."""
_LONGEST_COPY = 2**16
"""The longest remembered copy that is searched for inside other texts. A longer one matches only as a whole text."""


class Search:
    """Searches one scope's documents, with the secrets that this process has seen in that scope.

    `also_known` has further values whose copies are to be found.
    """

    def __init__(
        self,
        memory: Memory,
        scope: str,
        detect: Detect | None,
        *,
        config_only: bool,
        also_known: Collection[KnownValues] = (),
    ) -> None:
        self._memory, self._marks = memory.of(scope), memory.marks()
        known = [*self._marks, self._memory.secrets, self._memory.copies, *also_known]
        # With `config_only`, a match makes the save fail. A suspicion or another wrapper's guess must not do that.
        guessed = None if config_only else self._memory.guessed
        detect = not config_only if detect is None else detect
        self.detector = Detector(known, detect, guessed, memory.cache, suspects=not config_only)

    async def split(
        self, duplicate: Document, frozen: Pickled, own: Collection[str | bytes], codec: Codec, ref: str
    ) -> Draft | Document | None:
        """Decide how a document is stored in readable mode.

        `duplicate` is a private copy of the document, made from `frozen`, and is modified. `own` has the values of the
        document's secrets. Returns a `Draft` if some values must be encrypted, a `Document` if none must, or `None` if
        the whole document must.
        """
        texts = BodyTexts(duplicate.body, codec)
        every = texts.all_texts()
        found = await self._select(every, frozen, own, skips_large=not duplicate.is_read_by_others)
        if found or frozen.secrets or self._has_seen_secrets():
            found = dict.fromkeys(digests_among(every), SUSPICION) | found
        # Text that looks like a reference moves too, or a load would take the document for one that lost its marker.
        lookalikes = (text for text in every if type(text) is str and text[:6] == "vault:" and is_reference(text))
        found = dict.fromkeys(lookalikes, SUSPICION) | found
        is_clean = not found and not any(is_sensitive(obj, found) for obj in texts.objects.values())
        if is_clean and not has_marker(duplicate.body[duplicate.holder]):
            return duplicate.with_body(_with_objects(duplicate.body, codec))
        self._memory.has_records = True
        if draft := move_out(duplicate, texts, found, codec, ref):
            draft.body = _with_objects(draft.body, codec)
        return draft

    async def refuse_copies(
        self, duplicate: Document, frozen: Pickled, own: Collection[str | bytes], codec: Codec
    ) -> None:
        """Raise `Refusal` if a plain text holds a secret or a likely credential, which `config_only=True` forbids."""
        texts = BodyTexts(duplicate.body, codec).all_texts()
        if found := await self._select(texts, frozen, own, skips_large=False):
            what = "contains a secret" if None in found.values() else "looks like a credential"
            raise Refusal(
                f"is a plain value that {what}, and config_only=True stores no secret. Keep the secret wrapped in the "
                "state, and build this where it is used.",
                lambda value: isinstance(value, str | bytes) and value in found,
            )

    def remember(self, payload: dict[str, Any]) -> None:
        """Remember the credentials and copies in a loaded document's payload, so that later saves encrypt them too."""
        self._memory.has_records = True
        self._memory.guessed.add_secrets(payload["credentials"])
        self._memory.guessed.add_copies(payload["guesses"], longest=0)
        if copies := payload["copies"]:
            # A text that contains a known secret need not be remembered whole. A mask then hides only that secret.
            short = {text: Hint.NONE for text in copies if len(text) <= _LONGEST_COPY}
            covered = Detector([self._memory.secrets, *self._marks], False, self._memory.guessed).select(short)
            self._memory.copies.add_copies((text for text in copies if text not in covered), _LONGEST_COPY)

    def remember_format1(self, entries: Collection[Entry]) -> None:
        """Do the same as `remember` for the texts in a record of format 1."""
        self.remember(notes_on({entry.value: entry.guess for entry in entries if entry.kind in COPY_KINDS}))

    async def _select(
        self, texts: Mapping[str | bytes, Hint], frozen: Pickled, own: Collection[str | bytes], *, skips_large: bool
    ) -> Selected:
        """Return the texts that hold a known value or look like a credential. `texts` maps each text to its hint.

        With `skips_large`, large texts that no earlier save has searched may be selected without a search. See
        `LARGE_TEXT`.
        """
        # An object's own hooks may have unwrapped a secret. Its value then counts, however short it is.
        visible = set(map(id, frozen.secrets.values()))
        hidden = [reveal(secret) for secret in frozen.hidden if id(secret) not in visible]
        size = sum(map(len, texts))
        may_skip = skips_large and self.detector.suspects and size >= MOST_SEARCHED
        large = ((text, hint) for text, hint in texts.items() if len(text) >= LARGE_TEXT) if may_skip else ()
        new = {text for text, hint in large if not self.detector.has_searched(text, hint)}
        skipped = new if sum(map(len, new)) >= MOST_SEARCHED else set()
        searched = {text: hint for text, hint in texts.items() if text not in skipped} if skipped else texts
        if size - sum(map(len, skipped)) > _SEARCHED_IN_A_THREAD:
            found = await asyncio.to_thread(self.detector.select, searched, [*own, *hidden])
        else:
            found = self.detector.select(searched, [*own, *hidden])
        found |= dict.fromkeys(skipped, Guess())  # more than a suspicion, since one may hold a known secret
        return found | {text: None for text in hidden if text and text in texts}

    def _has_seen_secrets(self) -> bool:
        """Return True if this process has seen a secret or a likely credential in this scope."""
        return self._memory.has_records or bool(self._memory.secrets) or any(self._marks)


def _with_objects(body: dict[str, Any], codec: Codec) -> dict[str, Any]:
    """Return a session's body with each `Tree` turned back into its object. Other bodies are returned unchanged.

    A `Tree` is the plain-data form of a session's object, which is the form that is searched.
    """
    return dict(dump(body, codec.for_duplicates()).duplicate()) if codec.is_session else body
