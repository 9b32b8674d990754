"""What a process has seen of a vault's secrets, so that a copy stays protected after its secret has left the state."""

import logging
import threading
import weakref
from collections import OrderedDict

from .._fork import watch_forks
from ..detect import KnownValues

logger = logging.getLogger("checkpoint_vault")

MAX_SCOPES = 10_000


class ScopeMemory:
    """What one scope has seen.

    `known` has its secrets, and the plain copies that were loaded. `guessed` has what moved on a guess, and secrets so
    short that a match is one. `loaded_config` is `config.Declared`'s.
    """

    def __init__(self) -> None:
        self.known, self.guessed = KnownValues(), KnownValues()
        self.loaded_config: OrderedDict[object, None] = OrderedDict()


class Memory:
    """`marked` counts in every scope. A scope is kept while a wrapper has it, or among the last `MAX_SCOPES` used."""

    def __init__(self) -> None:
        self.marked = KnownValues()
        self._scopes: weakref.WeakValueDictionary[str, ScopeMemory] = weakref.WeakValueDictionary()
        self._recent: OrderedDict[str, ScopeMemory] = OrderedDict()
        self._warned = False
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def of(self, scope: str) -> ScopeMemory:
        with self._lock:
            memory = self._scopes[scope] = self._recent[scope] = self._scopes.get(scope) or ScopeMemory()
            self._recent.move_to_end(scope)
            if len(self._recent) > MAX_SCOPES:
                self._recent.popitem(last=False)
                if not self._warned:
                    self._warned = True
                    logger.warning(
                        "One vault has served more than %d scopes, so the secrets of the least recently used are "
                        "forgotten until they are loaded or saved again. encrypt_state=True needs no such memory.",
                        MAX_SCOPES,
                    )
        return memory
