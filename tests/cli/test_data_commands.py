import io
import json
import os
import shlex

import pytest
from agent_framework import SecretString

from checkpoint_vault import VaultUnavailableError
from tests.maintenance.helpers import chain
from tests.support.data import TOKEN, checkpoint, mode, records

FIELDS = ["record", "kind", "scope", "workflow", "id", "saved", "age", "form"]


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr("checkpoint_vault.vault.checked_backend.PAGE_SIZE", 2)


@pytest.mark.parametrize(("stores", "count"), [(["checkpoints"], 4), ([], 6)])
def test_list_gives_the_same_fields_as_text_and_as_json(cli, site, stores, count):
    site.store(checkpoint("odd", workflow="two words"), scope='it\'s "\u9375"')
    report = cli("list", *stores, *site.options, "--json").json
    assert (report["ok"], report["count"], list(report["records"][0])) == (True, count, FIELDS)
    lines = cli("list", *stores, *site.options).out.splitlines()
    as_text = [dict(zip(FIELDS, shlex.split(line), strict=True)) | {"age": ""} for line in lines]
    assert as_text == [row | {"age": ""} for row in report["records"]]
    assert cli("list", *stores, *site.options, "--kind", "session", "--json").json["records"] == []
    assert cli("list", *stores, *site.options, "--older-than", "1d").out == "Nothing matches.\n"


def test_scopes_repeat_and_a_prefix_selects_many(cli, site):
    def listed(*options):
        return sorted(row["id"] for row in cli("list", site.folder, *options, *site.options, "--json").json["records"])

    for scope in ("acme/ann", "acme/bob", "acme2", "globex"):
        site.save(scope.replace("/", "-"), scope=scope)
    assert listed("--scope", "acme2", "--scope", "globex") == ["acme2", "globex"]
    assert listed("--scope-prefix", "acme/") == ["acme-ann", "acme-bob"]
    cli("erase", site.folder, "--scope", "acme2", "--scope", "globex", *site.options, "--yes")
    assert listed() == ["acme-ann", "acme-bob", *site.ids]
    cli("erase", site.folder, "--scope-prefix", "acme/", *site.options, "--yes")
    assert (listed(), len(records(site.vault))) == (site.ids, 4)


def test_list_paused_shows_the_runs_that_wait(cli, site):
    answered = chain("a1", "a2", paused=True)
    site.store(*chain("w1", "w2", paused=True), *answered, *chain("a3", previous="a2"))
    [row] = cli("list", site.folder, "--paused", *site.options, "--json").json["records"]
    assert (row["id"], row["form"], bool(row["age"])) == ("w2", "encrypted", True)


def test_a_listing_that_fails_half_way_is_still_one_json_object(cli, site, monkeypatch):
    def pages(backend, progress):
        yield next(backend.pages())
        raise VaultUnavailableError("Gone.")

    monkeypatch.setattr("checkpoint_vault.maintenance.inspect.list.pages", pages)
    monkeypatch.setattr("checkpoint_vault.maintenance.inspect.rows._BATCH", 2)
    report = cli("list", *site.options, "--json", code=2).json
    assert (report["ok"], len(report["records"]), report["error"]["message"]) == (False, 2, "Gone.")


@pytest.mark.parametrize("saved", [b"%s", b"%s\r\n", b'\xef\xbb\xbf"%s"\n', "utf-16"])
def test_each_source_of_a_value(cli, site, monkeypatch, saved):
    value = f"{TOKEN}-c1"
    data = f"{value}\r\n".encode(saved) if saved == "utf-16" else saved % value.encode()
    (site.root / "value.txt").write_bytes(data)
    monkeypatch.setenv("LEAKED", value)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(data)))
    for source in ("env:LEAKED", "file:value.txt", "-"):
        assert [
            row["id"]
            for row in cli("find", site.folder, "--value", source, *site.options, "--json", code=1).json["records"]
        ] == ["c1"]


