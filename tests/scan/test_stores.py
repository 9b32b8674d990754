"""Memory files, todos and history, and scans of nothing."""

import base64
import json
import os
import random
import sqlite3
from urllib.parse import quote

import msgspec
import pytest
from agent_framework import (
    AgentSession,
    FileSystemAgentFileStore,
    SecretString,
    TodoFileStore,
    TodoItem,
    WorkflowCheckpoint,
)

from checkpoint_vault.maintenance import scan
from tests.scan.samples import KEY, PASSWORD, document, envelope, noise, write
from tests.scan.test_files import cleartext

pytestmark = pytest.mark.filterwarnings("ignore:.*HARNESS")

MARKER = "__checkpoint_vault__"
# Ciphertext that would be taken for a key anywhere else.
PAYLOAD = base64.b64encode(random.Random(1).randbytes(64)).decode()
WELL_FORMED = {"format": 1, "record": "ab" * 16, "payload": PAYLOAD}


@pytest.mark.parametrize("name", ["notes.md", "deep/notes.txt", "notes", "script.py", ".env"])
async def test_memory_files_of_any_name(tmp_path, name):
    await FileSystemAgentFileStore(tmp_path).write(name, f"[Notes](a.md)\n\nThe key is {KEY}.\n")
    report = scan(tmp_path)
    assert (cleartext(report), report.scanned, report.unreadable) == ([("<line 3>", "openai-key")], 1, ())


@pytest.mark.parametrize("text", ["", "# Notes\r\nNothing here.", "[1, 2] and {a}", "42", "é"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_clean_text_is_clean(tmp_path, text, encoding):
    assert scan(write(tmp_path / "notes.md", text.encode(encoding))).ok


def test_damaged_json_with_pickles_does_not_pass_for_text(tmp_path):
    report = scan(write(tmp_path / "export.txt", document(envelope([KEY]))[:-1]))
    assert "not valid JSON" in report.unreadable[0].reason


async def test_todos(tmp_path):
    items = [TodoItem(1, "Rotate the key", description=f"It is {KEY}")]
    await TodoFileStore(tmp_path).save_state(
        AgentSession(session_id="a user with a long name"), items, next_id=2, source_id="todo"
    )
    assert cleartext(scan(tmp_path)) == [("items[0]['description']", "openai-key")]


@pytest.mark.parametrize("name", ["notes.md", "notes.json"])
def test_a_protected_memory_file(tmp_path, name):
    header = json.dumps({MARKER: WELL_FORMED})
    assert scan(write(tmp_path / name, f"{header}\r\nvault:{'ab' * 16}:0".encode())).ok
    assert [kind for _, kind in cleartext(scan(write(tmp_path / name, f"{header}\n{KEY}".encode())))] == ["openai-key"]


@pytest.mark.parametrize("encode", [msgspec.json.encode, msgspec.msgpack.encode])
def test_only_a_well_formed_markers_payload_is_passed_over(tmp_path, encode):
    def paths(marker):
        message = {"role": "user", "additional_properties": {MARKER: marker}}
        return [path for path, _ in cleartext(scan(write(tmp_path / "h.jsonl", encode({"items": [message]}))))]

    at = f"items[0]['additional_properties'][{MARKER!r}]"
    assert paths(WELL_FORMED) == []
    assert paths(WELL_FORMED | {"own": {"password": PASSWORD}}) == [f"{at}['own']['password']"]
    assert paths(WELL_FORMED | {"record": "mine"}) == paths(WELL_FORMED | {"payload": KEY}) == [f"{at}['payload']"]


def test_a_marker_kept_as_json_text(tmp_path):
    def paths(holder):
        return [path for path, _ in cleartext(scan(write(tmp_path / "todos.json", document(json.dumps(holder)))))]

    assert paths({MARKER: WELL_FORMED}) == []
    assert paths({MARKER: WELL_FORMED | {"own": KEY}}) == [f"state[{MARKER!r}]['own']"]
    assert "state" in paths({MARKER: WELL_FORMED, "note": KEY})


def test_scanning_nothing_is_not_clean(tmp_path):
    assert not scan(tmp_path).ok
    for name in ("app.db", "data"):
        connection = sqlite3.connect(tmp_path / name)
        connection.execute("CREATE TABLE t (a)")
        connection.close()
    write(tmp_path / "picture.png", b"\x89PNG\0\0")
    write(tmp_path / "root.key", base64.b64encode(bytes(range(100, 132))))
    report = scan(tmp_path)
    assert (report.ok, report.findings, report.unreadable) == (False, (), ())
    assert [os.path.basename(each.file) for each in report.skipped] == ["app.db", "data", "picture.png", "root.key"]
    assert not scan(tmp_path / "app.db").ok


async def test_a_vault_finds_encoded_copies_and_parts(storage, folder, vault):
    password = f"p@ss/{noise(8)}"
    secrets = [SecretString(f"postgresql://app:{quote(password, safe='')}@db/app"), SecretString("48213")]
    await storage.save(WorkflowCheckpoint("w", "g", "c1", state={"secrets": secrets}))
    copies = [password.encode().hex(), base64.b64encode(f"u:{password}".encode()).decode(), "pin 48213", "1482130"]
    write(folder / "old.json", document(copies))
    assert scan(folder).ok
    assert cleartext(scan(folder, vault=vault)) == [(f"state[{index}]", "vault-value") for index in range(3)]
