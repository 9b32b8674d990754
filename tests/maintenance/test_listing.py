"""How the commands find a store's documents, and `list` and `show --app`."""

import asyncio
import re
import secrets
from collections import Counter

import pytest
from agent_framework import FileCheckpointStorage, FileHistoryProvider, FileSessionStore, Message

from checkpoint_vault import Protection, SetupError, VaultedCheckpointStorage, VaultedHistoryProvider, maintenance
from checkpoint_vault.maintenance.stored import folder
from tests.hosted.cosmos_storage import cosmos_storage
from tests.maintenance.helpers import MONTH, NOW, chain, check_loads, days_later, holding, kinds_of
from tests.stores import places
from tests.support.data import checkpoint, records

ODD_IDS = ["plain", "a*b?[c]\\", "with|pipes:and colons", "Ünï/çödé 話", "line\nbreak", "x" * 400, "é" * 400]


def say(vault, make, ids, **options):
    async def turns():
        history = VaultedHistoryProvider(make(), vault, **options)
        for id_ in ids:
            await history.save_messages(id_, [Message("user", [f"hello from {options['scope']}"])])
        await history.aclose()

    asyncio.run(turns())


def listed(vault, *folders, **options):
    report = maintenance.list_records(vault, folders, **options)
    assert report.ok
    return sorted(row.id for row in report.records)


@pytest.mark.parametrize("place_type", [places.Sessions, places.JsonHistory, places.MsgpackHistory, places.Todos])
async def test_a_folder_with_any_ids(place_type, request, vault):
    async with place_type(request).connected() as place:
        store, ids = place.wrap(vault, scope="acme"), [re.sub(r"[/\\]", "", id_)[:128] for id_ in ODD_IDS]
        for id_ in ids:
            await place.put(store, id_, "text")
        assert listed(vault, place.folder) == sorted(f"{id_}/todo" if place.kind == "todos" else id_ for id_ in ids)
        assert (await maintenance.verify_storage(store)).findings == []
        assert maintenance.erase(vault, "acme", place.folder, dry_run=False).ok
    assert [path.name for path in place.folder.rglob("*")] == [".checkpoint-vault-id"]


@pytest.mark.filterwarnings("ignore:key_format='legacy'")
@pytest.mark.parametrize("key_format", ["scoped", "legacy"])
def test_redis_with_any_ids_beside_other_keys(redis, vault, key_format):
    prefix = f"chat*[{secrets.token_hex(4)}]"

    def make(prefix=prefix):
        application = {"application_id": "app"} if key_format == "scoped" else {}
        provider_type = type(redis.provider("any"))
        return provider_type(redis_url=redis.url, key_prefix=prefix, key_format=key_format, **application)

    def app(vault, scope):
        return VaultedHistoryProvider(make(), vault, scope=scope, name="chats")

    say(vault, make, ODD_IDS, scope="acme", name="chats")
    say(vault, make, ["theirs"], scope="globex", name="chats")
    say(vault, lambda: make(f"chat-{prefix[6]}"), ["which the pattern would match"], scope="globex", name="other")
    with redis.sdk.Redis.from_url(redis.url) as client:
        client.set(make()._redis_key("not a list"), "text")
        before = client.dbsize()

        assert listed(vault, app=app) == sorted([*ODD_IDS, "theirs"])
        assert maintenance.verify(vault, app=app).findings == []
        found = maintenance.find(vault, "hello from acme", app=app, scope="acme")
        assert sorted(row.id for row in found.records) == sorted(ODD_IDS)
        shown = maintenance.show(vault, ODD_IDS[-1], app=app, scope="acme", kind="history", text=True)
        assert shown.document[0]["contents"][0]["text"] == "hello from acme"
        report = maintenance.erase(vault, "acme", app=app, dry_run=False)
        assert (report.ok, len(report.documents), before - client.dbsize()) == (True, len(ODD_IDS), len(ODD_IDS))
    assert listed(vault, app=app) == ["theirs"]


def test_verify_and_erase_on_the_wrong_redis_database(redis, vault, vault_path):
    name, database = secrets.token_hex(4), [0]

    def make():
        return type(redis.provider("any"))(redis_url=f"{redis.url}/{database[0]}", application_id=name)

    def app(vault, scope):
        return VaultedHistoryProvider(make(), vault, scope=scope, name="chats")

    say(vault, make, ["chat"], scope="acme", name="chats")
    database[0] = 1
    assert kinds_of(maintenance.verify(vault, app=app)) == ["empty-store"]
    report = maintenance.erase(vault, "acme", app=app, dry_run=False)
    assert (kinds_of(report), "wrong database" in report.findings[0].detail) == (["not-reached"], True)
    database[0] = 0
    report = maintenance.erase(vault, "acme", app=app, dry_run=False)
    assert (report.ok, report.documents, records(vault_path)) == (True, ["chat"], {})


def test_a_redis_that_many_scopes_share_is_read_once_although_each_has_a_client(redis, vault):
    name, scopes = secrets.token_hex(4), [f"acme/{number}" for number in range(12)]
    for scope in scopes:
        say(vault, lambda: redis.provider(name), [scope], scope=scope)

    def app(vault, scope):
        return VaultedHistoryProvider(redis.provider(name), vault, scope=scope)

    with redis.sdk.Redis.from_url(redis.url) as client:
        client.config_resetstat()
        assert maintenance.verify(vault, app=app).files == 12
        calls = {command: its["calls"] for command, its in client.info("commandstats").items()}
    assert (calls["cmdstat_scan"], calls["cmdstat_lrange"]) == (1, 12)


