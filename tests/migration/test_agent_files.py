"""`migrate`, and then `scan`, `verify` and `gc`, on the real folders of histories, todo lists and file stores."""

from datetime import timedelta

import pytest
from agent_framework import AgentSession, FileSystemAgentFileStore, Message, TodoFileStore, TodoItem

from checkpoint_vault import VaultedFileStore, VaultedTodoStore
from checkpoint_vault.maintenance import gc, migrate, scan, verify
from tests.stores.places import Files, JsonHistory, MsgpackHistory, Todos, github_token
from tests.support.data import assert_no_cleartext, files_holding, records, sql
from tests.support.platforms import WINE, is_private, tighten


@pytest.fixture(params=[JsonHistory, MsgpackHistory, Files, Todos], ids=lambda place: place.__name__)
async def place(request):
    async with request.param(request).connected() as connected:
        yield connected


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("encrypt_state", [False, True])
async def test_migrate(place, vault, vault_path, encrypt_state):
    token = github_token()
    texts = {"one": f"use {token}", "Two: é": f'{{"api_key": "{token}"}}', "three": "nothing to hide"}
    for id_, text in texts.items():
        await place.put(place.bare, id_.replace(":", "") if place.kind == "file" else id_, text)
    options = {"files": place.kind == "file", "encrypt_state": encrypt_state, "scope": "ann"}
    before = contents(place.folder)
    assert len({finding.file for finding in scan(place.folder).findings if finding.kind != "wide-mode"}) == 2

    if WINE:  # which copies a wide folder's entries into any list that is set inside it
        tighten(place.folder)
    planned = migrate(vault, place.folder, **options)
    assert (contents(place.folder), records(vault_path)) == (before, {})
    report = migrate(vault, place.folder, dry_run=False, **options)

    assert (report.failed, planned.failed) == ([], [])
    assert report.migrated == planned.migrated
    assert len(report.migrated) == (3 if encrypt_state else 2)
    assert_no_cleartext(place.folder.parent, token)
    assert scan(place.folder, vault=vault).ok
    assert all(map(is_private, (place.folder, *place.folder.rglob("*"))))
    assert migrate(vault, place.folder, dry_run=False, **options).migrated == []
    store = place.wrap(vault, encrypt_state=encrypt_state, scope="ann")
    for id_, text in texts.items():
        assert await place.get(store, id_.replace(":", "") if place.kind == "file" else id_) == text
    await place.put(store, "one", github_token())
    assert len(records(vault_path)) == 1  # the wrapper saves under the key that `migrate` made


@pytest.mark.parametrize("encrypt_state", [False, True])
async def test_scan_verify_and_gc(place, vault, vault_path, encrypt_state):
    store, token = place.wrap(vault, encrypt_state=encrypt_state), github_token()
    await place.put(store, "Kept", token)
    kept, files = records(vault_path), contents(place.folder)
    await place.put(store, "gone", github_token())
    for path in contents(place.folder).keys() - files.keys():
        path.unlink()

    assert scan(place.folder, vault=vault).ok
    gc(vault, place.folder, grace=timedelta(0), dry_run=False)

    assert verify(vault, place.folder).ok
    assert records(vault_path) == kept
    assert await place.get(store, "Kept") == token
    sql(vault_path, "DELETE FROM vault_records")
    assert not verify(vault, place.folder).ok


async def test_a_history_that_is_partly_protected(request, vault, vault_path):
    async with JsonHistory(request).connected() as place:
        old, new = github_token(), github_token()
        await place.bare.save_messages("chat", [Message("user", [old], message_id="m1"), Message("assistant", ["ok"])])
        await place.put(lenient := place.wrap(vault, allow_unencrypted=True), "chat", new)
        before = [message.to_dict() for message in await lenient.get_messages("chat")]

        assert migrate(vault, place.folder, dry_run=False).ok
        gc(vault, place.folder, grace=timedelta(0), dry_run=False)

        assert [message.to_dict() for message in await place.wrap(vault).get_messages("chat")] == before
        assert len(records(vault_path)) == 1
        assert_no_cleartext(place.folder, old, new)


async def test_an_applications_whole_folder(tmp_path, vault):
    """Memories are told by their index. Other text is named, and left as it is."""
    app, token = tmp_path / "app", github_token()
    memory, todos = FileSystemAgentFileStore(app / "memory"), TodoFileStore(app / "todos", owner_state_key="user")
    await memory.write("chat/memories.md", "# Memory Index\n\n- **login**\n")
    await memory.write("chat/login", token)
    session = AgentSession(session_id="chat")
    session.state["user"] = "ann"
    await todos.save_state(session, [TodoItem(4, "Sign in", token)], next_id=9, source_id="my.todo")
    (app / ".env").write_text(f"GITHUB_TOKEN={token}\n")

    report = migrate(vault, app, dry_run=False)

    [problem] = report.failed
    assert "--files" in problem.detail
    assert files_holding(app, token) == [app / ".env"]
    assert await VaultedFileStore(memory, vault).read("chat/login") == token
    loaded = await VaultedTodoStore(todos, vault).load_state(session, source_id="my.todo")
    assert loaded == ([TodoItem(4, "Sign in", token)], 9)


async def test_a_file_store_that_has_the_vault_and_its_key_in_it(tmp_path, vault, vault_path):
    (tmp_path / "note").write_text("hello")
    (tmp_path / "image.png").write_bytes(b"\x89PNG\0\xff")
    key = (tmp_path / "root.key").read_bytes()

    report = migrate(vault, tmp_path, files=True, encrypt_state=True, dry_run=False)

    assert report.migrated == [str(tmp_path / "note")]
    assert (tmp_path / "root.key").read_bytes() == key


async def test_files_does_not_take_a_history_for_text(request, vault):
    async with JsonHistory(request).connected() as place:
        await place.put(store := place.wrap(vault), "chat", token := github_token())

        report = migrate(vault, place.folder, files=True, encrypt_state=True, dry_run=False)

        assert (report.migrated, report.unchanged) == ([], 1)
        assert await place.get(store, "chat") == token


async def test_a_history_whose_name_is_a_hash_is_named(request, vault):
    async with JsonHistory(request).connected() as place:
        await place.put(place.bare, "Long" * 100, github_token())
        [problem] = migrate(vault, place.folder, dry_run=False).failed
        assert "only a hash of its id" in problem.detail
