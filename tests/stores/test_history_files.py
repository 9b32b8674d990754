"""A history's file beside other processes, after a crash in the middle of an append, and with damage."""

import asyncio
import logging
import multiprocessing
import os

import pytest
from agent_framework import FileHistoryProvider, Message

from checkpoint_vault import StorageError, Vault, VaultedHistoryProvider, VaultError
from checkpoint_vault.stores.history.formats import HistoryFormat
from tests.support.platforms import is_private

from .places import github_token

TOKEN = github_token()
SAID = ["first", f"二 {TOKEN}", f"é last {TOKEN}"]

STEP = 1 if os.environ.get("SOAK") else 3
"""`make soak` tries every byte."""


class Chat:
    def __init__(self, folder, vault, serialization_format, **options):
        self.bare = FileHistoryProvider(folder, serialization_format=serialization_format)
        self.store = VaultedHistoryProvider(self.bare, vault, scope="acme", durable=False, **options)
        self.is_json = serialization_format == "json"
        self.path = folder / ("chat.jsonl" if self.is_json else "chat.msgpack")
        self.aside = folder / f".{self.path.name}.torn"

    async def say(self, *texts):
        """Append each text, and return the bytes that each added."""
        added = []
        for text in texts:
            size = self.path.stat().st_size if self.path.exists() else 0
            await self.store.save_messages("chat", [Message("user", [text])])
            added.append(self.path.read_bytes()[size:])
        return added

    async def texts(self):
        return [message.text for message in await self.store.get_messages("chat")]


@pytest.fixture(params=["json", "msgpack"])
def serialization_format(request):
    return request.param


@pytest.fixture
def chat(folder, vault, serialization_format, encrypt_state):
    return Chat(folder, vault, serialization_format, encrypt_state=encrypt_state)


def append_many(folder, vault_path, key, serialization_format, encrypt_state, name):
    async def append():
        with Vault(vault_path, key=key) as vault:
            store = Chat(folder, vault, serialization_format, encrypt_state=encrypt_state).store
            for number in range(30):  # each is far larger than a page, so that a reader can see a part of it
                await store.save_messages("chat", [Message("user", [f"{name} {number} " + "long " * 8000])])

    asyncio.run(append())


async def test_a_reader_beside_two_appending_processes(chat, folder, vault_path, key, serialization_format):
    arguments = folder, vault_path, key, serialization_format, chat.store.encrypt_state
    context = multiprocessing.get_context("spawn")
    children = [context.Process(target=append_many, args=(*arguments, name), daemon=True) for name in "ab"]
    for child in children:
        child.start()

    seen, is_last = [], False
    while not is_last:
        is_last = not any(child.is_alive() for child in children)
        now = [text[:8].split()[:2] for text in await chat.texts()]
        assert now[: len(seen)] == seen
        seen = now
        await asyncio.sleep(0 if seen else 0.05)

    assert [child.exitcode for child in children] == [0, 0]
    for name in "ab":
        assert [int(number) for its, number in seen if its == name] == list(range(30))
    assert not chat.aside.exists()


async def check_mended(chat, whole, torn, texts, caplog):
    chat.path.write_bytes(whole + torn)
    chat.aside.unlink(missing_ok=True)
    caplog.clear()
    assert await chat.texts() == texts
    assert chat.path.read_bytes() == whole + torn

    await chat.say("next")

    assert await chat.texts() == [*texts, "next"]
    assert (chat.aside.read_bytes(), is_private(chat.aside)) == (torn + b"\n", True)
    [(_, level, message)] = caplog.record_tuples
    assert (level, f"{len(torn)} bytes" in message, chat.aside.name in message) == (logging.WARNING, True, True)


@pytest.fixture
def no_pause(monkeypatch):
    monkeypatch.setattr("checkpoint_vault.stores.history.folder._TIME_TO_FINISH", 0)
    monkeypatch.setattr("checkpoint_vault.stores.history.folder.flush", lambda _: None)


async def test_an_end_that_is_torn_at_every_byte(chat, caplog, no_pause):
    *whole, last = await chat.say(*SAID)
    for size in range(1, len(last) - chat.is_json, STEP):
        await check_mended(chat, b"".join(whole), last[:size], SAID[:-1], caplog)
    assert len(await chat.bare.get_messages("chat")) == len(SAID)


@pytest.mark.parametrize("before", [0, 2], ids=["the first message", "a later one"])
async def test_a_torn_end_that_a_power_cut_filled_with_zeros(chat, caplog, no_pause, before):
    *whole, last = await chat.say(*SAID[:before], SAID[-1])
    for size in (0, 3, 12, 100, len(last) // 2, len(last) - 20):
        for total in (size + 10, len(last), len(last) + 100):
            await check_mended(chat, b"".join(whole), last[:size].ljust(total, b"\0"), SAID[:before], caplog)


async def test_a_torn_end_that_is_longer_than_one_read(chat, caplog):
    first, last = await chat.say("first", "long " * 20_000)
    await check_mended(chat, first, last[:-10], ["first"], caplog)


async def test_clearing_a_history_removes_its_torn_bytes(chat, caplog):
    first, last = await chat.say("first", "second")
    await check_mended(chat, first, last[:-10], ["first"], caplog)
    await chat.store.clear("chat")
    assert (chat.path.exists(), chat.aside.exists()) == (False, False)


async def test_a_missing_last_line_end(folder, vault, encrypt_state, caplog):
    chat = Chat(folder, vault, "json", encrypt_state=encrypt_state)
    chat.path.write_bytes(b"".join(await chat.say(*SAID))[:-1])
    assert await chat.texts() == SAID

    await chat.say("next")

    assert (await chat.texts(), len(await chat.bare.get_messages("chat"))) == ([*SAID, "next"], 4)
    assert (chat.aside.exists(), caplog.messages) == (False, [])


async def test_damage_to_every_byte_in_turn_loses_no_message(chat):
    data = b"".join(await chat.say(*SAID[:2]))
    for at in range(0, len(data), STEP):
        chat.path.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
        try:
            texts = await chat.texts()
        except VaultError:
            continue
        assert texts == SAID[:2] if chat.store.encrypt_state else len(texts) == 2, at


@pytest.mark.parametrize("properties", [{}, {"n": 0}, {"n": 0.0}], ids=["plain", "ends in a zero", "in eight"])
def test_any_damaged_length_is_an_error(properties):
    msgpack = HistoryFormat(is_json=False)
    entry = msgpack.encode([Message("user", ["text"], additional_properties=properties).to_dict()])
    data = entry * 3
    assert len(msgpack.parse(data)[0]) == 3
    for at in (start + offset for start in range(0, len(data), len(entry)) for offset in range(4)):
        for value in set(range(256)) - {data[at]}:
            with pytest.raises(ValueError, match="history"):
                msgpack.parse(data[:at] + bytes([value]) + data[at + 1 :])


DAMAGE = {
    "a torn message that another follows": lambda one, two: one + two[:-200] + one,
    "zeros before the last message": lambda one, two: one + bytes(len(two)) + one,
    "garbage over a message's start": lambda one, two: one + b"\0\1\0\0\xdb\0\1\0\0" + two[9:] + one,
    "garbage at the end": lambda one, two: one + b"not a message",
}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_other_damage_stays_an_error_and_an_append_cuts_nothing_off(chat, damage):
    chat.path.write_bytes(data := DAMAGE[damage](*await chat.say("first", f"{TOKEN} " * 50)))
    for call in (chat.texts, lambda: chat.say("next")):
        with pytest.raises(StorageError):
            await call()
    assert (chat.path.read_bytes(), chat.aside.exists()) == (data, False)
