import dataclasses
import json
import os

import msgspec
import pytest
from agent_framework import (
    AgentSession,
    FileHistoryProvider,
    FileSessionStore,
    Message,
    SecretString,
    WorkflowCheckpoint,
)

from checkpoint_vault import SetupError, Vault, VaultedCheckpointStorage
from checkpoint_vault.detect import limits
from checkpoint_vault.maintenance.scanning import Finding, scan
from tests.scan.samples import KEY, PASSWORD, document, envelope, write
from tests.support.platforms import WINDOWS

posix = pytest.mark.skipif(os.name != "posix", reason="needs POSIX files")
STORED = {"state": {"password": "pässwörd-" + PASSWORD, "chat": envelope(Message("user", [KEY]))}, "id": "c1"}
EXPECTED = [("state['chat'].contents[0].text", "openai-key"), ("state['password']", "named-value")]
TEXT = json.dumps(STORED, indent=2, ensure_ascii=False)
SAVED = {
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "bom": TEXT.encode("utf-8-sig"),
    "utf-16-le": ("\ufeff" + TEXT).encode("utf-16-le"),
    "utf-16-be": ("\ufeff" + TEXT).encode("utf-16-be"),
    "compact-sorted": json.dumps(STORED, separators=(",", ":"), sort_keys=True).encode(),
    "escaped": TEXT.replace("password", "\\u0070assword").replace("/", "\\/").encode(),
    "msgpack": msgspec.msgpack.encode(STORED),
}


def cleartext(report):
    return [(finding.path, finding.kind) for finding in report.findings if finding.kind != "wide-mode"]


def printed(report):
    return json.dumps(dataclasses.asdict(report))


@pytest.mark.parametrize("form", SAVED)
def test_saved_again(tmp_path, form):
    report = scan(write(tmp_path / "export", SAVED[form]))
    assert (cleartext(report), report.unreadable, report.scanned, report.ok) == (EXPECTED, (), 1, False)
    assert KEY not in printed(report)
    assert PASSWORD not in printed(report)


async def test_checkpoints_and_leftovers(bare, folder):
    await bare.save(WorkflowCheckpoint("w", "g", "c1", state={"chat": Message("user", [KEY])}))
    (folder / "deeper").mkdir()
    for name in (".maf-ckpt-1f.tmp", ".s.json.1f.corrupt", "deeper/c1.json.bak", "notes.txt", ".checkpoint-vault-id"):
        write(folder / name, (folder / "c1.json").read_bytes())
    report = scan([folder, folder / "c1.json", str(folder / "deeper")])
    assert (cleartext(report), report.scanned) == ([EXPECTED[0]] * 5, 5)
    assert not report.skipped


@pytest.mark.parametrize("form", ["json", "msgpack"])
async def test_sessions_and_history(tmp_path, form):
    session = AgentSession(session_id="s")
    session.state.update(api_key=PASSWORD, numbers=[1.5, -200, 2**40, None, "a" * 300] * 4)
    await FileSessionStore(tmp_path, serialization_format=form).set("s", session)
    history = FileHistoryProvider(tmp_path, serialization_format=form)
    await history.save_messages("h", [Message("user", ["hello"]), Message("user", [KEY])])
    report = scan(tmp_path)
    assert cleartext(report) == [("[1]['contents'][0]['text']", "openai-key"), ("state['api_key']", "named-value")]
    assert not report.unreadable


@pytest.mark.parametrize("encrypt_state", [False, True])
async def test_protected_checkpoints_are_clean(bare, folder, vault, encrypt_state):
    secret = SecretString(KEY)
    state = {"api_key": secret, "copy": f"Bearer {KEY}", "m": Message("user", [], additional_properties={"k": secret})}
    storage = VaultedCheckpointStorage(bare, vault, encrypt_state=encrypt_state)
    await storage.save(WorkflowCheckpoint("w", "g", "c1", state=state))
    report = scan(folder, vault=vault)
    assert (report.ok, report.scanned, report.skipped) == (True, 1, ())


def test_cleartext_in_a_pack_of_format_1(tmp_path):
    marker = {
        "format": 1,
        "record": "ab" * 16,
        "packs": [{"pickle": envelope([Message("user", [KEY])])["__pickled__"]}],
    }
    report = scan(write(tmp_path / "c1.json", json.dumps({"metadata": {"__checkpoint_vault__": marker}}).encode()))
    assert cleartext(report) == [("metadata['__checkpoint_vault__']['packs'][0][0].contents[0].text", "openai-key")]


