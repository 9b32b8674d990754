"""Selects the texts of a document that must move into its record."""

from collections.abc import Iterable

from ..detect import SUSPICION, Detector, Guess, Hint
from .capture import CapturedBody, CapturedObject
from .entries import reveal

LARGE_TEXT, MOST_SEARCHED = 2**14, 2**20
"""New texts of at least `LARGE_TEXT` characters move unsearched if together they reach `MOST_SEARCHED`.

Encrypting them is far cheaper than searching them.
"""


class Selection:
    """Decides which `texts` of a captured body must move to the record. `search` puts them in `found`.

    Texts that hold one of `own`, the values of the document's secrets, must move. With `skips_large`, a large text that
    no earlier save has searched moves unsearched. `search` touches only texts, so it can run in a thread.
    """

    def __init__(
        self, captured: CapturedBody, detector: Detector, own: list[str | bytes], *, skips_large: bool = False
    ) -> None:
        self.captured = captured
        self.texts = captured.all_texts()
        # A secret that pickle hooks hide can appear only unwrapped, so its text is selected however short it is.
        visible = set(map(id, captured.secrets))
        latent = [reveal(each) for obj in captured.objects.values() for each in obj.latent if id(each) not in visible]
        self._detector, self._own, self._latent = detector, own + latent, latent
        self.size = sum(map(len, self.texts))
        """How many characters are to be searched."""
        may_skip = skips_large and detector.suspects and self.size >= MOST_SEARCHED
        large = ((text, hint) for text, hint in self.texts.items() if len(text) >= LARGE_TEXT) if may_skip else ()
        new = {text for text, hint in large if not detector.has_searched(text, hint)}
        self.skipped = new if sum(map(len, new)) >= MOST_SEARCHED else set()
        self.size -= sum(map(len, self.skipped))

    def search(self) -> "Selection":
        texts = self.texts
        if self.skipped:
            texts = {text: hint for text, hint in texts.items() if text not in self.skipped}
        self.found = self._detector.select(texts, self._own)
        self.found |= dict.fromkeys(self.skipped, Guess())  # more than a suspicion, since one may hold a known secret
        self.found |= {text: None for text in self._latent if text and text in self.texts}
        return self

    def suspect(self, texts: Iterable[str | bytes]) -> None:
        """Select `texts` as suspicions, unless they are already selected."""
        for text in texts:
            self.found.setdefault(text, SUSPICION)

    def has(self, text: str | bytes) -> bool:
        """Return True if `text` must move. A text that was not in the captured body is searched now."""
        if text not in self.texts:  # an object can give other text each time that it is taken apart
            self.texts[text] = Hint.NONE
            self.found |= self._detector.select({text: Hint.NONE}, self._own)
        return text in self.found

    def objects_on_a_guess(self) -> set[CapturedObject]:
        """Return the objects that hold a selected text, but no secret and no certain copy of one."""
        if not self.found:
            return set()
        certain = {text for text, guess in self.found.items() if guess is None}
        selected = (obj for obj in self.captured.objects.values() if not self.found.keys().isdisjoint(obj.texts))
        return {obj for obj in selected if not obj.secrets and certain.isdisjoint(obj.texts)}

    def has_match(self, texts: Iterable[str | bytes]) -> bool:
        """Return True if any of `texts` was selected for a stronger reason than a suspicion."""
        return any(self.found.get(text, SUSPICION) is not SUSPICION for text in texts)
