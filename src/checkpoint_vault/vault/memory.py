"""Remembers the secrets that this process has seen, so that a copy stays protected after its secret is gone."""

import logging
import operator
from collections import OrderedDict
from collections.abc import Iterable

from .._text import utf8
from ..detect import SHORTEST, Guesses, Index, KnownValues
from ..errors import SetupError

logger = logging.getLogger("checkpoint_vault")

MAX_BYTES = 88 * 2**20
"""For all scopes and the marked values together. The caches of search results take up to 28 MiB more."""
MAX_MARKED_BYTES = 28 * 2**20
MAX_KEPT_BYTES = 2 * 2**20
"""For the values that were marked first, and as much again for config values. Other values never push these out."""
MAX_SCOPES = 16_384
_SCOPE_COST, _CONFIG_COST = 2000, 300  # bytes, rounded up from tracemalloc


class ScopeMemory:
    """The secret values that one scope has saved or loaded in this process.

    Attributes:
        secrets: Its wrapped secrets and config values.
        copies: Loaded copies of secrets that are themselves no longer known.
        guessed: Texts that detection took for credentials, and secrets so short that they could occur by chance.
        loaded_config: For `config.Declared`: each source, name and value that a load returned.
        has_records: Whether any save or load in this scope has involved a payload in readable mode.
    """

    __slots__ = ("charged", "copies", "guessed", "has_records", "loaded_config", "secrets")

    def __init__(self, index: Index | None = None) -> None:
        self.secrets, self.copies, self.guessed = KnownValues(index), KnownValues(index), KnownValues(index)
        self.loaded_config: OrderedDict[tuple[object, str, bytes], None] = OrderedDict()
        self.has_records = False
        self.charged = 0

    def add_secrets(self, values: Iterable[str | bytes]) -> list[str | bytes]:
        """Remember the values of wrapped secrets, and return those that are too long to occur in a text by chance."""
        encoded = list(map(utf8, values))
        long: list[str | bytes] = [value for value in encoded if len(value) >= SHORTEST]
        self.secrets.add_secrets(long)
        if len(long) < len(encoded):
            self.guessed.add_secrets(value for value in encoded if 0 < len(value) < SHORTEST)
        return long

    def size(self) -> int:
        config = sum(_CONFIG_COST + len(value) for _, _, value in list(self.loaded_config))
        return _SCOPE_COST + self.secrets.size + self.copies.size + self.guessed.size + config

    def shrink(self, size: int) -> None:
        """Forget values until at most `size` bytes are left: guesses, then copies, then secrets, idlest first."""
        for known in (self.guessed, self.copies, self.secrets):
            known.shrink(known.size - (self.size() - size))
        if self.size() > size:
            self.loaded_config.clear()


class Memory:
    """The remembered secrets of all of a vault's scopes, under one size limit.

    When the limit is reached, the largest scopes are cut back to an equal size, so a busy tenant pushes out only its
    own values.

    Attributes:
        first: The first values given to `mark_secret`, which apply to every scope. A service marks its long-lived
            credentials at start-up, so these are never forgotten.
        marked: The later ones.
        declared: Config values, for masks only. A save reads its own wrapper's values again.
    """

    def __init__(self) -> None:
        self.index, self.cache = Index(), Guesses()
        self.first, self.marked, self.declared = (KnownValues(self.index) for _ in range(3))
        self.groups: list[Memory] = []
        """The memory of each `ScopedVaults` that includes this vault. Their marked values apply here too."""
        self._scopes: OrderedDict[str, ScopeMemory] = OrderedDict()
        self._charged = 0
        self._warned = False

    def of(self, scope: str) -> ScopeMemory:
        """Return the scope's memory for one save or load. Call `settle` afterwards."""
        with self.index.lock:
            if scope not in self._scopes:
                self._scopes[scope] = ScopeMemory(self.index)
            self._scopes.move_to_end(scope)
            return self._scopes[scope]

    def marks(self) -> list[KnownValues]:
        return [known for each in (self, *self.groups) for known in (each.first, each.marked)]

    def indexes(self) -> list[Index]:
        """Return the indexes that together hold the values that this vault remembers."""
        return [self.index, *(group.index for group in self.groups)]

    def mark(self, value: object) -> None:
        """Remember a `str`, `bytes` or wrapped secret for every scope. Raises `SetupError` for anything else."""
        text = value.get_secret_value() if hasattr(value, "get_secret_value") else value
        if not isinstance(text, str | bytes):
            raise SetupError(f"mark_secret takes a str, bytes or a wrapped secret, not a {type(text).__name__}.")
        data = utf8(text)
        (self.first if self.first.size + len(data) < MAX_KEPT_BYTES else self.marked).add_secrets([data])
        if self.marked.size > MAX_MARKED_BYTES:
            self.marked.shrink(MAX_MARKED_BYTES * 9 // 10)
            self._warn()
        self.settle(None)

    def declare(self, values: Iterable[str | bytes]) -> None:
        """Keep config values for masks, however many other values their scope sees and however long it is idle."""
        self.declared.add_secrets(map(utf8, values))
        if self.declared.size > MAX_KEPT_BYTES:
            self.declared.shrink(MAX_KEPT_BYTES * 9 // 10)

    def settle(self, scope: str | None) -> None:
        """Update the recorded size of `scope`, and forget values or whole scopes if the memory is over a limit."""
        with self.index.lock:
            if scope is not None and scope in self._scopes:
                self._charge(self._scopes[scope])
            room = MAX_BYTES - self.first.size - self.marked.size - self.declared.size
            is_full = len(self._scopes) > MAX_SCOPES or self._charged > room
            while len(self._scopes) > MAX_SCOPES:
                self._charged -= (idle := self._scopes.popitem(last=False)[1]).charged
                for known in (idle.guessed, idle.copies, idle.secrets):
                    known.detach()
            if self._charged > room:
                self._cut_back(room)
        if is_full:
            self._warn()

    def _cut_back(self, room: int) -> None:
        """Cut the largest scopes back to an equal share, until a hundredth of `room` is free."""
        scopes = sorted(self._scopes.values(), key=operator.attrgetter("charged"))
        left = share = room * 97 // 100
        for done, memory in enumerate(scopes):  # what a small scope does not need goes to the larger ones
            if memory.charged > (share := left // (len(scopes) - done)):
                break
            left -= memory.charged
        while scopes and self._charged > room * 99 // 100:
            (largest := scopes.pop()).shrink(share)
            self._charge(largest)

    def _charge(self, memory: ScopeMemory) -> None:
        before, memory.charged = memory.charged, memory.size()
        self._charged += memory.charged - before

    def _warn(self) -> None:
        if not self._warned:
            self._warned = True
            logger.warning(
                "This Vault's memory of secrets is full, so it forgets those that it has not seen for longest. It "
                "keeps the first marked values and config values. Masks, and saves in readable mode, recognise a "
                "forgotten secret only if it looks like a credential, until it is saved, loaded or marked again. "
                "Encrypted saves are not affected. Mark long-lived credentials at start-up."
            )