async def test_the_vaults_values(storage, folder, vault):
    secrets = [SecretString(PASSWORD), SecretString("e"), SecretString("")]
    await storage.save(WorkflowCheckpoint("w", "g", "c1", state={"secrets": secrets}))
    write(folder / "old.json", document({PASSWORD: envelope((f"it is {PASSWORD}",))}))
    assert scan(folder).ok
    report = scan(folder, vault=vault)
    assert cleartext(report) == [("state.<key>", "vault-value"), ("state[<withheld>][0]", "vault-value")]


def test_vault_files_are_never_opened(tmp_path, vault, vault_path, key):
    with Vault(tmp_path / "odd.json", key=key, create=True) as odd:
        report = scan([vault_path, tmp_path], vault=odd)
    assert (report.ok, report.scanned, report.findings) == (False, 0, ())
    assert sum("never opened" in skipped.reason for skipped in report.skipped) == 2


async def test_file_names_are_withheld(tmp_path):
    write(tmp_path / f"{KEY}.json", b"{}")
    write(tmp_path / f"{PASSWORD}.txt", b"")
    write(tmp_path / "z.json", document({"password": PASSWORD}))
    await FileSessionStore(tmp_path).set(f"user/{KEY}", AgentSession(session_id="s"))
    report = scan(tmp_path)
    assert cleartext(report).count(("", "file-name")) == 2
    assert not any(text in printed(report) for text in (KEY, PASSWORD, "~session-"))


@posix
def test_wide_modes(tmp_path):
    folder = tmp_path / "project/state"
    folder.mkdir(parents=True)
    write(folder / "a.json", b"{}").chmod(0o640)
    folder.chmod(0o755)
    folder.parent.chmod(0o755)
    wide = (Finding(str(folder), "", "wide-mode"), Finding(str(folder / "a.json"), "", "wide-mode"))
    assert scan(folder.parent).findings == wide


UNREADABLE = {
    "empty": b"",
    "not valid JSON": b'{"a": ',
    "not UTF-8": '{"a": "é"}'.encode("cp1252"),
    "not valid MessagePack": b"\x81\xa1a\xdd\xff\xff\xff\xff",
    "500 levels": b"[" * 600 + b"]" * 600,
    "deeper than": b"\x91" * 100_000 + b"\xc0",
    "4,000,000 values": b"[" + b"[]," * 2_100_000 + b"0]",
    "upgrade": document({"__checkpoint_vault__": {"format": 3, "record": "ab"}}),
}


@pytest.mark.parametrize("reason", UNREADABLE)
def test_unreadable_files_are_not_clean(tmp_path, reason):
    report = scan(write(tmp_path / "a.json", UNREADABLE[reason]))
    assert (report.ok, report.scanned) == (False, 0)
    assert reason in report.unreadable[0].reason


def test_an_oversized_file(tmp_path):
    os.truncate(write(tmp_path / "a.json", b""), limits.MAX_FILE_BYTES + 1)
    assert "64 MiB" in scan(tmp_path).unreadable[0].reason


def test_a_file_cut_short_is_searched_as_text(tmp_path):
    report = scan(write(tmp_path / "a.jsonl", document({"password": PASSWORD}) + b"\n" + document([KEY])[:-2]))
    assert cleartext(report) == [("", "openai-key"), ("state['password']", "named-value")]
    assert "line 2" in report.unreadable[0].reason


def test_a_repeated_key_hides_nothing(tmp_path):
    report = scan(write(tmp_path / "a.json", f'{{"a": "{KEY}", "a": 1}}'.encode()))
    assert cleartext(report) == [("a", "openai-key")]


@posix
def test_pipes_and_links(tmp_path):
    os.mkfifo(tmp_path / "pipe.json")
    (tmp_path / "gone.json").symlink_to(tmp_path / "nowhere")
    (tmp_path / "loop").symlink_to(tmp_path)
    report = scan(tmp_path)
    assert [os.path.basename(entry.file) for entry in report.unreadable] == ["gone.json", "pipe.json"]
    assert [os.path.basename(entry.file) for entry in report.skipped] == ["loop"]


def test_missing_paths(tmp_path):
    with pytest.raises(SetupError, match="typo does not exist"):
        scan([tmp_path, tmp_path / "typo"])
    with pytest.raises(SetupError, match="nothing to scan"):
        scan([])
    with pytest.raises(SetupError, match="no file name can have"):
        scan("~\0/checkpoints" if WINDOWS else "~\ud800/checkpoints")
