import asyncio
import json
import os
import shutil

import pytest
from agent_framework import FileHistoryProvider, FileSystemAgentFileStore, Message

from checkpoint_vault import SetupError, Vault, VaultedFileStore, VaultedHistoryProvider, VaultError, maintenance
from tests.stores.places import github_token
from tests.support.data import checkpoint, flipped, marker_of, records, set_record
from tests.support.platforms import needs_symlinks


def erase(site, scope="a", dry_run=False):
    return maintenance.erase(site.vault, scope, [site.folder], key=site.key, dry_run=dry_run)


def test_one_scope_goes_with_its_foundry_scopes_and_its_files(site, encrypt_state):
    scopes = {"a1": "a", "a2": "a/foundry/local", "ab": "ab", "below": "a/b", "other": "b/foundry/a"}
    for name, scope in scopes.items():
        site.save(name, scope=scope, encrypt_state=encrypt_state)
    site.store(checkpoint("plain", {"no": "secret"}), scope="a")
    (site.folder / "archive").mkdir()
    shutil.copy(site.file("a1"), site.folder / "archive" / "a1.bak")
    os.truncate(site.file("a2"), site.file("a2").read_bytes().index(b'"record"') + 50)
    ciphertexts = [record[-32:] for record in records(site.vault).values() if b"a1.json" in record]
    before = site.snapshot()
    planned = erase(site, dry_run=True)
    assert (planned.ok, planned.removable, len(planned.documents), site.snapshot()) == (False, 2, 3, before)
    done = erase(site)
    assert (done.ok, done.listed, done.documents) == (True, planned.listed, planned.documents)
    assert site.owners() == sorted(["ab", "below", "other", *site.ids])
    assert site.names() == sorted(["archive", "plain", *site.owners()])
    assert not list((site.folder / "archive").iterdir())
    assert [text in (site.root / "vault.db").read_bytes() for text in ciphertexts] == [False]
    assert ("never had a record" in done.notes[0], "root key is destroyed" in done.notes[1]) == (True, True)


def test_a_file_that_only_mentions_a_record_or_is_shared_stays(site):
    site.save("a1", scope="a")
    marker = marker_of(site.file("a1"))
    site.store(checkpoint("quoting", {"pasted": {"__checkpoint_vault__": marker}}), scope="b")
    (site.folder / "audit.log").write_text(f"load {marker['record']}")
    (site.folder / "export.json").write_text(json.dumps([json.loads(site.file(n).read_text()) for n in ("a1", "c0")]))
    report = erase(site)
    assert site.names() == ["audit", *site.ids, "export", "quoting"]
    assert (report.ok, [problem.kind for problem in report.findings]) == (False, ["shared-file"])


def test_a_log_that_quotes_a_marker_stays_and_half_a_save_goes(empty):
    empty.save("a1", scope="a")
    text = empty.file("a1").read_text()
    (empty.folder / "app.log").write_text(f"the lines of all tenants\nsaved {text}")
    (empty.folder / "events.jsonl").write_text(f'{{"other": 1}}\n{json.dumps({"saved": json.loads(text)})}\n')
    (empty.folder / "killed.tmp").write_text(text[:-3])
    assert ([problem.kind for problem in erase(empty).findings], empty.names()) == (
        ["shared-file"] * 2,
        ["app", "events"],
    )


def test_files_that_outlived_their_records_are_named(site):
    site.save("a1", scope="a")
    maintenance.erase(site.vault, "a", key=site.key, dry_run=False)
    assert [(problem.kind, problem.subject) for problem in erase(site).findings] == [
        ("missing-record", str(site.file("a1")))
    ]


@needs_symlinks
def test_what_cannot_be_told_is_kept_and_named(site):
    site.save("a1", scope="a")
    site.save("linked", scope="a", folder=site.root / "outside")
    (site.folder / "link").symlink_to(site.root / "outside")
    record_id = marker_of(site.file("a1"))["record"]
    set_record(site.vault, record_id, flipped(records(site.vault)[record_id], -1))
    site.file("c0").write_text("{")
    report = erase(site)
    assert [problem.kind for problem in report.findings] == ["damaged-record", "damaged-file", "linked-file"]
    assert (report.documents, report.removable, [info.record for info in report.damaged]) == ([], 1, [record_id])


@pytest.mark.parametrize("scope", ["", " ", None])
def test_an_empty_scope_is_refused(site, scope):
    with pytest.raises(SetupError, match="scope is empty"):
        erase(site, scope)
    site.assert_loads()


@pytest.mark.parametrize("second_run", ["with the folder", "with no folder"])
def test_a_forgotten_folder_is_named_and_a_later_run_finishes(site, encrypt_state, second_run):
    token, chats = github_token(), site.root / "chats"
    site.save("a1", scope="a")
    with Vault(site.vault, key=site.key) as vault:
        history = VaultedHistoryProvider(FileHistoryProvider(chats), vault, scope="a", encrypt_state=encrypt_state)
        asyncio.run(history.save_messages("chat-1", [Message("user", ["hello"]), Message("user", [token])]))

        first = erase(site)

        [missed] = first.findings
        assert (first.ok, missed.kind, first.tombstones) == (False, "not-reached", 2 if encrypt_state else 1)
        assert "history" in missed.subject
        assert "chat-1" in missed.detail
        assert maintenance.find(vault, token).ok
        with pytest.raises(VaultError, match="erased"):
            asyncio.run(history.get_messages("chat-1"))

    folders = [chats] if second_run == "with the folder" else []
    assert maintenance.erase(site.vault, "a", folders, key=site.key, dry_run=False).ok
    assert (site.owners(), (chats / "chat-1.jsonl").exists()) == (site.ids, not folders)


@pytest.mark.parametrize("given", ["another folder", "a copy"])
def test_a_dry_run_does_not_say_that_secrets_are_destroyed(site, given):
    site.save("a1", scope="a")
    folder = shutil.copytree(site.folder, site.root / "copied")
    if given == "another folder":
        (folder / "a1.json").unlink()
    [missed] = maintenance.erase(site.vault, "a", [folder], key=site.key).findings
    assert (missed.kind, "would be destroyed" in missed.detail) == ("not-reached", True)


@pytest.mark.parametrize("original_is", ["still there", "replaced"])
def test_erasing_in_a_copied_folder_says_that_the_original_was_not_reached(site, encrypt_state, original_is):
    site.save("a1", scope="a", encrypt_state=encrypt_state)
    copied = shutil.copytree(site.folder, site.root / "copied")

    first = maintenance.erase(site.vault, "a", [copied], key=site.key, dry_run=False)

    [missed] = first.findings
    assert (first.documents, missed.kind, site.file("a1").exists()) == ([str(copied / "a1.json")], "not-reached", True)
    assert "is a copy of this one" in missed.detail
    assert "The secrets of 'a1' are destroyed" in missed.detail
    if original_is == "replaced":
        shutil.rmtree(site.folder)
        shutil.move(copied, site.folder)
        assert maintenance.adopt(site.vault, site.folder, key=site.key, dry_run=False).ok
    assert erase(site).ok
    assert (site.owners(), site.file("a1").exists()) == (site.ids, False)


async def test_a_tenants_plain_memory_files_are_named(vault, tmp_path):
    files = VaultedFileStore(FileSystemAgentFileStore(tmp_path / "memory"), vault, scope="a")
    await files.write("login.md", github_token())
    await files.write("likes.md", "tea")
    report = await maintenance.erase_storage(files, dry_run=False)
    assert [(each.kind, os.path.basename(each.subject)) for each in report.findings] == [("no-record", "likes.md")]
