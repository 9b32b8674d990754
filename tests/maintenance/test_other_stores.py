"""The commands over the folders of histories, memory files and todos."""

import json
import shutil
from datetime import timedelta

import pytest
from agent_framework import (
    AgentSession,
    FileHistoryProvider,
    FileSystemAgentFileStore,
    HistoryProvider,
    Message,
    TodoFileStore,
    TodoItem,
)

from checkpoint_vault import Vault, VaultedFileStore, VaultedHistoryProvider, VaultedTodoStore, maintenance
from tests.support.data import MARKER, records, sql

NOW = timedelta(0)
TOKEN = "ghp_" + "a1B2c3D4e5F6" * 3


class History:
    kind, records, serialization_format = "history", 2, "json"

    def __init__(self, folder, vault, **options):
        self.folder, self.wrapper = folder, self.wrap(folder, vault, **options)

    def wrap(self, folder, vault, **options):
        return VaultedHistoryProvider(
            FileHistoryProvider(folder, serialization_format=self.serialization_format), vault, **options
        )

    async def write(self, name):
        for turn in range(2):
            await self.wrapper.save_messages(name, [Message("user", [f"{turn} {TOKEN}", "hello"])])

    async def read(self, name):
        return " ".join(message.text for message in await self.wrapper.get_messages(name))

    def file(self, name):
        [path] = [
            path for path in self.folder.rglob("*") if path.is_file() and name in str(path.relative_to(self.folder))
        ]
        return path


class PackedHistory(History):
    serialization_format = "msgpack"


class Files(History):
    kind, records = "file", 1

    def wrap(self, folder, vault, **options):
        return VaultedFileStore(FileSystemAgentFileStore(folder), vault, **options)

    async def write(self, name):
        await self.wrapper.write(f"notes/{name}/Keys.md", f"use {TOKEN}")

    async def read(self, name):
        return await self.wrapper.read(f"notes/{name}/Keys.md")


class Todos(History):
    kind, records = "todos", 1

    def wrap(self, folder, vault, **options):
        return VaultedTodoStore(TodoFileStore(folder), vault, **options)

    async def write(self, name):
        items = [TodoItem(1, "hello", f"use {TOKEN}")]
        await self.wrapper.save_state(AgentSession(session_id=name), items, next_id=2, source_id="todo")

    async def read(self, name):
        return (await self.wrapper.load_items(AgentSession(session_id=name), source_id="todo"))[0].description


@pytest.fixture(params=[History, PackedHistory, Files, Todos])
async def store(request, folder, vault, encrypt_state):
    store = request.param(folder, vault, encrypt_state=encrypt_state, scope="a")
    for name in ("first", "second"):
        await store.write(name)
    return store


def collect(vault, folder):
    return maintenance.gc(vault, folder, grace=NOW, dry_run=False).removable


def findings(vault, folder):
    return [problem.kind for problem in maintenance.verify(vault, folder).findings]


async def test_verify_and_gc(store, vault, vault_path, folder):
    report = maintenance.verify(vault, folder)
    assert (report.findings, report.files, report.notes, collect(vault, folder)) == ([], 2, [], 0)
    aside = store.file("first").rename(folder / "aside")
    assert collect(vault, folder) == 0
    aside.unlink()
    assert (findings(vault, folder), collect(vault, folder)) == (["orphaned-record"] * store.records, store.records)
    assert TOKEN in await store.read("second")
    sql(vault_path, "DELETE FROM vault_records")
    assert findings(vault, folder) == ["missing-record"] * store.records


async def test_no_damage_makes_a_record_look_dropped(store, vault, vault_path, folder):
    path = store.file("first")
    data = path.read_bytes()
    line_ends = [at + 1 for at, byte in enumerate(data) if byte == 10]
    cuts = [data[:end] for end in {*range(0, len(data), len(data) // 12), *line_ends, 4 + int.from_bytes(data[:4])}]
    wrong_ids = [data.replace(id_.encode(), other) for id_ in records(vault_path) for other in (b"0" * 32, b"z" * 32)]
    for damaged in (*cuts, *wrong_ids, data.replace(MARKER.encode(), b"x" * len(MARKER)), b"{}", bytes(len(data))):
        path.write_bytes(damaged)
        assert collect(vault, folder) == 0, damaged
    path.write_bytes(data[: data.index(MARKER.encode()) + 30])
    assert findings(vault, folder) == ["damaged-file"]


async def test_the_records_of_a_file_that_was_written_anew_go(store, vault, folder):
    store.file("first").unlink()
    await store.write("first")
    assert collect(vault, folder) == store.records
    assert TOKEN in await store.read("first")


async def test_list_find_and_show(store, vault, folder):
    rows = maintenance.list_records(vault, kind=store.kind).records
    report = maintenance.find(vault, TOKEN, folder)
    assert (len(rows), report.records, report.unsearched) == (2 * store.records, rows, 0)
    assert maintenance.find(vault, "in no record", folder).ok
    shown = json.dumps(maintenance.show(vault, store.file("first")).document)
    assert (TOKEN in shown, "<withheld" in shown, "vault:" in shown) == (False, True, False)
    assert ("hello" in shown) == (store.kind != "file")


async def test_erase(store, vault, folder):
    other = type(store)(folder, vault, scope="b")
    await other.write("third")
    report = maintenance.erase(vault, "a", folder, dry_run=False)
    assert (report.ok, len(report.documents), report.removable) == (True, 2, 2 * store.records)
    assert TOKEN in await other.read("third")


async def test_backup_restore_and_adopt(store, vault, folder, key, tmp_path):
    [copy] = maintenance.backup(vault, tmp_path / "backup.db", folders=folder).folders
    with Vault(tmp_path / "backup.db", key=key) as restored:
        back = type(store)(shutil.copytree(copy, folder.with_name("restored")), restored, scope="a")
        assert maintenance.adopt(restored, back.folder, dry_run=False).adopted == 2 * store.records
        back.file("first").unlink()
        assert collect(restored, back.folder) == store.records
        assert TOKEN in await back.read("second")


async def test_a_memory_folder_with_only_plain_files_left(vault, folder):
    store = Files(folder, vault)
    await store.write("first")
    await store.wrapper.write("plain.md", "hello")
    for name in ("broken.json", "drafts/broken.json"):
        await store.wrapper.write(name, "{")
    assert findings(vault, folder) == []
    (folder.parent / "damaged.json").write_text("{")
    assert "damaged-file" in findings(vault, folder.parent)
    shutil.rmtree(folder / "notes")
    assert collect(vault, folder) == 1


async def test_a_message_that_a_provider_does_not_return_is_not_gone(vault):
    class Listed(HistoryProvider):
        async def get_messages(self, session_id, **_):
            return held.get(session_id, [])

        async def save_messages(self, session_id, messages, **_):
            held.setdefault(session_id, []).extend(messages)

    held, wrapper = {}, VaultedHistoryProvider(Listed("listed"), vault, name="chat")
    for name in ("skipping", "gone"):
        await wrapper.save_messages(name, [Message("user", [f"{turn} {TOKEN}"]) for turn in range(2)])
    assert (await maintenance.verify_storage(wrapper)).files == 2
    del held["gone"], held["skipping"][0]
    report = await maintenance.gc_storage(wrapper, exists=held.__contains__, grace=NOW, dry_run=False)
    assert ({info.owner for info in report.listed}, report.removable, report.unknown) == ({"history 'gone'"}, 2, 1)
