"""`erase`."""

import asyncio
import json
import os
import shutil

import pytest
from agent_framework import FileCheckpointStorage, FileHistoryProvider, FileSystemAgentFileStore, Message, SecretString

from checkpoint_vault import (
    RecordMissingError,
    SetupError,
    Vault,
    VaultedCheckpointStorage,
    VaultedFileStore,
    VaultedHistoryProvider,
    maintenance,
)
from tests.maintenance.helpers import check_loads, holding, kinds_of
from tests.stores.places import github_token, labels
from tests.support.data import MARKER, checkpoint, flipped, marker_of, records, set_record
from tests.support.platforms import needs_symlinks
from tests.support.sql_stores import SqlCheckpoints


def erase(site, scope="a", folders=None, **options):
    folders = [site.folder] if folders is None else folders
    return maintenance.erase(site.vault, scope, folders, key=site.key, **{"dry_run": False} | options)


def scopes(site):
    return sorted({label.place.scope for label in labels(site.vault)})


def test_one_scope_goes_with_its_files_and_the_counts_are_right(site, encrypt_state):
    for name, scope in {"a1": "a", "a2": "a", "ab": "ab", "below": "a/b"}.items():
        site.save(name, scope=scope, encrypt_state=encrypt_state)
    ours = {site.key_of("a1"), site.secrets_of("a1"), site.secrets_of("a2")}
    ciphertexts = [records(site.vault)[record_id][-32:] for record_id in ours]
    (site.folder / "archive").mkdir()
    shutil.copy(site.file("a1"), site.folder / "archive" / "a1.bak")
    os.truncate(site.file("a2"), site.file("a2").read_bytes().index(b'"payload"') + 20)
    before = site.snapshot()
    planned = erase(site, dry_run=True)
    assert (planned.ok, planned.removable, len(planned.documents), site.snapshot()) == (False, 3, 3, before)

    done = erase(site)

    assert (done.ok, done.listed, done.documents, done.tombstones) == (True, planned.listed, planned.documents, 0)
    assert ({info.record for info in done.listed}, scopes(site)) == (ours, ["", "a/b", "ab"])
    assert site.names() == sorted(["archive", "ab", "below", *site.ids])
    assert not list((site.folder / "archive").iterdir())
    assert not [text for text in ciphertexts if text in (site.root / "vault.db").read_bytes()]
    assert "root key is destroyed" in done.notes[-1]
    again = erase(site)
    assert (again.ok, again.has_changes, "misspelled" in again.notes[0]) == (True, False, True)


@pytest.mark.parametrize(
    ("options", "left"),
    [
        ({"scope": ["acme/ann", "globex"]}, ["acme", "acme/bob", "acme2/cy"]),
        ({"scope": None, "scope_prefix": "acme/"}, ["acme", "acme2/cy", "globex"]),
        ({"scope": "acme", "scope_prefix": ["acme/", "glo"]}, ["acme2/cy"]),
    ],
)
def test_several_scopes_and_prefixes(empty, options, left):
    for scope in ("acme", "acme/ann", "acme/bob", "acme2/cy", "globex"):
        empty.save(scope.replace("/", "-"), scope=scope)
    assert erase(empty, **options).ok
    assert (scopes(empty), empty.names()) == (left, [scope.replace("/", "-") for scope in left])


@pytest.mark.parametrize(
    ("options", "why"),
    [
        *(({"scope": scope}, "scope is empty") for scope in ("", " ", None, [], ["a", ""])),
        ({"scope_prefix": ""}, "prefix is empty"),
        ({"folders": []}, "--vault-only"),
        ({"vault_only": True}, "--vault-only"),
    ],
)
def test_what_is_refused(site, options, why):
    site.save("a1", scope="a")
    before = site.snapshot()
    with pytest.raises(SetupError, match=why):
        erase(site, **options)
    assert site.snapshot() == before


def test_a_file_that_only_quotes_the_scope_or_is_shared_stays(site):
    site.save("a1", scope="a")
    text, marker = site.file("a1").read_text(), marker_of(site.file("a1"))
    site.store(
        checkpoint("quoting", {"pasted": {MARKER: marker}, "k": SecretString("k")}), scope="b", encrypt_state=False
    )
    (site.folder / "audit.log").write_text(f"load {marker['records']}")
    (site.folder / "app.log").write_text(f"the lines of all tenants\nsaved {text}")
    (site.folder / "events.jsonl").write_text(f'{{"other": 1}}\n{json.dumps({"saved": json.loads(text)})}\n')
    (site.folder / "export.json").write_text(f"[{text}, {site.file('c0').read_text()}]")
    (site.folder / "torn-export.json").write_text(f"[{text}, {site.file('c0').read_text()}")
    (site.folder / "killed.tmp").write_text(text[:-3])
    report = erase(site)
    assert site.names() == ["app", "audit", *site.ids, "events", "export", "quoting", "torn-export"]
    assert kinds_of(report) == ["shared-file"] * 4


@needs_symlinks
def test_what_cannot_be_told_is_kept_and_named(site):
    site.save("a1", scope="a")
    (site.root / "outside").mkdir()
    site.file("a1").rename(site.root / "outside" / "a1.json")
    (site.folder / "link").symlink_to(site.root / "outside")
    site.file("c0").write_text("{")
    report = erase(site)
    assert (kinds_of(report), report.documents, report.tombstones) == (["damaged-file", "linked-file"], [], 2)


