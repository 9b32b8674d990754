"""`Source`: the interface through which a command works on a store, whether that is a folder or a wrapper."""

import abc
from collections.abc import Callable, Collection, Coroutine, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from ...stores import Protector
from ...vault import Place
from ..records import Problem
from .documents import Stored

Run = Callable[[Coroutine[Any, Any, Any]], Any]
"""Runs a coroutine on the wrappers' event loop, and returns its result."""


class Seen(NamedTuple):
    """A document's key, name and version when a command read it. A later removal checks that it is unchanged."""

    key: Any
    shown: str
    version: object

    @classmethod
    def of(cls, stored: Stored) -> "Seen":
        return cls(stored.key, stored.shown, stored.version)


class Source(abc.ABC):
    """One store, which is read once however many scopes share it. Every method blocks.

    Attributes:
        name: What reports call the store.
        identity: The identity in the labels of its records.
        protectors: The wrappers through which it was reached, by kind and scope. It is empty for a folder that was
            given by its path, which stands for all kinds and scopes.
        root: Its folder, if the documents are read as files.
        gap: A finding if `documents` could not list the whole store, and otherwise `None`.
        other_scopes: Scopes that the command does not work on, and for which the application returns this store too.
        count: How many files or keys `documents` is going to read. It is set once `documents` has begun.
        listed_for: For each document id, the scope whose `ids` function returned it, or `None` if several did.
    """

    name: str
    identity: str
    root: Path | None = None

    def __init__(self, run: Run) -> None:
        self.run = run
        self.protectors: dict[tuple[str, str], Protector[Any]] = {}
        self.gap: Problem | None = None
        self.count = 0
        self.listed_for: dict[str, str | None] = {}
        self.other_scopes: set[str] = set()

    @property
    def identities(self) -> Collection[str]:
        """The store's `identity`, and any other identity that an earlier release gave the same store."""
        return [self.identity]

    @property
    def requires_encryption(self) -> bool:
        """Whether its wrappers would now write every document encrypted."""
        settings = (protector.settings for protector in self.protectors.values())
        return bool(self.protectors) and all(each.encrypt_state and not each.write_unprotected for each in settings)

    def covers(self, place: Place) -> bool:
        """Return True if the command works on this kind and scope in this store."""
        return not self.protectors or place[:2] in self.protectors

    async def listed_by_ids(self) -> dict[str, Any]:
        """Call the wrappers' `ids` functions, and return the store's key for each id. Also fill in `listed_for`."""
        keys, scopes = dict[str, Any](), dict[str, str | None]()
        for protector in (each for each in self.protectors.values() if each.settings.ids is not None):
            for key in await protector.keys() or ():
                keys[id_ := protector.store.id_of(key)] = key
                scopes[id_] = protector.scope if scopes.get(id_, protector.scope) == protector.scope else None
        self.listed_for = scopes
        return keys

    @abc.abstractmethod
    def documents(self) -> Iterator[Stored]:
        """Read the store's documents, of all scopes, one at a time."""

    @abc.abstractmethod
    def read(self, key: Any) -> Stored | None:
        """Read one document, or return `None` if it is gone."""

    @abc.abstractmethod
    def remove(self, seen: Seen, *, dry_run: bool) -> bool | Problem:
        """Remove a document unless it has changed. Return whether it is gone, or a finding. `sync` makes it durable."""

    def sync(self) -> None:
        """Make all removals durable, including those of an earlier run that was killed."""
        return
