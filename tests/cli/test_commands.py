import asyncio
import json
import re
import sys
from datetime import UTC, datetime, timedelta

import pytest
from agent_framework import FileCheckpointStorage, InMemoryCheckpointStorage

from checkpoint_vault import Vault, VaultedCheckpointStorage
from checkpoint_vault.keys.text import generate_key_text, parse_key
from tests.maintenance.helpers import holding
from tests.support.data import TOKEN, assert_no_cleartext, checkpoint, flipped, mode, records, set_record
from tests.support.platforms import needs_posix, widen

WITH_A_KEY = [
    ["rotate"],
    ["rotate", "--new-key", "file:new.key"],
    ["key", "add", "file:new.key"],
    ["key", "remove", "file:root.key"],
    ["verify"],
    ["gc", "checkpoints", "--yes"],
    ["expire", "--older-than", "0", "--yes"],
    ["copy", "--to", "copy.db"],
    ["scan", "checkpoints"],
    ["migrate", "checkpoints", "--yes"],
    ["list"],
    ["show", "checkpoints/c0.json"],
    ["find", "--value", "env:HOME"],
    ["replace", "--value", "env:HOME", "--new-value", "env:PATH", "--yes"],
    ["erase", "checkpoints", "--scope", "a", "--yes"],
    ["prune", "checkpoints", "--older-than", "0", "--yes"],
]
WITHOUT = [["status"], ["key", "list"], ["backup", "backups/one.db"]]


@pytest.mark.parametrize("command", WITH_A_KEY + WITHOUT, ids=" ".join)
def test_a_mistyped_vault_is_an_error_and_nothing_is_created(cli, site, command):
    before = site.snapshot()
    error = cli(*command, "--vault", "typo/vault.db", "--key", "file:absent.key", "--json", code=2).json["error"]
    assert (error["type"], "no vault" in error["message"]) == ("SetupError", True)
    assert site.snapshot() == before


@pytest.mark.parametrize("command", [["init"], *WITH_A_KEY], ids=" ".join)
def test_a_wrong_or_absent_key_writes_nothing(cli, site, monkeypatch, command):
    monkeypatch.setenv("OTHER", generate_key_text())
    before = site.snapshot()
    for key in ("env:OTHER", "file:absent.key"):
        result = cli(*command, "--vault", site.vault, "--key", key, code=2)
        assert (result.out, f"wants the root key {site.key}" in result.err) == ("", True)
    assert site.snapshot() == before


@pytest.mark.parametrize("command", WITHOUT, ids=" ".join)
@pytest.mark.parametrize("key", [[], ["--key", "file:absent.key"]])
def test_commands_that_need_no_key(cli, site, command, key):
    assert cli(*command, "--vault", site.vault, *key, "--json").json["ok"] is True


def test_a_file_that_is_no_vault_is_left_alone(cli, site):
    before = site.snapshot()
    for command in ("init", "status", "rotate"):
        for path in (site.file("c0"), site.folder):
            cli(command, "--vault", path, "--key", site.key, code=2)
    assert site.snapshot() == before


def test_init_with_a_generated_key_from_the_environment(cli, monkeypatch, tmp_path):
    key = cli("keygen").out
    assert parse_key(key) != parse_key(cli("keygen", "--json").json["key"])
    monkeypatch.setenv("CHECKPOINT_VAULT_KEY", key)
    monkeypatch.setenv("CHECKPOINT_VAULT_URL", '"data/vault.db"\r\n')
    assert "Created" in cli("init").out
    assert cli("init", "--json").json["created"] is False
    assert key.strip() not in cli("rotate").out + cli("status").out
    assert (mode(tmp_path / "data"), mode(tmp_path / "data/vault.db")) == (0o700, 0o600)


def test_with_no_key_at_all_the_choices_are_listed(cli, site):
    assert "CHECKPOINT_VAULT_KEY" in cli("verify", "--vault", site.vault, code=2).err
    assert "CHECKPOINT_VAULT_URL" in cli("verify", code=2).err


def test_status_shows_keys_ages_and_counts(cli, site):
    report = cli("status", *site.options, "--json").json
    assert (report["format"], report["records"], report["root_keys"][0]["name"]) == (1, 4, site.key)
    [data_key] = report["data_keys"]
    assert (data_key["number"], data_key["records"], data_key["primary"]) == (1, 4, True)
    assert " old  4 records  (primary)" in cli("status", *site.options).out


