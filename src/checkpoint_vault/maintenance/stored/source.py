"""`Source`: the interface through which a command works on a store, whether that is a folder or a wrapper."""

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
    """A description of one document as it was when it was read, without its content.

    Commands compare two descriptions of the same document to check that it has not changed.
    """

    key: str
    """Where the store keeps the document: its path below the folder, or its name in the store."""
    shown: str
    """The path or id that reports show for the document."""
    kind: str
    id: str
    records: frozenset[str] = frozenset()
    """The ids of the records that the document refers to."""
    workflow: str = ""
    previous: str | None = None
    """A checkpoint's `previous_checkpoint_id`."""
    problem: str = ""
    """Why the document cannot be read, and what to do about that."""
    is_absent: bool = False
    is_live: bool = True
    """Whether a store would load the document from where it is, unlike a `.bak` file or an archived checkpoint."""
    ends_with_record: bool = False
    """Whether the document's newest part has a record. That record's label then gives the time of the last write."""
    tag: ScopeTag | None = None
    modified: float | None = None
    version: object = None


class Verdict(enum.Enum):
    """A store's answer to whether one of its records is still needed."""

    NEEDED = enum.auto()
    """The record must stay: a document refers to it or may do so, or it is too early to tell."""
    DROPPED = enum.auto()
    """The record's document was deleted or overwritten."""
    TRIMMED = enum.auto()
    """The record's message was dropped from the start of a history, which is routine."""
    UNKNOWN = enum.auto()
    """No document that could be loaded refers to the record, but its document may still exist."""


class Source(abc.ABC):
    """One store as a command sees it: lists, reads and removes documents, and says which records they still need.

    Every method blocks.
    """

    name: str
    identity: str | None
    places: set[tuple[str, str]] | None
    """The kind and scope of each wrapper that the store was reached through. `None` for a folder given by its path."""
    root: Path | None = None
    """The folder, if the documents are read as files."""
    is_shared = False
    """Whether a document of a scope outside `places` has been seen in the store."""
    is_whole = True
    """Whether every part of the store could be opened."""

    def __init__(self, backend: CheckedBackend) -> None:
        self._backend = backend
        self._elsewhere: set[str] = set()

    def covers(self, label: Label) -> bool:
        """Return True if the command was asked to work on this record's kind and scope in this store."""
        return self.places is None or original_owner(label)[:2] in self.places

    def owns(self, label: Label) -> bool:
        """Return True if the record was written for this store, and the command works on its kind and scope."""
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
        """Yield the documents that can be reached in this store.

        With `kinds`, yield only the documents that the store would load and that may be of those kinds. `workflows`
        limits the checkpoints to those workflows. Documents that are known to belong to another scope may be left out,
        unless `every_scope` is set.
        """

    @abc.abstractmethod
    def key_of(self, label: Label) -> str:
        """Return the `Stored.key` of the document that this label's record was written for."""

    @abc.abstractmethod
    def look_again(self, stored: Stored) -> Stored:
        """Read the document again, and return its current description. That has `is_absent` set if it is gone."""

    @abc.abstractmethod
    def read(self, stored: Stored) -> StoredDocument | None:
        """Return the document's current content, or `None` if it is gone or cannot be opened."""

    @abc.abstractmethod
    def was_written_for(self, stored: Stored, label: Label) -> bool:
        """Return True if the record with this label was written for this document. If not, the document cannot load."""

    @abc.abstractmethod
    def verdict(self, record_id: str, label: Label, before: float) -> Verdict:
        """Return whether a record that this store owns is still needed.

        Writes at or after the Unix time `before` are too recent to show that a record is no longer needed.
        """

    @abc.abstractmethod
    def make_durable(self, label: Label) -> None:
        """Flush the deletion or overwrite of a record's document to disk, before the record is removed.

        Otherwise a power cut could bring back a document that needs the record.
        """

    @abc.abstractmethod
    def obstacle(self, stored: Stored) -> Problem | None:
        """Return a finding if it is known in advance that the document cannot be removed, or else `None`."""

    @abc.abstractmethod
    def remove(self, stored: Stored, *, dry_run: bool) -> Problem | None:
        """Remove the document, and return `None`, or a finding if that failed. The removal is durable after `sync`."""

    def plain_files(self) -> list[Stored]:
        """Return the files of an agent's file store that have no record, which `documents` may leave out."""
        return []

    def sync(self) -> None:
        """Make all removals durable, including those of an earlier run that was killed."""
        return

    def is_released(self, record_id: str, label: Label) -> bool:
        """Return True if, now that the record's document is removed, nothing left in the store refers to the record."""
        return True

    def note_removal(self, record_ids: Collection[str], *, dry_run: bool) -> Collection[str]:
        """Write a journal of the records whose documents are about to be removed, in case this run is killed.

        Return the record ids in the journals that earlier runs left behind. Only a folder keeps journals.
        """
        return ()

    def end_removal(self) -> None:
        """Delete the journals that `note_removal` wrote, now that their records are gone."""
        return

    def leftovers(self, before: float) -> Mapping[Path, frozenset[str]]:
        """Return the temporary files that killed saves left before the time `before`, each with its record ids."""
        return {}

    def notes(self) -> list[str]:
        """Return notes for the report about what the command could not see or be sure of in this store."""
        count = len(self._elsewhere)
        note = f"Documents skipped, as they belong to other scopes whose records are not in this vault: {count:,}."
        return [note] if count else []
