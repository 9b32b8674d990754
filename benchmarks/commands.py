"""The commands over 100,000 documents, over 2,000 scopes, and `migrate` against the bare store."""

import asyncio
import contextlib
import os
import shutil
import time
from functools import partial
from pathlib import Path
from typing import Any

from agent_framework import AgentSession, FileCheckpointStorage, FileSessionStore, Message, SecretString

from checkpoint_vault import Protection, Vault, maintenance
from checkpoint_vault.cli.main import main
from tests.servers.redis import RedisServer

from .harness import Row, in_new_process, make_checkpoint, medians, running, timed_row, tokens, workspace

DOCUMENTS = 100_000
COMMANDS = {
    "list": (["list"], 0),
    "verify": (["verify"], 0),
    "find": (["find", "--value", "env:ABSENT"], 0),
    "gc": (["gc", "--yes"], 0),
    "migrate, as a dry run after a rotation": (["migrate"], 1),
    "prune": (["prune", "--kind", "session", "--older-than", "1y", "--yes"], 0),
    "erase": (["erase", "--scope", "tenant", "--yes"], 0),
}
"""Each command's arguments, and the exit code that shows that it did its work."""


async def commands() -> list[Row]:
    """Each command runs once in a new process, over small sessions in one folder, and over a tenth of them."""
    os.environ["ABSENT"], results = tokens(2)[1], {}
    for count in (DOCUMENTS // 10, DOCUMENTS):
        with workspace() as (root, vault):
            store = Protection(vault, scope="tenant", durable=False).wrap(FileSessionStore(root / "sessions"))
            for number in range(count):
                session = AgentSession(session_id=f"s{number}")
                session.state["token"] = SecretString(tokens(1)[0])
                await store.set(session.session_id, session)
            await asyncio.to_thread(maintenance.rotate, vault)
        for name, (arguments, code) in COMMANDS.items():
            results[name, count] = in_new_process(_command, [*arguments, str(root / "sessions")], root, code)
        shutil.rmtree(root / "sessions")
    rows = []
    for name in COMMANDS:
        (tenth, small), (seconds, large) = results[name, DOCUMENTS // 10], results[name, DOCUMENTS]
        rows.append(timed_row(f"{name}: time for 100,000 documents, against 10,000", tenth, seconds))
        rows.append(Row(f"{name}: memory for the same", f"{small:.0f} MB", f"{large:.0f} MB", large / max(small, 1)))
    return rows


def _command(arguments: list[str], root: Path, expected: int) -> None:
    with open(os.devnull, "w") as nowhere, contextlib.redirect_stdout(nowhere):
        code = main([*arguments, "--vault", str(root / "vault.db"), "--key", f"file:{root}/root.key"])
    if code != expected:
        raise RuntimeError(f"{arguments[0]} exited with {code}")


async def shared_stores() -> list[Row]:
    """Every scope has a session in one folder, and a history in one Redis. `verify` reaches them through `app`."""
    sides = []
    with contextlib.ExitStack() as stack:
        if (redis := stack.enter_context(running(partial(RedisServer, stack.enter_context(workspace())[0])))) is None:
            return []
        for count in (200, 2000):
            root, vault = stack.enter_context(workspace())
            stores = _shared_stores(root, redis)
            for scope in map(str, range(count)):
                sessions, history = stores(vault, scope)
                await sessions.set(scope, AgentSession(session_id=scope))
                await history.save_messages(scope, [Message("user", ["Hello"])])
            sides.append(partial(asyncio.to_thread, _verify, vault, partial(_shared_stores, root, redis), 2 * count))
        return [timed_row("verify with 2,000 scopes in shared stores, against 200", *await medians(3, *sides))]


def _shared_stores(root: Path, redis: RedisServer) -> Any:
    sessions, history = FileSessionStore(root / "sessions"), redis.provider(root.name)
    return lambda vault, scope: [Protection(vault, scope=scope).wrap(each) for each in (sessions, history)]


def _verify(vault: Vault, make_app: Any, expected: int) -> None:
    report = maintenance.verify(vault, app=make_app())
    if not report.ok or report.files != expected:
        raise RuntimeError(f"verify checked {report.files} documents: {report.findings[:1]}")


async def migration() -> list[Row]:
    """Encrypt a folder of checkpoints that have 20 messages each. The bare side loads each and saves it again."""
    checkpoint, results = make_checkpoint(str, messages=20), {}
    for count in (500, 5000):
        with workspace() as (root, _):
            bare = FileCheckpointStorage(root / "bare")
            for number in range(count):
                checkpoint.checkpoint_id = f"c{number}"
                await bare.save(checkpoint)
            shutil.copytree(root / "bare", root / "ours")
            os.sync()
            start = time.perf_counter()
            for number in range(count):
                await bare.save(await bare.load(f"c{number}"))
            baseline = time.perf_counter() - start
            os.sync()
            results[count] = baseline, *in_new_process(_command, ["migrate", str(root / "ours"), "--yes"], root, 0)
    (_, _, small), (baseline, seconds, large) = results.values()
    return [
        timed_row("migrate 5,000 checkpoints, against a bare load and save of each", baseline, seconds),
        Row("migrate: memory for 5,000, against 500", f"{small:.1f} MB", f"{large:.1f} MB", large / small),
    ]
