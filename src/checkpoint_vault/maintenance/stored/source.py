"""A store as the commands see it. Each command has one planner, which takes folders and wrappers alike."""

import abc
import enum
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from ...stores import ScopeTag, is_owner
from ...vault import CheckedBackend, Label, original_owner
from ..records import Problem
from .documents import StoredDocument


@dataclass(frozen=True, slots=True)
class Stored:
    """What a store had under one id when it was read, without the content. Two are equal if it has not changed."""

    key: str
    """Where the store keeps it: its path below the folder, or its name in the store."""
    shown: str
    """How reports name it."""
    kind: str
    id: str
    records: frozenset[str] = frozenset()
    workflow: str = ""
    previous: str | None = None
    """A checkpoint's `previous_checkpoint_id`."""
    problem: str = ""
    """Why it cannot be read, and what to do about that."""
    is_absent: bool = False
    is_live: bool = True
    """Whether a store would load it where it lies, unlike a `.bak` file or an archived checkpoint."""
    ends_with_record: bool = False
    """Whether the last thing written to it has a record, whose label then tells when that was."""
    tag: ScopeTag | None = None
    modified: float | None = None
    version: object = None


class Verdict(enum.Enum):
    """What a store shows about one of its records."""

    NEEDED = enum.auto()
    """A document names it, or it is too early to tell."""
    DROPPED = enum.auto()
    """Its document was deleted or overwritten."""
    TRIMMED = enum.auto()
    """Its message was dropped from the start of a history, which is routine."""
    UNKNOWN = enum.auto()
    """No document that loads names it, and nothing shows that its document is gone."""


class Source(abc.ABC):
    """One store. Every method blocks."""

    name: str
    identity: str | None
    places: set[tuple[str, str]] | None
    """The kind and scope of each wrapper that the store was reached through. `None` for a folder given by its path."""
    root: Path | None = None
    """The folder, if the documents are read as files."""
    is_shared = False
    """Whether a document of a scope outside `places` has been seen in it."""
    is_whole = True
    """Whether every part of it could be opened."""

    def __init__(self, backend: CheckedBackend) -> None:
        self._backend = backend
        self._elsewhere: set[str] = set()

    def covers(self, label: Label) -> bool:
        """Return True if the command was asked to work on this record's kind and scope in this store."""
        return self.places is None or original_owner(label)[:2] in self.places

    def owns(self, label: Label) -> bool:
        return is_owner(self.identity, label) and self.covers(label)

    def is_elsewhere(self, stored: Stored) -> bool:
        """Return True for another scope's document whose record is not in this vault, such as a moved tenant's."""
        tag = stored.tag
        if tag is None or self.places is None or any(tag.is_of(scope) for _, scope in self.places):
            return False
        if stored.key not in self._elsewhere and self._backend.get(tag.record_id) is not None:
            return False
        self.is_shared = True
        self._elsewhere.add(stored.key)
        return True

    @abc.abstractmethod
    def documents(
        self, kinds: Collection[str] | None = None, workflows: Collection[str] = (), *, every_scope: bool = False
    ) -> Iterator[Stored]:
        """Yield all that can be reached, or with `kinds` the live documents that may be of those kinds.

        `workflows` limits the checkpoints. What the vault knows to be another scope's may be left out, unless
        `every_scope`.
        """

    @abc.abstractmethod
    def key_of(self, label: Label) -> str:
        """Return the key of the document that one of this store's records was written for."""

    @abc.abstractmethod
    def look_again(self, stored: Stored) -> Stored:
        """Return what the store has under that key now."""

    @abc.abstractmethod
    def read(self, stored: Stored) -> StoredDocument | None:
        """Return the content as it is now, or `None` if it is gone or cannot be opened."""

    @abc.abstractmethod
    def was_written_for(self, stored: Stored, label: Label) -> bool:
        """Return True if a record that the document names is its own, so that it will load."""

    @abc.abstractmethod
    def verdict(self, record_id: str, label: Label, before: float) -> Verdict:
        """Judge a record that the store owns. What happened at the time `before` or later does not count yet."""

    @abc.abstractmethod
    def make_durable(self, label: Label) -> None:
        """Sync the document of a record that is about to go, so that no power cut brings back one that needs it."""

    @abc.abstractmethod
    def obstacle(self, stored: Stored) -> Problem | None:
        """Return why the document cannot be removed, if that is known beforehand."""

    @abc.abstractmethod
    def remove(self, stored: Stored, *, dry_run: bool) -> Problem | None:
        """Remove the document, or return why that failed. It is durable after `sync`."""

    def plain_files(self) -> list[Stored]:
        """Return the files of an agent's file store that have no record, which `documents` may leave out."""
        return []

    def sync(self) -> None:
        """Make every removal durable, those of a killed run too."""
        return

    def is_released(self, record_id: str, label: Label) -> bool:
        """Return True if nothing that is left in the store names this record of a removed document."""
        return True

    def note_removal(self, record_ids: Collection[str], *, dry_run: bool) -> Collection[str]:
        """Note that these records' documents are about to go. Return the ids that a killed run had noted."""
        return ()

    def end_removal(self) -> None:
        """Drop what `note_removal` kept, now that the records are gone."""
        return

    def leftovers(self, before: float) -> Mapping[Path, frozenset[str]]:
        """Return the temporary files that killed saves left before that time, each with the records that it names."""
        return {}

    def notes(self) -> list[str]:
        """Return what an operator should know about how far this store's word can be taken."""
        count = len(self._elsewhere)
        return [f"Left out, as other scopes' whose records are not in this vault: {count:,} documents."] if count else []
