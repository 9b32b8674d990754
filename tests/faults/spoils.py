"""Ways to break the product on purpose, which a harness has to catch. `folder` is one that it searches."""

import asyncio
import contextlib
import uuid

from checkpoint_vault.maintenance.keys import rotate as rotation
from checkpoint_vault.stores.files import store as file_store
from checkpoint_vault.stores.protector import Protector
from checkpoint_vault.vault.workers import Workers
from tests.faults.kinds import CANARY


def checkpoint_before_record(monkeypatch, folder):
    async def save(self, id_, document):
        [redacted] = await self.redact([document])
        await self.store.write(id_, [self.stored_form(document, redacted)], durable=False)
        records = {redacted.record_id: redacted.plaintext}
        await self._workers.put(lambda: self._drafts(id_, self._owner(id_, document.workflow), records))
        return id_

    monkeypatch.setattr(Protector, "save", save)


def record_deleted_first(monkeypatch, folder):
    async def delete(self, id_):
        await self.open()
        self._records.backend.delete(list(await self.store.records_of(id_)))
        await asyncio.sleep(0.01)
        return await self.store.remove(id_)

    monkeypatch.setattr(Protector, "delete", delete)


def old_keys_dropped_first(monkeypatch, folder):
    with_new_key = rotation._with_new_key

    def hasty(keys, successors):
        return rotation._without(with_new_key(keys, successors), set(keys.keys))

    monkeypatch.setattr(rotation, "_with_new_key", hasty)


def cleartext_in_a_temporary_file(monkeypatch, folder):
    put = Workers.put

    async def spooling(self, make_drafts):
        (spool := folder / uuid.uuid4().hex).write_text(CANARY)
        await put(self, make_drafts)
        spool.unlink()

    monkeypatch.setattr(Workers, "put", spooling)


def old_record_removed_first(monkeypatch, folder):
    save = Protector.save

    async def hasty(self, id_, *documents):
        await self.open()
        self._records.backend.delete(list(await self.store.records_of(id_)))
        return await save(self, id_, *documents)

    monkeypatch.setattr(Protector, "save", hasty)


def failed_commit_ignored(monkeypatch, folder):
    put = Workers.put

    async def careless(self, make_drafts):
        with contextlib.suppress(Exception):
            await put(self, make_drafts)

    monkeypatch.setattr(Workers, "put", careless)


def file_written_in_place(monkeypatch, folder):
    async def in_place(self, files, key, text, durable):
        await self._store.write(key.path, text, overwrite=key.overwrite)

    monkeypatch.setattr(file_store.Files, "_write_whole", in_place)
