"""Lets an agent's turn reuse the history that it loaded, so that its append need not read the history again.

An append needs the last messages, to leave out repeated ones and to check the history's scope. Some providers can only
read a whole history. So the append uses the turn's load, unless this process has read or changed the history since.
"""

import contextlib
import weakref
from collections.abc import Hashable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field

from agent_framework import SessionContext

from ...envelope import Document, Owner


@dataclass(eq=False, repr=False)
class Load:
    """The documents that `owner`'s history had when it was loaded."""

    owner: Owner
    documents: list[Document] = field(default_factory=list)


_latest: weakref.WeakValueDictionary[Hashable, Load] = weakref.WeakValueDictionary()
"""Each history's last load, for as long as its turn lasts."""
_by_context: weakref.WeakKeyDictionary[SessionContext, list[Load]] = weakref.WeakKeyDictionary()
_of_this_turn: ContextVar[list[Load]] = ContextVar("checkpoint_vault_turn")


@contextlib.contextmanager
def in_turn(context: object) -> Iterator[None]:
    """Count the block's loads and appends as part of the turn that `context` belongs to."""
    token = _of_this_turn.set(_by_context.setdefault(context, []) if isinstance(context, SessionContext) else [])
    try:
        yield
    finally:
        _of_this_turn.reset(token)


def start_load(address: Hashable, owner: Owner) -> Load:
    """Note that this turn starts to load a history from the store at `address`. The caller fills in the result."""
    _of_this_turn.get([]).append(load := Load(owner))
    _latest[address, owner.id] = load
    return load


@contextlib.contextmanager
def changing(address: Hashable, owner: Owner) -> Iterator[list[Document]]:
    """Wrap a change to a history. Yield the documents that this turn loaded from it, or `[]` if they may be stale.

    Any load from before or during the block is then forgotten, because the change makes it out of date.
    """
    load = _latest.pop((address, owner.id), None)
    try:
        yield load.documents if load and load.owner == owner and load in _of_this_turn.get([]) else []
    finally:
        _latest.pop((address, owner.id), None)
