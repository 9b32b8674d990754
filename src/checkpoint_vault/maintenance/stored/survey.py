"""`Survey`: what a command knows about its stores and their records."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ...stores import Protector
from ...vault import Label, Records, is_tombstone, original_owner
from ..access import Progress, pages
from ..records import Problem, label_of
from .folder import TOKEN_SIZE, FolderSource
from .source import Source
from .tree import stores_under
from .wrapper import Run, WrapperSource


class Survey:
    """The stores that one command works on, and the labels of the relevant records, read in one pass over the vault.

    Build it in this order: `add_folder`, `read_labels`, `add_wrappers`. The wrappers come last because they need the
    labels to know which ids to read.
    """

    def __init__(self, records: Records) -> None:
        self.records = records
        self.sources: list[Source] = []
        self.labels: dict[str, Label] = {}
        self.count = self.unlabelled = 0
        self._folders: dict[str, FolderSource] = {}
        self._passed_over: dict[str, FolderSource] = {}
        self._owners: defaultdict[tuple[str | None, str | None], list[Source]] = defaultdict(list)
        self._by_token: defaultdict[str, list[FolderSource]] = defaultdict(list)
        self._by_record: defaultdict[str, list[FolderSource]] = defaultdict(list)

    @property
    def folders(self) -> list[FolderSource]:
        return list(self._folders.values())

    def add_folder(self, top: Path, *, recursive: bool) -> None:
        """Add the store at `top`, and with `recursive` those below it."""
        first, *below = stores_under(top, self.records.backend)
        for source in (first, *below) if recursive else (first,):
            self._add_folder(source)
        self._passed_over |= {os.path.realpath(source.root): source for source in below}

    def read_labels(self, wants_scope: Callable[[str], bool], progress: Progress | None) -> None:
        """Count the vault's records, and keep the labels that the command needs.

        Those are the labels in the wanted scopes, and those of records that a folder refers to or may own.
        """
        for page in pages(self.records.backend, progress):
            self.count += len(page)
            for record_id, record in page:
                if (label := label_of(record_id, record)) is None:
                    self.unlabelled += 1
                elif wants_scope(label.owner.scope) or self.claimants(record_id, label):
                    self.labels[record_id] = label

    def add_wrappers(self, protectors: Iterable[Protector[Any]], run: Run) -> None:
        """Add the wrappers' stores to the survey's `sources`.

        An unmodified file store of the framework is read directly, as a folder. Only the documents of the wrapper's
        scope and kind, such as "session", are then used.
        """
        by_scope: defaultdict[str, list[Label]] = defaultdict(list)
        for label in self.labels.values():
            by_scope[label.owner.scope].append(label)
        ids = {(original_owner(label).kind, label.owner.id) for label in self.labels.values()}
        for protector in protectors:
            root, scope = protector.store.folder, protector.scope
            if root is None:
                self.sources.append(source := WrapperSource(protector, run, by_scope[scope], ids))
                self._owners[source.identity, scope].append(source)
                continue
            if (folder := self._folders.get(os.path.realpath(root))) is None:
                self._add_folder(folder := stores_under(root, self.records.backend)[0])
                folder.places = set()
            if folder.places is not None:
                folder.places.add((protector.store.kind, scope))

    def passed_over(self) -> list[Problem]:
        """Return a finding for each store that was skipped because it is nested inside a folder that was given."""
        return [
            Problem("passed-over", source.name, "Skipped, as it is a separate store. Give it too, or add --recursive.")
            for real, source in self._passed_over.items()
            if real not in self._folders
        ]

    def owners(self, label: Label) -> list[Source]:
        """Return the stores that own the record. There may be several, as wrappers without a name look the same."""
        identity = label.location.folder
        candidates = [*self._owners.get((identity, None), ()), *self._owners.get((identity, label.owner.scope), ())]
        return [source for source in candidates if source.owns(label)]

    def owned(self) -> Iterator[tuple[str, Label, list[Source]]]:
        """Yield each record that one of the stores owns, with its owners. Tombstones are left to `erase`."""
        for record_id, label in self.labels.items():
            if not is_tombstone(label) and (owners := self.owners(label)):
                yield record_id, label, owners

    def claimants(self, record_id: str, label: Label) -> list[FolderSource]:
        """Return the folders that might own the record, or might have been copied from its owner.

        Such a folder has a document that refers to the record, or an id file with the token that is in the record's
        label.
        """
        by_token = self._by_token.get(label.location.folder[:TOKEN_SIZE], ())
        return list(dict.fromkeys([*by_token, *self._by_record.get(record_id, ())]))

    def earlier_identities(self) -> dict[FolderSource, int]:
        """Count, for each folder, the records that were written for it before it was restored, copied or `chown`ed.

        Records that one of the surveyed stores owns are not counted.
        """
        counts: defaultdict[FolderSource, int] = defaultdict(int)
        for record_id, label in self.labels.items():
            for folder in () if self.owners(label) else self.claimants(record_id, label):
                if folder.has_earlier_identity(record_id, label):
                    counts[folder] += 1
        return counts

    def labels_of(self, record_ids: Iterable[str]) -> dict[str, Label]:
        """Return the labels of these records by id, leaving out missing records. The labels are not authenticated."""
        wanted = sorted(record_ids)
        unread = [record_id for record_id in wanted if record_id not in self.labels]
        late = self.records.labels(unread) if unread else {}
        return {id_: label for id_ in wanted if (label := self.labels.get(id_) or late.get(id_))}

    def _add_folder(self, source: FolderSource) -> None:
        if self._folders.setdefault(os.path.realpath(source.root), source) is source:
            self.sources.append(source)
            self._owners[source.identity, None].append(source)
            if source.token:
                self._by_token[source.token].append(source)
            for record_id in (id_ for stored in source.documents() for id_ in stored.records):
                self._by_record[record_id].append(source)


def earlier_identity_note(folder: FolderSource, count: int) -> str:
    return (
        f"Records written for {folder.root} before it was restored or copied, or its owner or mode was set: {count:,}. "
        "The folder does not own them, so they are kept. If it replaces the original, run `checkpoint-vault adopt`."
    )