def test_a_folder_that_many_scopes_share_is_read_once(empty, monkeypatch):
    for number in range(12):
        empty.save(f"c{number}", scope=f"acme/{number}")
    reads, real = Counter(), folder.open_regular
    monkeypatch.setattr(folder, "open_regular", lambda path: reads.update([path]) or real(path))

    def app(vault, scope):
        return VaultedCheckpointStorage(FileCheckpointStorage(empty.folder), vault, scope=scope)

    assert maintenance.verify(empty.vault, key=empty.key, app=app).files == 12
    assert list(reads.values()) == [1] * 12


async def test_cosmos_checkpoints_of_every_workflow(cosmos, vault):
    async with cosmos_storage(cosmos.endpoint, cosmos.key, secrets.token_hex(6)) as bare:
        acme, globex = (VaultedCheckpointStorage(bare, vault, scope=it, name="cosmos") for it in ("acme", "globex"))
        for name in ("one", "two", "gone"):
            await acme.save(holding(name, workflow=f"flow-{name}"))
        await globex.save(holding("theirs"))
        await bare.delete("gone")
        assert (await maintenance.verify_storage([acme, globex])).forms == {"encrypted": 3}
        assert (await maintenance.gc_storage(acme, grace=NOW, dry_run=False)).removable == 1
        report = await maintenance.erase_storage(acme, dry_run=False)
        assert (report.ok, sorted(report.documents)) == (True, ["one", "two"])
        await check_loads(globex, "theirs")


def test_list_filters_documents_and_without_stores_records(empty, monkeypatch):
    empty.store(checkpoint("plain"), checkpoint("other", workflow="other"))
    empty.save("ann", scope="a/ann")
    empty.set_sessions("chat")
    with days_later(-40):
        empty.save("old", scope="b")

    def ids(**filters):
        return listed(empty.vault, empty.root, key=empty.key, **filters)

    assert ids() == ["ann", "chat", "old", "other", "plain"]
    assert ids(scope="b", scope_prefix="a/") == ids(scope=["a/ann", "b"]) == ["ann", "old"]
    assert (ids(scope="", kind="checkpoint"), ids(workflow="other")) == (["other", "plain"], ["other"])
    [row] = maintenance.list_records(empty.vault, empty.folder, key=empty.key, older_than=MONTH).records
    assert (row.record, row.kind, row.scope, row.workflow) == (empty.key_of("old"), "checkpoint", "b", "flow")
    assert (row.id, row.age, row.form) == ("old", "40d", "encrypted")
    rows = maintenance.list_records(empty.vault, key=empty.key, older_than=MONTH).records
    assert {row.form: row.record for row in rows} == {"key": empty.key_of("old"), "secrets": empty.secrets_of("old")}

    monkeypatch.setattr("checkpoint_vault.maintenance.inspect.rows._BATCH", 2)
    pages, shares = [], []
    report = maintenance.list_records(empty.vault, empty.root, key=empty.key, emit=pages.append, progress=shares.append)
    assert ([len(page) for page in pages], report.records, report.count, shares[-1]) == ([2, 2, 1], [], 5, 1.0)
    for options, why in (({"kind": "checkpoints"}, "checkpoint, session"), ({"paused": True}, "FOLDER")):
        with pytest.raises(SetupError, match=why):
            maintenance.list_records(empty.vault, key=empty.key, **options)


def test_list_paused_keeps_the_runs_that_still_wait(empty, encrypt_state):
    woken = [*chain("woken1", paused=True), *chain("woken2", previous="woken1")]
    empty.store(*chain("wait1", "wait2", paused=True), *woken, *chain("done"), encrypt_state=encrypt_state)
    assert listed(empty.vault, empty.folder, key=empty.key, paused=True) == ["wait2"]
    empty.file("done").write_text("{")
    assert kinds_of(maintenance.list_records(empty.vault, empty.folder, key=empty.key, paused=True)) == ["damaged-file"]


def test_show_finds_a_document_by_its_scope_kind_and_id(vault, tmp_path):
    def app(vault, scope):
        wrap = Protection(vault, scope=scope).wrap
        return [wrap(FileSessionStore(tmp_path / "sessions")), wrap(FileHistoryProvider(tmp_path / "history"))]

    sessions, history = app(vault, "acme")
    asyncio.run(sessions.set("chat", places.session(note="hello")))
    asyncio.run(history.save_messages("chat", [Message("user", ["hello"])]))

    def show(id_="chat", **options):
        return maintenance.show(vault, id_, **{"app": app, "scope": "acme", "kind": "session"} | options).document

    assert (show()["state"], show(text=True)["state"]) == ({"note": "<text of 5 characters>"}, {"note": "hello"})
    assert [message["role"] for message in show(kind="history")] == ["user"]
    for options in ({"id_": "typo"}, {"scope": "globex"}, {"kind": "todos"}):
        with pytest.raises(SetupError, match="has a document with that id"):
            show(**options)
    with pytest.raises(SetupError, match="--kind"):
        show(kind=None)


def test_an_app_that_fails_or_ignores_its_scope_is_refused(site):
    def failing(vault, scope):
        raise ValueError("hunter2")

    def ignoring(vault, scope):
        return VaultedCheckpointStorage(FileCheckpointStorage(site.folder), vault)

    for app, why in ((failing, "raised ValueError"), (ignoring, "scope=scope")):
        with pytest.raises(SetupError, match=why) as caught:
            maintenance.erase(site.vault, "acme", key=site.key, app=app, dry_run=False)
        assert "hunter2" not in str(caught.value)
    site.assert_loads()
