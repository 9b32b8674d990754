"""What an error links to holds no credential, even where the damaged data does."""

import asyncio
import functools
import itertools
import json
import sys

import click
import pytest
from agent_framework import FileCheckpointStorage, SecretString
from agent_framework.exceptions import WorkflowCheckpointException

from checkpoint_vault import (
    ConfigMissingError,
    IntegrityError,
    RootKeyError,
    VaultedCheckpointStorage,
    VaultError,
)
from checkpoint_vault.cli.values import read_value
from checkpoint_vault.config import from_callable
from checkpoint_vault.keys.address import resolve_key
from checkpoint_vault.stores.marker_line import parse_marker_line
from tests.stores import places
from tests.support.data import MARKER, TOKEN, checkpoint, error_chain_text

DAMAGE = {"cut short": lambda data: data.rstrip()[:-1] + b"\n", "not UTF-8": lambda data: data + b"\xff"}


@pytest.mark.parametrize(
    ("place_type", "damage"),
    [
        *itertools.product([places.Checkpoints, places.Sessions, places.JsonHistory, places.Todos], DAMAGE),
        (places.Files, "not UTF-8"),
    ],
)
async def test_a_damaged_file_from_before_the_wrapper(request, vault, place_type, damage):
    async with place_type(request).connected() as place:
        await place.put(place.bare, "one", TOKEN)
        [path] = (path for path in place.folder.rglob("*") if path.is_file())
        path.write_bytes(DAMAGE[damage](path.read_bytes()))
        assert TOKEN.encode() in path.read_bytes()
        with pytest.raises((WorkflowCheckpointException, ValueError)) as raised:
            await place.get(place.wrap(vault, allow_unencrypted=True), "one")
    assert TOKEN not in error_chain_text(raised.value)


async def test_the_error_that_the_caller_is_handling_is_left_whole(vault, tmp_path):
    storage = VaultedCheckpointStorage(FileCheckpointStorage(tmp_path / "data"), vault)
    try:
        json.loads("the caller's")
    except json.JSONDecodeError:
        with pytest.raises(WorkflowCheckpointException):
            await storage.load("absent")
        assert sys.exception().doc == "the caller's"


def test_a_damaged_first_line():
    with pytest.raises(IntegrityError) as raised:
        parse_marker_line(f'{{"{MARKER}": {TOKEN}')
    assert TOKEN not in error_chain_text(raised.value)


async def test_a_config_source_that_fails_with_an_error_of_ours(vault, tmp_path):
    def read(name):
        raise VaultError("It is down.") from ValueError(TOKEN)

    bare = FileCheckpointStorage(tmp_path / "data")
    await VaultedCheckpointStorage(bare, vault, config=from_callable(lambda _: TOKEN, "K")).save(
        checkpoint(state={"k": SecretString(TOKEN)})
    )
    with pytest.raises(ConfigMissingError, match="It is down") as raised:
        await VaultedCheckpointStorage(bare, vault, config=from_callable(read, "K")).load("c1")
    assert TOKEN not in error_chain_text(raised.value)


async def test_a_refused_save_that_is_cancelled_while_it_reads_the_config(vault, tmp_path):
    async def read(name):
        saving.cancel()
        await asyncio.sleep(1)

    async def save():
        with pytest.raises(asyncio.CancelledError) as raised:
            await storage.save(checkpoint(state={"k": too_deep}))
        return raised.value

    storage = VaultedCheckpointStorage(FileCheckpointStorage(tmp_path / "data"), vault, config=from_callable(read, "K"))
    too_deep = functools.reduce(lambda inner, _: [inner], range(5000), [])
    saving = asyncio.create_task(save())
    assert "Refusal" not in error_chain_text(await saving)


@pytest.mark.parametrize(
    ("ask", "error"),
    [
        (lambda: read_value("-", "--value"), click.BadParameter),
        (lambda: resolve_key("passphrase:").wrap(bytes(32), b""), RootKeyError),
    ],
    ids=["a value", "a passphrase"],
)
def test_typed_bytes_that_are_not_text(monkeypatch, ask, error):
    monkeypatch.setattr("sys.stdin.isatty", lambda: True)
    monkeypatch.setattr("getpass.getpass", lambda _: (TOKEN.encode() + b"\xff").decode())
    with pytest.raises(error, match=r"UnicodeDecodeError|not text") as raised:
        ask()
    assert TOKEN not in error_chain_text(raised.value)
