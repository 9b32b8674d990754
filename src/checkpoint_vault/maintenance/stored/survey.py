"""`Survey`: the stores that a command works on, and what the vault says about their documents."""

import functools
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

from ...envelope import AnyMarker, Marker, scope_tag
from ...errors import FormatVersionError, IntegrityError
from ...stores import Protector
from ...vault import Label, Place, Record, Role, Vault, records_of
from ..access import Progress
from ..records import Problem, is_folder, label_of
from ..scopes import Scopes
from .documents import Stored
from .folder import FolderSource, stores_under
from .source import Run, Source
from .wrapper import WrapperSource

_CACHED = 20_000


class Survey:
    """The stores that one command works on, limited to `scopes`, and the vault's records for their documents.

    Attributes:
        places: For each `Place` (kind, scope, store) in the vault, in any scope, the number of records of each role.
        count: How many records the vault has.
        has_every_store: Whether the command covers all records of its scopes. A `*_storage` command sets it to False,
            and covers only the records of the stores that it was given.
        findings: The nested stores that were skipped and, after `documents`, the stores that could not be listed.
        unasked: A finding if the `--app` function was not called, because no selected scope has records.
    """

    def __init__(self, vault: Vault, scopes: Scopes, run: Run, progress: Progress | None = None) -> None:
        self.vault, self.records = vault, records_of(vault)
        self.scopes, self.run, self._progress = scopes, run, progress
        self.sources: list[Source] = []
        self.notes: list[str] = []
        self.has_every_store = True
        self.unasked: Problem | None = None
        self.places: defaultdict[Place, Counter[Role]] = defaultdict(Counter)
        self.count = 0
        self.records.refresh()  # an open vault may not have noticed the latest rotation yet
        for record_id, stored in self.records.backend.walk():
            self.count += 1
            if label := label_of(record_id, stored):
                self.places[label.place][label.role] += 1
        self._tags = {scope_tag(scope): scope for scope in {*scopes.named, *(each.scope for each in self.places)}}
        self._file_stores = {
            each.identity[:32] for each in self.places if each.kind == "file" and is_folder(each.identity)
        }
        self._other_stores = {each.identity[:32] for each in self.places if each.kind != "file"}
        self._by_address: dict[Hashable, Source] = {}
        self._passed_over: dict[str, Source] = {}
        self._by_identity: defaultdict[tuple[str, str | None], list[Source]] = defaultdict(list)
        self._read = functools.lru_cache(_CACHED)(self.records.read)

    @property
    def folders(self) -> list[FolderSource]:
        return [source for source in self.sources if isinstance(source, FolderSource)]

    @property
    def findings(self) -> list[Problem]:
        detail = "Skipped, as it is a separate store. Give it too, or add --recursive."
        skipped = (source for real, source in self._passed_over.items() if real not in self._by_address)
        gaps = dict.fromkeys(filter(None, [*(source.gap for source in self.sources), self.unasked]))
        return [*(Problem("passed-over", source.name, detail) for source in skipped), *gaps]

    def add_folder(self, top: Path, *, recursive: bool) -> None:
        """Add the store at `top`, and with `recursive` those below it."""
        first, *below = stores_under(top, self.run, self.records.backend.files())
        for source in (first, *below) if recursive else (first,):
            token = source.identity[:32]
            source.holds_text |= token in self._file_stores and token not in self._other_stores
            if self._by_address.setdefault(os.path.realpath(source.root), source) is source:
                self._add(source, None)
        self._passed_over |= {os.path.realpath(source.root): source for source in below}

    def add_wrappers(self, protectors: Iterable[Protector[Any]], workflows: Collection[str] = ()) -> None:
        """Add the wrappers' stores. A store that lives inside a session cannot be listed, and is left out."""
        for protector in (each for each in protectors if not each.store.is_in_session):
            store, root, address = protector.store, protector.store.folder, _address(protector)
            if (source := self._by_address.get(address)) is None:
                source = stores_under(root, self.run, self.records.backend.files())[0] if root else None
                source = self._by_address[address] = source or WrapperSource(store, self.run, workflows)
                self.sources.append(source)
            elif not source.protectors:  # it was also given by its path, which covers more
                continue
            if isinstance(source, FolderSource):
                source.holds_text = store.kind == "file"
            source.protectors[store.kind, protector.scope] = protector
            self._tags[scope_tag(protector.scope)] = protector.scope
            self._add(source, protector.scope)

    def note_others(self, protectors: Iterable[Protector[Any]]) -> None:
        """Add each protector's scope to its store's `other_scopes`, to record that the store is shared.

        The protectors are those of scopes that the command does not work on.
        """
        for protector in protectors:
            if source := self._by_address.get(_address(protector)):
                source.other_scopes.add(protector.scope)

    def keep_only(self, kinds: Collection[str]) -> None:
        """Drop the stores that have wrappers but none of these `kinds`, so that they are not read or reported."""
        self.sources = [it for it in self.sources if not it.protectors or any(key[0] in kinds for key in it.protectors)]

    def works_on(self, place: Place) -> bool:
        """Return True if the command covers the records of `place`. A `*_storage` command covers only its stores."""
        return place.scope in self.scopes and (self.has_every_store or bool(self.stores_of(place)))

    def stores_of(self, place: Place) -> list[Source]:
        """Return the stores that have the place's identity, and in which the command works on its kind and scope."""
        found = [each for scope in (None, place.scope) for each in self._by_identity.get((place.identity, scope), ())]
        return [source for source in dict.fromkeys(found) if source.covers(place)]

    def stores_at(self, place: Place) -> list[Source]:
        """Like `stores_of`, but return the folder at the path in the place's identity if that folder has no id file.

        A volume that was wiped, or is not mounted, looks like that.
        """
        source = self._by_address.get(place.identity[33:]) if is_folder(place.identity) else None
        return [source] if source and not source.identity and source.covers(place) else self.stores_of(place)

    def documents(self) -> Iterator[tuple[Source, Stored]]:
        """Read every store once, and yield each document of any scope. Cached records are dropped first."""
        self._read.cache_clear()
        for done, source in enumerate(self.sources):
            for number, stored in enumerate(source.documents()):
                yield source, stored
                if self._progress and not number % 100:
                    self._progress((done + number / max(source.count, number + 1)) / len(self.sources))
        if self._progress:
            self._progress(1.0)

    def own_documents(self) -> Iterator[tuple[Source, Stored]]:
        """Like `documents`, but leave out those of scopes that the command does not work on."""
        return ((source, stored) for source, stored in self.documents() if not self.is_foreign(source, stored))

    def is_foreign(self, source: Source, stored: Stored) -> bool:
        """Return True if the document is known to be of a scope, or a kind, that the command does not work on here."""
        scopes = self.scopes_of(stored)
        if (None in scopes and self.scopes.is_everything) or self.scope_in_key(source, stored):
            return False
        if source.protectors:
            kinds = [stored.kind] if stored.parts else {kind for kind, _ in source.protectors}
            return bool(scopes) and not any((kind, scope) in source.protectors for kind in kinds for scope in scopes)
        is_asked = self.scopes.is_everything or any(its is not None and its in self.scopes for its in scopes)
        return bool(scopes) and not is_asked

    def scope_in_key(self, source: Source, stored: Stored) -> str | None:
        """Return the AG-UI scope in a snapshot's key, if the snapshot's wrapper has no scope of its own.

        Such a wrapper saves and loads each snapshot under its AG-UI scope. Return `None` for any other document, and
        for a snapshot that may belong to another scope.
        """
        if stored.kind != "snapshot" or ("snapshot", "") not in source.protectors:
            return None
        own: str = stored.key.scope
        is_sole = not stored.markers and len(source.protectors) == 1
        return own if is_sole or self.scope_of(stored) in ("", own) else None

    def scopes_of(self, stored: Stored) -> set[str | None]:
        """Return the scopes whose markers a document has. `None` stands for a scope that this vault does not know."""
        if (tag := stored.tag) is not None:
            return {self._tags.get(tag)}
        scopes: set[str | None] = set()
        for record_id, marker in {marker.records[0]: marker for marker in stored.markers}.items():
            if label := self.label(record_id):
                scopes.add(label.place.scope)
            elif isinstance(marker, Marker):
                scopes.add(self._tags.get(marker.scope))
            elif marker.is_of("") is not None:  # format 1 with a tag. Without one, nothing is known.
                scopes.add(next((scope for scope in self._tags.values() if marker.is_of(scope)), None))
        return scopes

    def scope_of(self, stored: Stored) -> str | None:
        """Return the document's scope, by its markers or else by the `ids` function, or `None` if that is not clear."""
        scopes = self.scopes_of(stored)
        return scopes.pop() if len(scopes) == 1 else None if scopes or stored.markers else stored.listed_for

    def record(self, record_id: str) -> Record | None:
        """Return a record, or `None` if the vault lacks it. Raises `IntegrityError` if it is damaged."""
        return self._read((record_id,)).get(record_id)

    def label(self, record_id: str) -> Label | None:
        """Return a record's authenticated label, or `None` if the record is missing or damaged."""
        try:
            record = self.record(record_id)
        except (IntegrityError, FormatVersionError):
            return None
        return record.label if record else None

    def id_of(self, stored: Stored) -> str:
        """Return the document's id, from its store, its marker or its format 1 record, or `""` if none shows it."""
        labels = (self.label(marker.records[0]) for marker in stored.markers)
        return stored.saved_as or next((label.id for label in labels if label), "")

    def saved_at(self, stored: Stored) -> float | None:
        """Return the Unix time of the document's last save, or `None` if nothing tells it."""
        last = stored.parts[-1].marker if stored.parts else None
        times = [each for marker in stored.markers if (each := self.time_of(marker)) is not None]
        if last and last.records and times:
            return max(times)
        untimed = stored.timestamp if stored.kind == "checkpoint" else stored.modified
        return None if untimed is None else max([untimed, *times])

    def time_of(self, marker: AnyMarker) -> float | None:
        if isinstance(marker, Marker):
            return marker.time / 1000
        label = self.label(marker.records[0])
        return label and label.created

    def _add(self, source: Source, scope: str | None) -> None:
        if scope is None:
            self.sources.append(source)
        for identity in source.identities:
            self._by_identity[identity, scope].append(source)


def _address(protector: Protector[Any]) -> Hashable:
    store = protector.store
    return os.path.realpath(store.folder) if store.folder else (store.address, store.identity)
