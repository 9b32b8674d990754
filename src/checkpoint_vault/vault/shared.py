"""The records that saves and loads share, kept in memory so that an ordinary turn does not go to the vault."""

import threading
import time
from collections import OrderedDict
from collections.abc import Collection, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from .._fork import watch_forks
from ..errors import IntegrityError
from .contents import Entry, RecordContents, decode_contents, encode_contents
from .key_records import find_key, is_still_current, make_key
from .lease import clock
from .record import Label, Place, Record, Role
from .records import TRUST_SECONDS
from .workers import Workers

MAX_BYTES = 32 * 2**20
_RECORD_COST, _ENTRY_COST = 1500, 600  # bytes beside the plaintext, rounded up from tracemalloc
_CANDIDATES = 8
"""How many of the latest records that hold an entry a save considers. A token that all users share is in very many."""


class _Kept(NamedTuple):
    """A record, its entries if a save may use them, and the `clock` time just before it was read or written."""

    record: Record
    entries: Sequence[Entry]
    read_at: float

    @property
    def size(self) -> int:
        return _RECORD_COST + 2 * len(self.record.plaintext) + _ENTRY_COST * len(self.entries)

    @property
    def is_trusted(self) -> bool:
        return clock() - self.read_at < TRUST_SECONDS


class SharedRecords:
    """Gives saves and loads their key records and secrets records. It never changes or removes one.

    A record is trusted for `TRUST_SECONDS` after it was read, and is then read again before its next use.
    """

    def __init__(self, workers: Workers) -> None:
        self._workers, self._records = workers, workers.records
        self._records.on_refusal = self.forget
        self.after_fork()
        watch_forks(self)

    def after_fork(self) -> None:
        self._lock, self._making_key = threading.Lock(), threading.Lock()
        self.forget()

    def forget(self) -> None:
        """Drop every record from memory."""
        with self._lock:
            self._kept: OrderedDict[str | Place, _Kept] = OrderedDict()
            """Each record by its id. The key that saves use is also here by its place."""
            self._holders: dict[tuple[Place, Entry], dict[str, None]] = {}
            self._size = 0

    async def read(self, record_ids: Collection[str]) -> dict[str, Record]:
        """Return the records that exist, by id. Raises `IntegrityError` if one is damaged."""
        found = {id_: kept.record for id_ in record_ids if (kept := self._kept.get(id_)) and kept.is_trusted}
        if unread := [id_ for id_ in record_ids if id_ not in found]:
            found |= await self._workers.run(partial(self._read, unread))
        return found

    async def key_for(self, place: Place) -> Record:
        """Return the current key record of this scope's store, and create it if there is none."""
        return self._trusted_key(place) or await self._workers.run(partial(self._find_or_make_key, place))

    async def records_for(self, place: Place, entries: Collection[Entry]) -> dict[str, Sequence[Entry]]:
        """Return durable secrets records that together hold exactly these entries: the entries of each, by its id.

        A record that this process has written or loaded is reused only if the document needs all of its entries, so
        that a document never keeps `gc` from removing secrets that it does not use. The rest go into one new record.
        """
        needed, missing, chosen = set(entries), dict.fromkeys(entries), dict[str, Sequence[Entry]]()
        with self._lock:
            holders = [islice(reversed(self._holders.get((place, entry), {})), _CANDIDATES) for entry in entries]
            known = {id_: self._kept[id_] for ids in holders for id_ in ids}
        fitting = [id_ for id_, kept in known.items() if needed.issuperset(kept.entries)]
        try:
            now = await self.read(fitting)
        except IntegrityError:  # the save has the secrets, so it does not need a record that is damaged
            now = {}
        for id_ in sorted(now, key=lambda id_: -len(known[id_].entries)):
            # A command may have marked, emptied or changed the record since this process last saw it.
            if (held := _reusable_entries(now[id_])) == known[id_].entries and not missing.keys().isdisjoint(held):
                chosen[id_] = held
                for entry in held:
                    missing.pop(entry, None)
        if missing:
            started, label = clock(), Label(Role.SECRETS, place, time.time())
            record = await self._workers.put(Record("", label, encode_contents(RecordContents(list(missing)))))
            self._keep(record.id, record, started)
            chosen[record.id] = list(missing)
        return chosen

    def _read(self, record_ids: list[str]) -> dict[str, Record]:
        started, found = clock(), self._records.read(record_ids)
        for id_ in record_ids:
            if id_ in found:
                self._keep(id_, found[id_], min(started, self._records.header_read))
            else:
                with self._lock:
                    self._drop(id_)
        return found

    def _trusted_key(self, place: Place) -> Record | None:
        kept = self._kept.get(place)
        return kept.record if kept and kept.is_trusted and is_still_current(kept.record, self._records.header) else None

    def _find_or_make_key(self, place: Place) -> Record:
        started, kept = clock(), self._kept.get(place)
        if (record := find_key(self._records, place, kept.record.id if kept else None)) is None:
            with self._making_key:  # so that this process's first saves share one key
                if record := self._trusted_key(place):
                    return record
                self._keep(place, record := make_key(self._records, place), started)
        self._keep(place, record, started)
        self._keep(record.id, record, started)
        return record

    def _keep(self, name: str | Place, record: Record, read_at: float) -> None:
        kept = _Kept(record, _reusable_entries(record), read_at)
        with self._lock:
            self._drop(name)
            self._kept[name] = kept
            self._size += kept.size
            for entry in kept.entries:
                self._holders.setdefault((record.label.place, entry), {})[record.id] = None
            while self._size > MAX_BYTES and len(self._kept) > 1:
                self._drop(next(iter(self._kept)))

    def _drop(self, name: str | Place) -> None:
        if kept := self._kept.pop(name, None):
            self._size -= kept.size
            for entry in set(kept.entries):
                del self._holders[key := (kept.record.label.place, entry)][kept.record.id]
                if not self._holders[key]:
                    del self._holders[key]


def _reusable_entries(record: Record) -> list[Entry]:
    """Return the entries of a secrets record that is not marked for removal. Any other record gives none."""
    is_reusable = record.label.role is Role.SECRETS and not record.label.marked
    return decode_contents(record.plaintext).entries if is_reusable else []
