"""Decides which texts hold a credential. A result is a match, a suspicion, or a copy of a known value.

A *match* comes from a precise rule: `scan` reports it, and its credential is remembered so that copies are found too. A
*suspicion* comes from a broad rule: it only makes a save encrypt that one text, or a mask hide that one value. Both are
called *guesses*. A copy of a value that is known to be secret is certain, and is not a guess.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal

from ..errors import SetupError
from .cache import SUSPICION, Guess, Guesses, Text, fingerprint
from .embedded import embedded_in
from .encodings import without_colours
from .known import KnownValues, holders_of
from .names import Hint
from .shapes import SHORTEST_TEXT, credentials_in, is_ordinary_word, is_placeholder, looks_like_reference
from .suspicion import is_suspicious, suspected_in

KNOWN_VALUE = "vault-value"

Detect = bool | Literal["precise"] | Sequence[str | re.Pattern[str]]
Selected = dict[Text, Guess | None]
"""The texts that a save must encrypt, each with its `Guess`. A copy of a known value maps to `None`."""

_DEEPEST = 8  # JSON or pickles inside one another
_MOST_CREDENTIALS, _LONGEST_CREDENTIAL = 1000, 2**14  # of one text, to look for in other texts
_HINT_STEP = 0x9E3779B97F4A7C15  # gives a text another cache key for each hint
_UNSEARCHED = object()


@dataclass(frozen=True)
class Match:
    """A credential that was found in a text, with the `kind` of rule that found it.

    For a known value, `credential` is the whole text. If it was inside JSON or a pickle, it is the decoded text.
    """

    kind: str
    credential: Text = field(repr=False)


class Detector:
    """Finds copies of `known` secrets in texts and, as far as `detect` allows, other likely credentials.

    Raises `SetupError` if `detect` is invalid.

    Args:
        known: The values that are known to be secret. A text that contains one is always selected.
        detect: `False` for no guesses, `"precise"` for matches only, or a list of extra regular expressions.
        guessed: Credentials that matched earlier. A text that contains one is a guess. `select` adds new ones.
        cache: Where `select` caches the rules' result for each text.
        suspects: `False` leaves out suspicions, whatever `detect` is.
    """

    def __init__(
        self,
        known: Sequence[KnownValues] = (),
        detect: Detect = True,
        guessed: KnownValues | None = None,
        cache: Guesses | None = None,
        *,
        suspects: bool = True,
    ) -> None:
        is_list = isinstance(detect, Iterable) and not isinstance(detect, (str, bytes))
        if not (is_list or isinstance(detect, bool) or detect == "precise"):
            raise SetupError(
                f'detect={detect!r} is not True, False, "precise" or a list. Put regular expressions in a list.'
            )
        self._known, self._guessed, self._cache = known, guessed, cache or Guesses()
        self._finds = detect is not False
        self.suspects = suspects and self._finds and detect != "precise"
        self._patterns = tuple(map(_compiled, detect)) if is_list and not isinstance(detect, bool) else ()
        self._name = hash((self._patterns, self.suspects))

    def select(self, texts: Mapping[Text, Hint], own: Iterable[Text] = ()) -> Selected:
        """Return the `texts` that a save must encrypt. `own` has further secrets to search for, such as the document's.

        If a credential is found in one text, the other texts that contain it are selected too.
        """
        keyed = {fingerprint(text): text for text in texts if len(text) > 48 or not looks_like_reference(text)}
        selected: Selected = {}
        for key, text in keyed.items() if self._finds else ():
            key ^= self._name + (hint := texts[text]) * _HINT_STEP
            if (guess := self._cache.results.get(key, _UNSEARCHED)) is _UNSEARCHED:
                self._cache.add(key, guess := self._guess(text, hint))
            if isinstance(guess, Guess):
                selected[text] = guess
        found = {fingerprint(each): each for guess in selected.values() if guess for each in guess.credentials}
        others = (
            {key: text for key, text in keyed.items() if selected.get(text, SUSPICION) is SUSPICION} if found else keyed
        )
        echoes = []
        if self._guessed is not None:
            self._guessed.add_secrets(found.values())
            echoes = self._guessed.holders(others, found)
        selected |= {keyed[key]: Guess() for key in echoes + holders_of(found, others)}
        unknown = {fingerprint(secret): secret for secret in own}
        copies = [key for known in self._known for key in known.holders(keyed, unknown)] + holders_of(unknown, keyed)
        return selected | dict.fromkeys(map(keyed.__getitem__, copies))

    def has_searched(self, text: Text, hint: Hint) -> bool:
        """Return True if the rules' result for this text and hint is already cached."""
        return fingerprint(text) ^ (self._name + hint * _HINT_STEP) in self._cache.results

    def matches(self, text: Text, hint: Hint = Hint.NONE) -> list[Match]:
        """Return the matches in `text`, including known values but not suspicions.

        `hint` says how strongly the text's key or other name suggests a credential.
        """
        if looks_like_reference(text):
            return []
        found = self._matches(text, self._layers(text, hint)) if self._finds else []
        return [*found, Match(KNOWN_VALUE, text)] if any(known.holds(text) for known in self._known) else found

    def suspected(self, text: Text, hint: Hint = Hint.NONE) -> set[Text]:
        """Return the values in `text` that the broad rules of suspicion.py take for possible credentials."""
        values = {value for layer in self._layers(text, hint) for value in suspected_in(*layer)}
        return {each if isinstance(text, str) else _as_bytes(each) for each in values if not is_placeholder(each)}

    def _guess(self, text: Text, hint: Hint) -> Guess | None:
        layers = list(self._layers(text, hint))
        if matches := self._matches(text, layers):
            credentials = (each.credential for each in matches if len(each.credential) <= _LONGEST_CREDENTIAL)
            return Guess(tuple(each for each in credentials if not is_ordinary_word(_as_str(each)))[:_MOST_CREDENTIALS])
        return SUSPICION if self.suspects and any(is_suspicious(*layer) for layer in layers) else None

    def _matches(self, whole: Text, layers: Iterable[tuple[str, Hint]]) -> list[Match]:
        kinds: dict[str, str] = {}
        for text, hint in layers:
            own = [("pattern", match[0]) for pattern in self._patterns for match in pattern.finditer(text) if match[0]]
            for kind, credential in (*own, *credentials_in(text, hint)):
                kinds.setdefault(credential, kind)
        return [Match(kind, text if isinstance(whole, str) else _as_bytes(text)) for text, kind in kinds.items()]

    def _layers(self, whole: Text, hint: Hint) -> Iterator[tuple[str, Hint]]:
        """Yield the text without colour codes, and then the texts in JSON or pickles inside it, each with its hint."""
        level: dict[Text, Hint] = {whole: hint}
        for _ in range(_DEEPEST):
            inner: dict[Text, Hint] = {}
            for value, its_hint in level.items():
                if value and not looks_like_reference(value):
                    yield (_as_str(value) if its_hint is Hint.SECRET else without_colours(_as_str(value))), its_hint
                for part, part_hint in embedded_in(value) if its_hint is not Hint.SECRET else ():
                    if part_hint or len(part) >= SHORTEST_TEXT or self._patterns:
                        inner[part] = max(part_hint, inner.get(part, Hint.NONE))
            if not (level := inner):
                break


def _compiled(pattern: object) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)  # type: ignore[call-overload]
        compiled.search("")
    except (re.error, TypeError, OverflowError, RecursionError) as error:
        raise SetupError(f"{pattern!r} in detect= is not a regular expression for text: {error}. Correct it.") from None
    return compiled  # type: ignore[no-any-return]


def _as_bytes(text: str) -> bytes:
    with contextlib.suppress(UnicodeEncodeError):
        return text.encode("latin-1")
    return text.encode("utf-8", "surrogatepass")


def _as_str(text: Text) -> str:
    return text if isinstance(text, str) else text.decode("latin-1")
