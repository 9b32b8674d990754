"""The commands on what release 0.3 wrote."""

import asyncio
import os
import subprocess
import sys

from agent_framework import FileCheckpointStorage, FileSessionStore, InMemoryHistoryProvider

from checkpoint_vault import Protection, maintenance
from checkpoint_vault.vault import Role
from tests.format.test_old_worker import release  # noqa: F401
from tests.maintenance.helpers import MONTH, NOW, days_later, kinds_of
from tests.stores.places import ListHistory, labels
from tests.support.data import TOKEN

OLD_WORKER = f"""
import asyncio, sys
import agent_framework as af
import checkpoint_vault as cv

async def save(wrap):
    checkpoints = wrap(af.FileCheckpointStorage("checkpoints"))
    for id_ in ("kept", "gone"):
        await checkpoints.save(af.WorkflowCheckpoint("flow", "graph", id_, state=dict(k=af.SecretString({TOKEN!r}))))
    for id_ in ("kept", "gone"):
        session, message = af.AgentSession(session_id=id_), af.Message("user", ["DB_PASSWORD=maple7204!"])
        await wrap(af.InMemoryHistoryProvider()).save_messages(id_, [message], state=session.state)
        await wrap(af.FileSessionStore("sessions")).set(id_, session)

with cv.Vault("vault.db", key="file:root.key") as vault:
    asyncio.run(save(cv.Protection(vault, scope="acme", encrypt_state=sys.argv[1] == "True").wrap))
"""


async def check_loads(checkpoints, sessions, history):
    assert (await checkpoints.load("kept")).state["k"].get_secret_value() == "a new token"
    [message] = await history.get_messages("kept", state=(await sessions.get("kept")).state)
    assert message.text == "DB_PASSWORD=maple7204!"


def test_each_command(release, vault, vault_path, tmp_path, encrypt_state):  # noqa: F811
    def app(vault, scope):
        wrap = Protection(vault, scope=scope, encrypt_state=encrypt_state).wrap
        in_session, other = wrap(InMemoryHistoryProvider()), wrap(ListHistory(), ids=lambda _: [])
        return wrap(FileCheckpointStorage(checkpoints)), wrap(FileSessionStore(sessions)), in_session, other

    def collect(**options):
        return maintenance.gc(vault, app=app, grace=NOW, dry_run=False, **options)

    def format1():
        return sorted((label.place.kind, label.id) for label in labels(vault_path) if label.role is Role.DOCUMENT)

    command = [sys.executable, "-c", OLD_WORKER, str(encrypt_state)]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"PYTHONPATH": release}, check=True)
    checkpoints, sessions = folders = tmp_path / "checkpoints", tmp_path / "sessions"
    for folder in folders:
        (folder / "gone.json").unlink()

    assert maintenance.verify(vault, app=app).findings == []
    assert maintenance.replace(vault, TOKEN, "a new token", folders, dry_run=False).ok
    found = maintenance.find(vault, "maple7204!", folders).records
    assert [row.id for row in found if row.kind == "session"] == ["kept"]
    assert not maintenance.prune(vault, checkpoints, older_than=MONTH).documents
    with days_later(31):
        assert len(maintenance.prune(vault, checkpoints, older_than=MONTH).documents) == 1

    before, plain = format1(), collect(old_keys=True)
    assert (format1(), set(kinds_of(plain))) == (before, {"old-key"})
    (sessions / "kept.json").write_text("{" + (whole := (sessions / "kept.json").read_text())[:9])
    assert (kinds_of(collect(store=[*plain.left])), format1()) == (["damaged-file"], before)
    (sessions / "kept.json").write_text(whole)
    assert collect(store=[*plain.left]).ok
    assert format1() == [each for each in before if each[1] == "kept"]
    asyncio.run(check_loads(*app(vault, "acme")[:3]))

    assert maintenance.migrate(vault, folders, scope="acme", encrypt_state=encrypt_state, dry_run=False).ok
    assert collect(store=[*plain.left]).ok
    assert format1() == [("history", "kept")]  # which is inside the session
    asyncio.run(check_loads(*app(vault, "acme")[:3]))
