"""`find` and `replace`."""

import asyncio
import base64
import html
import json
import shutil
from urllib.parse import quote

import pytest
from agent_framework import AgentSession, FileSessionStore, InMemoryHistoryProvider, Message, SecretString
from pydantic import SecretBytes

from checkpoint_vault import SetupError, Vault, VaultedHistoryProvider, VaultedSessionStore, maintenance
from tests.core.models import Expiring
from tests.maintenance.helpers import NOW, At, hooked, kinds_of
from tests.support.data import TOKEN, checkpoint, flipped, records, secrets_records, set_record

K, NEW = 'p@ss/w0rd+Zq81"x', "n3w-Zq82-value"
COPY_KINDS = {
    "header": f"Bearer {K}",
    "basic": "Basic " + base64.b64encode(f"svc:{K}".encode()).decode(),
    "url": f"https://h/?k={quote(K, safe='')}",
    "json": json.dumps({"k": K}),
    "html": html.escape(K),
    "hex": K.encode().hex(),
}


def ids(rows):
    return sorted(row.id for row in rows)


def find(site, value=K, folders=None):
    return maintenance.find(site.vault, value, site.folder if folders is None else folders, key=site.key)


def replace(site, value=K, new=NEW, vault=None, **options):
    options = {"folders": site.folder, "dry_run": False} | options
    return maintenance.replace(vault or site.vault, value, new, key=site.key, **options)


def secret_in(site, name, **options):
    return site.load(name, allow_unencrypted=True, **options).state["k"].get_secret_value()


def test_a_damaged_record_is_named_by_all_three(site):
    record_id = site.secrets_of("c0")
    set_record(site.vault, record_id, flipped(records(site.vault)[record_id], -1))
    for report in (maintenance.list_records(site.vault, key=site.key), find(site), replace(site)):
        assert (report.ok, [info.record for info in report.damaged]) == (False, [record_id])


def test_find_sees_secrets_and_encoded_copies(site, encrypt_state):
    site.store(checkpoint("wrapped", {"k": SecretString(K)}), encrypt_state=encrypt_state)
    site.store(checkpoint("bytes", {"k": SecretBytes(K.encode())}), encrypt_state=encrypt_state)
    site.store(*(checkpoint(name, {"k": SecretString(text)}) for name, text in COPY_KINDS.items()))
    report = find(site, SecretString(K + "\n"))
    assert (report.ok, report.unsearched, ids(report.records)) == (False, 0, sorted(["bytes", "wrapped", *COPY_KINDS]))
    assert find(site, "in no record").records == []


@pytest.mark.parametrize(("value", "copies"), [(K, COPY_KINDS), ("48213", {"pin": "pin 48213", "whole": "48213"})])
def test_find_searches_encrypted_state_in_the_folders_given(site, value, copies):
    states = {name: {"text": text} for name, text in (copies | {"clean": "1482130"}).items()}
    site.store(*(checkpoint(name, state) for name, state in states.items()), encrypt_state=True)
    with Vault(site.vault, key=site.key) as vault:
        store = VaultedSessionStore(FileSessionStore(site.sessions), vault, encrypt_state=True)
        for name, state in states.items():
            session = AgentSession(session_id="another id")
            session.state.update(state)
            asyncio.run(store.set(name, session))
    blind = find(site, value, [])
    assert (blind.count, blind.unsearched, kinds_of(blind)) == (0, 2, ["not-reached"] * 2)
    report = find(site, value, [site.folder, site.sessions])
    assert (ids(report.records), report.unsearched) == (sorted([*copies, *copies]), 0)
    site.file("clean").write_text(site.file("clean").read_text().replace('"graph"', '"changed"'))
    assert kinds_of(find(site, value, site.root)) == ["damaged-file"]


@pytest.mark.parametrize(("value", "text"), [(TOKEN[::-1], TOKEN[::-1]), (K, quote(K, safe=""))], ids=range(2))
def test_the_value_is_not_reported_even_as_an_id(empty, value, text):
    empty.store(checkpoint("c", {"k": SecretString(value)}), scope=f"user-{text}")
    for report in (find(empty, value), replace(empty, value, dry_run=True)):
        assert ("<withheld>" in repr(report), text in repr(report)) == (True, False)


