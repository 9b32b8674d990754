"""Checkpoints to save, and a search for secrets in whatever was written."""

import base64
import contextlib
import json
import re
import sqlite3
import stat
from pathlib import Path

from agent_framework import SecretString, WorkflowCheckpoint

from checkpoint_vault.vault import Role, read_label
from tests.support.platforms import WINDOWS, is_private

TOKEN = "tok-4f9c1e7ab2d84c06"
MARKER = "__checkpoint_vault__"
_BASE64 = re.compile(rb"[A-Za-z0-9+/]{12,}")


def checkpoint(checkpoint_id="c1", state=None, workflow="flow", **fields):
    state = {"token": SecretString(TOKEN)} if state is None else state
    return WorkflowCheckpoint(workflow, "graph", checkpoint_id, state=state, **fields)


def holds(data, secret, depth=2):
    """Whether `data` has the secret raw, or inside base64 at any alignment, or inside base64 in that."""
    if secret in data:
        return True
    runs = (run[shift:] for run in _BASE64.findall(data) for shift in range(4))
    return depth > 0 and any(holds(base64.b64decode(run + b"A" * (-len(run) % 4)), secret, depth - 1) for run in runs)


def files_holding(root, *secrets):
    files = [path for path in Path(root).rglob("*") if path.is_file()]
    assert files, f"nothing was written under {root}"
    needles = [secret if isinstance(secret, bytes) else secret.encode("utf-8", "surrogatepass") for secret in secrets]
    return [path for path in files if any(holds(path.read_bytes(), needle) for needle in needles)]


def assert_no_cleartext(root, *secrets):
    assert files_holding(root, *(secrets or [TOKEN])) == []


def mode(path):
    """On Windows, the usual mode that is as private or as wide as the access list."""
    if WINDOWS:
        return (0o755 if Path(path).is_dir() else 0o644) & (0o700 if is_private(path) else 0o777)
    return stat.S_IMODE(Path(path).stat().st_mode)


def sql(vault_path, statement, *parameters):
    with contextlib.closing(sqlite3.connect(vault_path, isolation_level=None)) as db:
        if WINDOWS:  # where the default mode cannot delete a journal that an open vault keeps open
            db.execute("PRAGMA journal_mode = TRUNCATE")
        return db.execute(statement, parameters).fetchall()


def records(vault_path):
    return dict(sql(vault_path, "SELECT id, data FROM vault_records"))


def set_record(vault_path, record_id, data):
    sql(vault_path, "UPDATE vault_records SET data = ? WHERE id = ?", data, record_id)


def flipped(data, at):
    changed = bytearray(data)
    changed[at] ^= 1
    return bytes(changed)


def error_chain_text(error):
    """Everything that a logger or an error tracker could print, hidden context included."""
    parts, pending, seen = [], [error], set()
    while pending:
        if (error := pending.pop()) is not None and id(error) not in seen:
            seen.add(id(error))
            parts += [str(error), repr(error), getattr(error, "doc", "")]
            pending += [error.__cause__, error.__context__]
    return "\n".join(parts)


async def round_trip(storage, value):
    await storage.save(checkpoint(state={"value": value}))
    return (await storage.load("c1")).state["value"]


def edit(path, change):
    """Change a stored JSON file, as someone with write access to the folder could."""
    document = json.loads(path.read_text(encoding="utf-8"))
    change(document)
    path.write_text(json.dumps(document, indent=2), encoding="utf-8")


def marker_of(path):
    return json.loads(path.read_text(encoding="utf-8"))["metadata"][MARKER]


def secrets_records(vault_path):
    """Return the ids of the records that hold wrapped secrets and config names."""
    return {id_ for id_, data in records(vault_path).items() if read_label(id_, data).role is Role.SECRETS}