def test_rotate_names_a_damaged_record_and_exits_with_1(cli, site):
    record_id, record = next(iter(records(site.vault).items()))
    set_record(site.vault, record_id, flipped(record, -1))
    assert "Would re-encrypt 3 records" in cli("rotate", *site.options, "--dry-run", code=1).out
    assert site.data_keys() == {1: 4}
    out = cli("rotate", *site.options, code=1).out
    assert (record_id in out, "Kept data key 1" in out) == (True, True)
    assert f"damaged-record: {record_id}" in cli("verify", *site.options, code=1).out
    assert "Destroyed data key 1" in cli("rotate", *site.options, "--drop-damaged").out


def test_keys_and_new_keys_repeat(cli, site):
    cli("key", "add", "--new-key", "file:recovery.key", *site.options)
    assert "recovery.key" in cli("rotate", *site.options, code=2).err
    cli("rotate", *site.options, "--key", "file:recovery.key")
    both = ["--new-key", site.new_key, "--new-key", "file:recovery.key"]
    assert "key add" in cli("rotate", *site.options, *both, code=2).err
    assert not (site.root / "new.key").exists()
    (site.root / "new.key").write_text(cli("keygen").out)
    cli("rotate", *site.options, *both)
    new, recovery = cli("key", "list", *site.options, "--json").json["root_keys"]
    assert (new["name"], recovery["name"]) == (site.new_key, "file:recovery.key")
    assert "Removed" in cli("key", "remove", recovery["id"], *site.options, "--key", site.new_key).out
    for keys in ([], ["file:a.key", "--new-key", "file:b.key"]):
        assert "one key" in cli("key", "add", *keys, *site.options, code=2).err


def test_gc_only_reports_without_yes(cli, site):
    site.file("c0").unlink()
    before = site.snapshot()
    assert "Would mark 1 record" in cli("gc", site.folder, *site.options, code=1).out
    assert "--yes" in cli("gc", site.folder, *site.options, "--grace", "0s", code=1).out
    assert site.snapshot() == before
    assert "Marked 1 record" in cli("gc", site.folder, *site.options, "--yes").out
    assert "and 0 of 4 records" in cli("gc", site.folder, *site.options, "--yes").out
    assert "and 1 of 4 records" in cli("gc", site.folder, *site.options, "--grace", "0s", "--yes").out
    site.assert_loads("c1", "c2")


def test_expire_only_reports_without_yes_and_takes_no_folders_records(cli, site):
    before = records(site.vault)
    with Vault(site.vault, key=site.key) as vault:
        asyncio.run(VaultedCheckpointStorage(InMemoryCheckpointStorage(), vault, name="cache").save(holding("gone")))
    assert "name:cache" in cli("expire", *site.options, "--older-than", "0s", "--yes", code=1).out
    assert "--yes" in cli("expire", *site.options, "--older-than", "0s", "--store", "cache", code=1).out
    assert len(records(site.vault)) == len(before) + 2
    cli("expire", *site.options, "--older-than", "0s", "--store", "cache", "--yes")
    assert records(site.vault) == before


@pytest.mark.parametrize(
    "age", ["30", "1M", "1Y", "1.5h", "1h30", "-1d", "d", "", "30 days", "9" * 30 + "d", "\u0663d"]
)
def test_an_ambiguous_duration_is_refused(cli, site, age):
    assert "3d12h" in cli("expire", *site.options, f"--older-than={age}", "--yes", code=2).err
    assert len(records(site.vault)) == 4


@pytest.mark.parametrize("age", ["6m", "1d6m"])
def test_a_bare_m_is_refused_and_both_meanings_are_named(cli, site, age):
    before = site.snapshot()
    error = cli("prune", site.folder, *site.options, "--older-than", age, "--yes", code=2).err
    assert (re.search(r"min\b", error) and re.search(r"mo\b", error)) is not None
    assert site.snapshot() == before


def test_adopt_says_what_to_do_instead(cli, site):
    assert "--store" in cli("adopt", site.folder, *site.options, "--yes", code=2).err


@pytest.mark.parametrize("command", [["expire"], ["prune", "checkpoints"], ["list"]])
@pytest.mark.parametrize(
    ("age", "words", "hours"),
    [("6min", "6 minutes", 0.1), ("6mo", "180 days", 4320), ("1y", "365 days", 8760), ("3d12h", "3 days 12 hours", 84)],
)
def test_an_age_is_said_back_with_its_cut_off(cli, site, command, age, words, hours):
    result = cli(*command, *site.options, f"--older-than={age}", code=int(command == ["expire"]))
    [cut_off] = re.findall(rf"Older than {words} means before (\S+)\.", result.out + result.err)
    assert abs(datetime.now(UTC) - timedelta(hours=hours) - datetime.fromisoformat(cut_off)) < timedelta(minutes=3)