@pytest.mark.parametrize(
    "spell", [str, lambda text: quote(text, safe=""), lambda text: base64.b64encode(text.encode()).decode()]
)
def test_only_the_id_that_is_the_value_is_withheld(empty, spell):
    for scope in ("before", spell(K), "after"):
        empty.store(checkpoint(f"c{len(scope)}", {"k": SecretString(K)}), scope=scope)
    assert sorted(row.scope for row in find(empty, K).records) == ["<withheld>", "after", "before"]


def test_replace_never_makes_two_keys_of_a_dict_one(empty):
    state = {"quota": {SecretString(K): 1, SecretString(NEW): 2}}
    empty.store(checkpoint("c", state))
    report = replace(empty)
    assert (report.ok, report.replaced, ids(report.stale_copies)) == (False, [], ["c"])
    assert empty.load("c").state == state


@pytest.mark.parametrize("value", [K, "48213"])
def test_a_copy_in_an_attribute_of_a_secret_is_found_and_stale(empty, value):
    empty.store(checkpoint("c", {"k": Expiring("another-value", f"with {value}")}))
    report = replace(empty, value)
    assert (report.ok, ids(report.stale_copies), ids(find(empty, value).records)) == (False, ["c"], ["c"])


def test_replace_changes_wrapped_secrets_in_the_vault_alone(site, encrypt_state):
    states = {
        "one": {"k": SecretString(K)},
        "line": {"k": SecretString(K + "\n")},
        "both": {"k": (SecretBytes(K.encode()),), "header": COPY_KINDS["header"]},
        "inside": {"k": SecretString(COPY_KINDS["header"])},
    }
    site.store(*(checkpoint(name, state) for name, state in states.items()), encrypt_state=encrypt_state)
    before, record_ids = site.snapshot(), records(site.vault).keys()
    old = records(site.vault)[site.secrets_of("one")][-32:]
    planned = replace(site, dry_run=True)
    assert (planned.ok, ids(planned.replaced), site.snapshot()) == (False, ["both", "line", "one"], before)
    done = replace(site)
    assert (done.replaced, done.stale_copies, done.ok) == (planned.replaced, planned.stale_copies, False)
    assert ids(find(site, K, site.folder).records) == ["both", "inside"]
    assert ids(done.stale_copies) == ["both", "inside"]
    assert [secret_in(site, name) for name in ("one", "line", "inside")] == [NEW, NEW + "\n", COPY_KINDS["header"]]
    assert site.load("both", allow_unencrypted=True).state == {
        "k": (SecretBytes(NEW.encode()),),
        "header": COPY_KINDS["header"],
    }
    assert all(site.snapshot()[site.file(name)] == before[site.file(name)] for name in states)
    assert records(site.vault).keys() == record_ids
    assert old not in (site.root / "vault.db").read_bytes()
    assert replace(site).replaced == []
    site.assert_loads()


@pytest.mark.parametrize(
    ("stored", "old", "new", "expected"),
    [
        (b"\xff" * 31 + b"\n", b"\xff" * 31 + b"\n", b"\xfe" * 32, b"\xfe" * 32),
        (b"\xff" * 32, b"\xff" * 32, b"\xfe" * 31 + b" ", b"\xfe" * 31 + b" "),
        (b"token-one", "token-one\r\n", "token-two\r\n", b"token-two"),
    ],
    ids=range(3),
)
def test_replace_adds_no_white_space_and_takes_none_from_a_key(empty, stored, old, new, expected):
    empty.store(checkpoint("c", {"k": SecretBytes(stored)}))
    replace(empty, old, new)
    assert secret_in(empty, "c") == expected


def test_replace_within_a_scope_by_a_value_that_holds_the_old_one(empty):
    for scope in ("a", "al", "b"):
        empty.store(checkpoint(scope[-1], {"k": SecretString(K)}), scope=scope)
    report = replace(empty, new=K + "2", scope=["a", "al"])
    assert (report.ok, ids(report.replaced), secret_in(empty, "b", scope="b")) == (True, ["a", "l"], K)
    assert replace(empty, new=K + "2", scope=["a", "al"]).ok


