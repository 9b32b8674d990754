"""What one command sees: its stores, and the labels of the records that concern them, from one pass over the vault."""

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
    """Add the folders, read the labels, and then add the wrappers, which need the labels as their index."""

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
        """Keep the labels of the wanted scopes, and of the records that a folder names or may own."""
        for page in pages(self.records.backend, progress):
            self.count += len(page)
            for record_id, record in page:
                if (label := label_of(record_id, record)) is None:
                    self.unlabelled += 1
                elif wants_scope(label.owner.scope) or self.claimants(record_id, label):
                    self.labels[record_id] = label

    def add_wrappers(self, protectors: Iterable[Protector[Any]], run: Run) -> None:
        """Add the wrappers' stores. One of the framework's own folders is read as files, in the wrapper's scope."""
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
        """Return a finding for each store below a folder that the command does not work on."""
        return [
            Problem("passed-over", source.name, "It is a store of its own. Give that folder, or add --recursive.")
            for real, source in self._passed_over.items()
            if real not in self._folders
        ]

    def owners(self, label: Label) -> list[Source]:
        """Return the stores that own the record. Wrappers without a name cannot be told apart, so there may be many."""
        identity = label.location.folder
        candidates = [*self._owners.get((identity, None), ()), *self._owners.get((identity, label.owner.scope), ())]
        return [source for source in candidates if source.owns(label)]

    def owned(self) -> Iterator[tuple[str, Label, list[Source]]]:
        """Yield each record that one of the stores owns, with its owners. Tombstones are left to `erase`."""
        for record_id, label in self.labels.items():
            if not is_tombstone(label) and (owners := self.owners(label)):
                yield record_id, label, owners

    def claimants(self, record_id: str, label: Label) -> list[FolderSource]:
        """Return the folders that name the record, or have the id file that it was written for or a copy of that."""
        by_token = self._by_token.get(label.location.folder[:TOKEN_SIZE], ())
        return list(dict.fromkeys([*by_token, *self._by_record.get(record_id, ())]))

    def earlier_identities(self) -> dict[FolderSource, int]:
        """Count, by folder, the records that no store here owns, and that the folder's original was the owner of."""
        counts: defaultdict[FolderSource, int] = defaultdict(int)
        for record_id, label in self.labels.items():
            for folder in () if self.owners(label) else self.claimants(record_id, label):
                if folder.has_earlier_identity(record_id, label):
                    counts[folder] += 1
        return counts

    def labels_of(self, record_ids: Iterable[str]) -> dict[str, Label]:
        """Return the labels of those records that exist. They are not authenticated."""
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
        f"Records of an earlier identity of {folder.root}: {count:,}. It was restored or copied, or its owner or mode "
        "was set. They are never removed through it until `checkpoint-vault adopt` takes them over."
    )
