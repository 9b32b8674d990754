"""The settings that one save or load redacts with, and the secrets that it adds to its scope's memory."""

from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field

from .._text import utf8
from ..detect import SHORTEST, Detector, Hint, KnownValues
from ..vault import ScopeMemory
from .entries import COPY_KINDS, RecordContents
from .objects import ObjectCodec

ConfigValues = Mapping[str, str | bytes]
_LONGEST_COPY = 2**16
"""A longer copy is recognised only as a whole, by its fingerprint."""


@dataclass(frozen=True, kw_only=True)
class Mode:
    """The settings that `freeze` needs. None of them depends on the vault, which may not be open yet."""

    codec: ObjectCodec
    encrypt_state: bool = False
    config_only: bool = False
    allowed_types: Collection[str] = ()


@dataclass(frozen=True, kw_only=True)
class Policy(Mode):
    """A wrapper's mode, with the detectors and the memory of one scope.

    Attributes:
        detector: Finds the texts that should move to the record, including guesses.
        certain: Finds only known secrets. A match by `detector` alone never fails a save.
        loaded_as: Returns the config names for which an earlier load read a given value.
    """

    detector: Detector
    certain: Detector
    memory: ScopeMemory = field(default_factory=ScopeMemory)
    marked: Collection[KnownValues] = ()
    loaded_as: Callable[[bytes], Collection[str]] | None = None
    max_plaintext: int = 2**31

    def has_seen_secrets(self) -> bool:
        """Return True if this scope, as far as this process knows, has handled a secret or a guess at one."""
        return self.memory.has_records or bool(self.memory.secrets) or any(self.marked)

    def remember_secrets(self, values: Iterable[str | bytes]) -> list[str | bytes]:
        """Remember `values` in the scope's memory, so that later saves protect their copies.

        Return the values that are too long to occur in a text by chance.
        """
        encoded = list(map(utf8, values))
        long: list[str | bytes] = [value for value in encoded if len(value) >= SHORTEST]
        self.memory.secrets.add_secrets(long)
        if len(long) < len(encoded):
            self.memory.guessed.add_secrets(value for value in encoded if 0 < len(value) < SHORTEST)
        return long

    def remember(self, records: Collection[RecordContents], config: ConfigValues) -> None:
        """Remember the secrets that a load returned, and the plain texts that held one, so later saves protect them.

        A text that is in the record only because a detection rule matched it is remembered as a guess, which never
        fails a save. One that merely looked suspicious is not remembered.
        """
        memory = self.memory
        memory.has_records |= bool(records)
        entries = [entry for contents in records for entry in contents.entries]
        self.remember_secrets([*(entry.value for entry in entries if entry.is_secret), *config.values()])
        copies: dict[str | bytes, Hint] = {}
        for entry in (entry for entry in entries if entry.kind in COPY_KINDS):
            if entry.guess is None:
                copies[entry.value] = Hint.NONE
            elif entry.guess.credentials:
                memory.guessed.add_secrets(entry.guess.credentials)
            elif not entry.guess.is_suspicion:
                memory.guessed.add_copies([entry.value], longest=0)
        if copies:
            # A text that contains a known secret need not be remembered whole. A mask then hides only that secret.
            short = {text: hint for text, hint in copies.items() if len(text) <= _LONGEST_COPY}
            covered = Detector([memory.secrets, *self.marked], False, memory.guessed).select(short)
            memory.copies.add_copies((text for text in copies if text not in covered), _LONGEST_COPY)