@pytest.mark.parametrize(
    ("command", "code"), [(["find", "--value", "env:LEAKED"], 1), (["erase", "--scope", "acme"], 1), (["scan"], 0)]
)
def test_recursive_changes_nothing_for_a_command_that_always_looks_below(cli, site, monkeypatch, command, code):
    site.save("a1", folder=site.folder / "acme", scope="acme")
    monkeypatch.setenv("LEAKED", f"{TOKEN}-a1")
    arguments = [*command, str(site.folder), *site.options]
    assert cli(*arguments, "--recursive", code=code).out == cli(*arguments, code=code).out


def test_find_and_replace(cli, site, monkeypatch):
    monkeypatch.setenv("OLD", f"{TOKEN}-c0")
    monkeypatch.setenv("NEW", f"{TOKEN}-new")
    site.store(checkpoint("stale", {"k": SecretString(f"{TOKEN}-c0"), "header": f"Bearer {TOKEN}-c0"}))
    assert "in 0 places" in cli("find", site.folder, "--value", "env:NEW", *site.options).out
    assert "not-reached" in cli("find", "--value", "env:NEW", *site.options, code=1).out
    replace = ["replace", site.folder, "--value", "env:OLD", "--new-value", "env:NEW", *site.options]
    assert "Would replace the secret in 2 places. Add --yes" in cli(*replace, code=1).out
    assert "Stale copies" in cli(*replace, "--yes", code=1).out
    assert site.load("c0").state["token"].get_secret_value() == f"{TOKEN}-new"
    site.file("stale").unlink()
    cli(*replace, "--yes")
    assert "only one" in cli("replace", "--value", "-", "--new-value", "-", *site.options, code=2).err


def test_show_withholds_text_unless_it_is_asked_for(cli, site):
    site.store(checkpoint("c", {"k": SecretString(TOKEN), "steps": ["one\x1b", {"n": 2}]}))
    plain = cli("show", site.file("c"), *site.options).out
    assert ("steps:" in plain, "one" in plain.replace("None", "")) == (True, False)
    tree = 'state:\n  k: "<withheld: SecretString>"\n  steps:\n    [0] "one\\u001b"\n    [1]\n      n: 2\n'
    assert tree in cli("show", site.file("c"), "--text", *site.options).out
    document = cli("show", site.file("c"), "--text", *site.options, "--json").json["document"]
    assert document["state"]["steps"][1] == {"n": 2}


@pytest.mark.parametrize(
    ("command", "removed"), [(["erase", "--scope", "a"], 3), (["prune", "--older-than", "0", "--scope", "a"], 0)]
)
def test_removing_needs_yes(cli, site, command, removed):
    site.store(*chain("a1", "a2", days=40), scope="a")
    out = cli(*command, "checkpoints", *site.options, code=1).out
    assert f"Would remove 2 documents and {removed} of 7 records. Add --yes" in out
    assert f"Removed checkpoints{os.sep}a1.json" in cli(*command, "checkpoints", *site.options, "--yes").out
    assert (site.names(), len(records(site.vault))) == (site.ids, 7 - removed)


def test_each_command_can_be_kept_in_an_audit_log(cli, site, monkeypatch):
    monkeypatch.setenv("CHECKPOINT_VAULT_AUDIT_LOG", "audit.jsonl")
    cli("show", site.file("c0"), *site.options)
    cli("erase", "--vault-only", "--scope", "a", *site.options)
    cli("rotate", *site.options)
    cli("key", "add", "file:new.key", *site.options)
    assert "Warning" not in cli("gc", "typo", *site.options, code=2).err
    entries = map(json.loads, (site.root / "audit.jsonl").read_text().splitlines())
    assert [
        [entry[name] for name in ("action", "outcome", "scope", "owner_id", "count", "dry_run")] for entry in entries
    ] == [
        ["show", "ok", "", "c0", 1, False],
        ["erase", "ok", "a", "", 0, True],
        ["rotate", "ok", "", "", 4, False],
        ["key add", "ok", "", "", 1, False],
        ["gc", "SetupError", "", "", 0, False],
    ]
    assert mode(site.root / "audit.jsonl") == 0o600
    monkeypatch.setenv("CHECKPOINT_VAULT_AUDIT_LOG", "no/such/folder")
    assert "cannot be written" in cli("rotate", *site.options, code=2).err