@pytest.mark.parametrize("new", ["", " ", None, K, b"\xff\xfe", "x" * (2**20 + 1)], ids=range(6))
def test_a_bad_new_value_changes_nothing(empty, new):
    empty.store(checkpoint("c", {"k": SecretString(K)}))
    with pytest.raises(SetupError, match=r"new.value"):
        replace(empty, new=new)
    assert secret_in(empty, "c") == K


def test_replace_refuses_to_outgrow_the_record_size_limit(empty):
    empty.store(checkpoint("c", {"k": SecretString(K)}))
    with hooked(empty.vault, lambda *_: None) as backend:
        backend.max_record_size = 1000
        with pytest.raises(SetupError, match="record size limit"):
            replace(empty, new="x" * 1000, vault=backend)


def test_replace_never_brings_back_a_deleted_record(empty):
    empty.store(checkpoint("gone", {"k": SecretString(K)}))
    empty.file("gone").unlink()
    hook = At(lambda: maintenance.gc(empty.vault, empty.folder, key=empty.key, grace=NOW, dry_run=False))
    with hooked(empty.vault, hook) as backend:
        replace(empty, vault=backend)
    assert (hook.fired, secrets_records(empty.vault)) == (("replace", "before"), set())


@pytest.mark.parametrize("has_moved", [False, True])
def test_replace_is_done_on_encrypted_data_once_it_has_searched_the_stores(site, has_moved):
    site.store(*(checkpoint(name, {"k": SecretString(K)}) for name in ("one", "two")))
    copy = shutil.copytree(site.folder, site.root / "copy")
    for folders in ([], [copy]):
        assert kinds_of(replace(site, folders=folders, dry_run=True)) == ["not-reached"]
    if has_moved:
        site.folder = site.folder.rename(site.root / "moved")
    report = replace(site)
    assert (report.ok, ids(report.replaced), secret_in(site, "two")) == (True, ["one", "two"], NEW)
    assert find(site).ok


def test_a_secret_that_no_document_holds_any_more_is_named_by_its_record(empty):
    empty.store(checkpoint("gone", {"k": SecretString(K)}))
    record_id = empty.secrets_of("gone")
    empty.file("gone").unlink()
    assert [(row.record, row.id, row.form) for row in find(empty).records] == [(record_id, "", "secrets")]


async def test_a_history_inside_a_session_is_searched(vault, folder, encrypt_state):
    session = AgentSession(session_id="chat")
    history = VaultedHistoryProvider(InMemoryHistoryProvider(), vault)
    await history.save_messages("chat", [Message("user", [f"it is {K}"])], state=session.state)
    await VaultedSessionStore(FileSessionStore(folder), vault, encrypt_state=encrypt_state).set("chat", session)
    report = maintenance.find(vault, K, folder)
    assert ([(row.kind, row.id) for row in report.records], report.findings) == ([("session", "chat")], [])


def test_a_whole_rotation_at_each_call_of_replace(empty):
    for number in range(100):
        empty.store(checkpoint("c", {"k": SecretString(f"{K}{number}")}))
        hook = At(lambda: maintenance.rotate(empty.vault, key=empty.key), number, ["read_header", "page", "replace"])
        with hooked(empty.vault, hook) as backend:
            assert replace(empty, f"{K}{number}", vault=backend).ok
        assert (secret_in(empty, "c"), len(empty.data_keys())) == (NEW, 1)
        if not hook.fired:
            break
    assert 8 < number < 99


def test_a_whole_replace_at_each_call_of_a_rotation(empty):
    for number in range(100):
        empty.store(checkpoint("c", {"k": SecretString(K)}))
        hook = At(lambda: replace(empty), number, ["swap_header", "page", "replace"])
        with hooked(empty.vault, hook) as backend:
            assert maintenance.rotate(backend, key=empty.key).ok
        if not hook.fired:
            break
        assert (secret_in(empty, "c"), len(empty.data_keys())) == (NEW, 1)
    assert 8 < number < 99