@needs_posix("control characters in file names")
def test_stored_text_cannot_steer_the_terminal(cli, site):
    hostile = "flow\x1b[2J\nError: forged\x9b\u202e"
    with site.storage() as storage:
        asyncio.run(storage.save(checkpoint("odd", holding("odd").state, workflow=hostile)))
    (site.folder / "bad\x1b]0;x\x07\n\udcff.json").write_text("{")
    cli("key", "add", "file:odd\x1b.k", *site.options)
    for command in (["list", site.folder], ["verify", site.folder], ["scan", site.folder]):
        assert "\\x1b" in cli(*command, *site.options, code=1).out
        assert cli(*command, *site.options, "--json", code=1).json["ok"] is False
    assert "\\x1b" in cli("verify", "gone\x1b", *site.options, code=2).err


def test_a_warning_goes_to_standard_error_and_leaves_the_json_whole(cli, site):
    widen(site.root / "root.key")
    result = cli("verify", *site.options, "--json")
    assert result.json["ok"]
    assert result.err.startswith("Warning: The key file")


def test_scan_also_looks_for_the_values_of_the_vault_in_the_environment(cli, site, monkeypatch):
    document = json.loads(site.file("c0").read_text())
    document["state"]["note"] = f"{TOKEN}-c1"
    site.file("c0").write_text(json.dumps(document))
    assert "Scanned 3 files: 0 findings" in cli("scan", site.folder).out
    monkeypatch.setenv("CHECKPOINT_VAULT_URL", site.vault)
    monkeypatch.setenv("CHECKPOINT_VAULT_KEY", site.key)
    [finding] = cli("scan", site.folder, "--json", code=1).json["findings"]
    assert finding["path"] in cli("scan", site.file("c0"), site.file("c1"), *site.options, code=1).out
    cli("scan", "typo", code=2)


@pytest.mark.parametrize("encrypt", [False, True])
def test_migrate_passes_its_options_on(cli, site, monkeypatch, encrypt):
    old = FileCheckpointStorage(site.root / "old")
    asyncio.run(old.save(checkpoint(state={"api_key": TOKEN})))
    (site.root / "migrated_app.py").write_text("")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    command = ["migrate", "old", *site.options, "--scope", "acme", *["--no-encrypt-state"] * (not encrypt)]
    before = site.snapshot()
    assert "Would migrate 1 document" in cli(*command, code=1).out
    assert "no_such_module" in cli(*command, "--import", "no_such_module", "--yes", code=2).err
    assert site.snapshot() == before
    assert "Migrated 1 document" in cli(*command, "--import", "migrated_app", "--yes").out
    assert sys.modules.pop("migrated_app")
    assert_no_cleartext(site.root)
    with Vault(site.vault, key=site.key) as vault:
        storage = VaultedCheckpointStorage(old, vault, scope="acme", encrypt_state=encrypt)
        assert asyncio.run(storage.load("c1")).state == {"api_key": TOKEN}


def test_migrate_counts_every_document_and_names_the_first(cli, site, monkeypatch):
    monkeypatch.setattr("checkpoint_vault.maintenance.migration.report._LISTED", 2)
    old = FileCheckpointStorage(site.root / "old")
    for number in range(5):
        asyncio.run(old.save(checkpoint(f"good{number}", {})))
        widen(old.storage_path / f"good{number}.json")
    for number in range(3):
        (old.storage_path / f"bad{number}.json").write_text('{"checkpoint_id":')
    widen(old.storage_path)

    planned = cli("migrate", "old", *site.options, "--json", code=1).json
    counts = [(planned[f"{name}_count"], len(planned[name])) for name in ("migrated", "tightened", "failed")]
    assert counts == [(5, 2), (6, 2), (3, 2)]
    assert re.findall(r"and (\d) more", cli("migrate", "old", *site.options, code=1).out) == ["3", "4", "1"]
    assert "Migrated 5 documents; 0 unchanged, 3 failed." in cli("migrate", "old", *site.options, "--yes", code=1).out


def test_a_check_that_looked_at_nothing_says_so(cli, vault, vault_path, key, tmp_path):
    (empty := tmp_path / "empty").mkdir(0o700)
    assert "Check the path" in cli("verify", empty, "--vault", vault_path, "--key", key).out
    assert "Check the path" in cli("scan", empty, code=1).out
    assert "--key needs --vault" in cli("scan", empty, "--key", key, code=2).err
