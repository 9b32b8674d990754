"""Ways to break the product on purpose, which a harness has to catch. `folder` is one that it searches."""

import contextlib
import uuid

from checkpoint_vault.envelope import marker_of
from checkpoint_vault.maintenance.keys import rotate as rotation
from checkpoint_vault.stores import Protector
from checkpoint_vault.stores.folder.folder import Folder
from checkpoint_vault.stores.history.folder import HistoryFolder
from checkpoint_vault.vault import CheckedBackend, Records, is_current, key_records, records_of
from tests.faults.kinds import CANARY


def document_before_record(monkeypatch, folder):
    put, write, pending = CheckedBackend.put, Protector._write, {}

    async def write_first(self, *arguments):
        records = dict(pending)
        pending.clear()
        key = await write(self, *arguments)
        put(records_of(self.vault).backend, records)
        return key

    monkeypatch.setattr(CheckedBackend, "put", lambda self, records: pending.update(records))
    monkeypatch.setattr(Protector, "_write", write_first)


def old_secrets_removed(monkeypatch, folder):
    """An overwrite ends by removing the records that only the version before needed."""
    write = Protector._write

    async def tidy(self, key, stored, event):
        old = {id_ for each in await self.store.read(key) for id_ in marker_of(each).records[1:]}
        key = await write(self, key, stored, event)
        records_of(self.vault).backend.delete(list(old.difference(stored[0].marker.records)))
        return key

    monkeypatch.setattr(Protector, "_write", tidy)


def failed_commit_ignored(monkeypatch, folder):
    put = CheckedBackend.put

    def careless(self, records):
        with contextlib.suppress(Exception):
            put(self, records)

    monkeypatch.setattr(CheckedBackend, "put", careless)


def header_not_read_after_finding_a_key(monkeypatch, folder):
    def trusting(records, place, found):
        return next((record for record in found if is_current(record, records.keys)), None)

    monkeypatch.setattr(key_records, "_first_usable", trusting)


def header_not_read_after_a_write(monkeypatch, folder):
    def trusting(self, make):
        records = make(keys := self.refresh())
        self.backend.put({record.id: keys.encrypt_record(record) for record in records})
        return records

    monkeypatch.setattr(Records, "write", trusting)


def old_keys_dropped_first(monkeypatch, folder):
    with_new_key = rotation._with_new_key

    def hasty(keys, successors):
        return rotation._without(with_new_key(keys, successors), set(keys.keys))

    monkeypatch.setattr(rotation, "_with_new_key", hasty)


def cleartext_in_a_temporary_file(monkeypatch, folder):
    put = CheckedBackend.put

    def spooling(self, records):
        (spool := folder / uuid.uuid4().hex).write_text(CANARY)
        put(self, records)
        spool.unlink()

    monkeypatch.setattr(CheckedBackend, "put", spooling)


def file_written_in_place(monkeypatch, folder):
    monkeypatch.setattr(Folder, "replace", lambda self, path, data, check: path.write_bytes(data))


def torn_end_left(monkeypatch, folder):
    monkeypatch.setattr(HistoryFolder, "_make_ready", lambda *_: b"")