@pytest.mark.parametrize("at", [0, -1], ids=["its start", "its end"])
def test_a_damaged_record_that_may_be_the_scopes_is_named(site, at):
    site.save("a1", scope="a")
    record_id = site.secrets_of("a1")
    set_record(site.vault, record_id, flipped(records(site.vault)[record_id], at))
    report = erase(site)
    assert (report.ok, [info.record for info in report.damaged], site.names()) == (False, [record_id], site.ids)


@pytest.mark.parametrize("second_run", ["with the folder", "vault only"])
def test_a_forgotten_folder_is_named_and_a_later_run_finishes(site, encrypt_state, second_run):
    token, chats = github_token(), site.root / "chats"
    site.save("a1", scope="a")
    with Vault(site.vault, key=site.key) as vault:
        history = VaultedHistoryProvider(FileHistoryProvider(chats), vault, scope="a", encrypt_state=encrypt_state)
        asyncio.run(history.save_messages("chat-1", [Message("user", ["hello"]), Message("user", [token])]))

        first = erase(site)

        [missed] = first.findings
        assert (missed.kind, first.tombstones, str(chats) in missed.subject) == ("not-reached", 1, True)
        with pytest.raises(RecordMissingError, match="erased"):
            asyncio.run(history.get_messages("chat-1"))

    has_folder = second_run == "with the folder"
    assert erase(site, folders=[chats] * has_folder, vault_only=not has_folder).ok
    assert (scopes(site), (chats / "chat-1.jsonl").exists()) == ([""], not has_folder)


def test_erasing_in_a_copied_folder_says_that_the_original_was_not_reached(site):
    site.save("a1", scope="a")
    copied = shutil.copytree(site.folder, site.root / "copied")
    first = erase(site, folders=[copied])
    assert (first.documents, kinds_of(first)) == ([str(copied / "a1.json")], ["not-reached"])
    assert erase(site).ok
    assert (scopes(site), site.names()) == ([""], site.ids)


@pytest.mark.parametrize("chosen", [{"scope": "a/ann"}, {"scope": None, "scope_prefix": "a/"}])
@pytest.mark.parametrize("given", ["folder", "app"])
def test_the_old_vault_of_a_tenant_that_has_moved(site, chosen, given):
    own = site.root / "own.db"
    site.save("a1", scope="a/ann")
    assert maintenance.copy(site.vault, own, key=site.key, scope="a/ann", new_key=site.new_key).ok
    assert erase(site, "a/ann", [], vault_only=True).ok

    def app(vault, scope):
        return VaultedCheckpointStorage(FileCheckpointStorage(site.folder), vault, scope=scope)

    report = erase(site, **chosen, **{"app": app, "folders": []} if given == "app" else {})

    assert (report.ok, report.documents, len(report.findings)) == (False, [], 1)
    site.assert_loads("a1", vault=own, key=site.new_key, scope="a/ann")


def test_what_a_worker_saves_before_it_notices_goes_too(site, wait_for_workers):
    with site.storage(scope="a") as worker:
        asyncio.run(worker.save(holding("a1")))
        wait_for_workers.append(lambda: asyncio.run(worker.save(holding("a1"))))
        assert erase(site).ok
    assert (scopes(site), site.names()) == ([""], site.ids)


def test_a_scope_that_is_still_served_is_a_finding(site, wait_for_workers):
    site.save("a1", scope="a")
    wait_for_workers.append(lambda: site.save("a2", scope="a"))
    assert kinds_of(erase(site)) == ["in-use"]
    assert erase(site).ok
    assert (scopes(site), site.names()) == ([""], site.ids)


@pytest.mark.parametrize("has_ids", [False, True])
async def test_readable_documents_without_a_marker_go_by_ids_and_are_otherwise_named(vault, tmp_path, has_ids):
    ids = {"ids": lambda scope: ["login.md", "likes.md"]} if has_ids else {}
    files = VaultedFileStore(FileSystemAgentFileStore(tmp_path / "m"), vault, scope="a", encrypt_state=False, **ids)
    await files.write("login.md", github_token())
    await files.write("likes.md", "tea")
    report = await maintenance.erase_storage(files, dry_run=False)
    left = [path.name for path in (tmp_path / "m").glob("*.md")]
    assert (kinds_of(report), left) == (([], []) if has_ids else (["no-owner"], ["likes.md"]))
    assert all("likes.md" in problem.detail for problem in report.findings)


@pytest.mark.parametrize("name", [None, "first"])
async def test_erasing_one_store_leaves_the_scopes_other_stores(vault, tmp_path, name):
    def wrap(file, **options):
        table = SqlCheckpoints(tmp_path / file)
        return VaultedCheckpointStorage(table, vault, scope="a", ids=lambda _: [file] * table.exists(file), **options)

    first, second = wrap("first", **{"name": name} if name else {}), wrap("second")
    await first.save(holding("first"))
    await second.save(holding("second"))
    report = await maintenance.erase_storage(first, dry_run=False)
    assert (report.ok, report.documents, report.removable) == (True, ["first"], 2 if name else 0)
    assert any("`erase` destroys them" in note for note in report.notes) == (not name)
    await check_loads(second, "second")


async def test_erasing_one_store_leaves_another_kind_in_the_same_folder(vault, bare, folder):
    checkpoints = VaultedCheckpointStorage(bare, vault, scope="a")
    history = VaultedHistoryProvider(FileHistoryProvider(folder), vault, scope="a")
    await checkpoints.save(holding("c"))
    await history.save_messages("chat", [Message("user", ["hello"])])
    assert (await maintenance.erase_storage(history, dry_run=False)).documents == [str(folder / "chat.jsonl")]
    await check_loads(checkpoints, "c")
