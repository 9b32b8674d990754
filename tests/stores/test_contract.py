"""What holds for every wrapper, in both modes."""

import asyncio
import multiprocessing
import os
import signal

import pytest
from agent_framework import FileHistoryProvider, Message

from checkpoint_vault import IntegrityError, RecordMissingError, Vault, VaultedHistoryProvider
from checkpoint_vault.maintenance import rotate
from checkpoint_vault.stores import protector_of
from checkpoint_vault.vault import Role, records_of
from tests.support.data import MARKER, holds, records
from tests.support.platforms import is_private, needs_posix

from .places import PLACES, github_token, labels, lose_records


@pytest.fixture(params=PLACES, ids=lambda place: place.__name__)
def unconnected(request):
    return request.param(request)


@pytest.fixture
async def place(unconnected):
    async with unconnected.connected():
        yield unconnected


async def test_round_trip_with_no_cleartext(place, vault, vault_path, encrypt_state):
    store, token, marked = place.wrap(vault, encrypt_state=encrypt_state), github_token(), "plain-looking word"
    texts = [
        f"use {token}\r\n \u2028é",
        f"say {vault.mark_secret(marked)}",
        f'{{"{MARKER}": {{"format": 1, "record": null}}}}\nnot ours',
        f"vault:{'0' * 32}:0",
        "nothing to hide",
    ]
    for number, text in enumerate(texts):
        await place.put(store, f"id{number}", text)

    another = place.wrap(vault, encrypt_state=encrypt_state)
    assert [await place.get(another, f"id{number}") for number in range(len(texts))] == texts
    for secret in (token, marked):
        assert not holds(place.stored() + vault_path.read_bytes(), secret.encode())
    assert [(label.role, label.place.kind) for label in labels(vault_path)] == [(Role.KEY, place.kind)]
    if protector_of(store).store.folder:
        assert all(map(is_private, (place.folder, *place.folder.rglob("*"))))
    assert holds(place.stored(), b"nothing to hide") is not encrypt_state


async def test_wrong_scope_and_missing_record(place, vault, vault_path, encrypt_state):
    store = place.wrap(vault, scope="ann", encrypt_state=encrypt_state)
    await place.put(store, "one", github_token())

    with pytest.raises(IntegrityError, match="another scope"):
        await place.get(place.wrap(vault, scope="bob", encrypt_state=encrypt_state), "one")
    lose_records(vault, vault_path)
    with pytest.raises(RecordMissingError):
        await place.get(store, "one")


async def test_rotation(place, vault, vault_path, key, encrypt_state):
    token = github_token()
    await place.put(place.wrap(vault, encrypt_state=encrypt_state), "one", token)
    before = records(vault_path)

    rotate(vault)

    assert records(vault_path).keys() == before.keys()
    assert records(vault_path) != before
    with Vault(vault_path, key=key) as reopened:
        assert await place.get(place.wrap(reopened, encrypt_state=encrypt_state), "one") == token


async def test_data_from_before_the_wrapper(place, vault):
    await place.put(place.bare, "old", "from before")

    for option in ({"encrypt_state": False}, {"allow_unencrypted": True}, {"write_unprotected": True}):
        assert await place.get(place.wrap(vault, **option), "old") == "from before"
    with pytest.raises(IntegrityError, match=r"migrate.*allow_unencrypted=True.*encrypt_state=False"):
        await place.get(place.wrap(vault), "old")


async def test_write_unprotected_saves_what_a_worker_without_the_wrapper_loads(place, vault, vault_path):
    await place.put(place.wrap(vault, write_unprotected=True), "one", token := github_token())
    assert (await place.get(place.bare, "one"), records(vault_path)) == (token, {})


async def test_a_secret_that_is_a_word_of_the_format(place, vault):
    store = place.wrap(vault, encrypt_state=False)
    for number, word in enumerate(["user", "contents", "title", "function_call", "text", "type"]):
        await place.put(store, f"id{number}", f"it is {vault.mark_secret(word)}")
        assert await place.get(store, f"id{number}") == f"it is {word}"


async def test_a_repeated_message_costs_no_other(vault, folder):
    """Core 1.19 drops a repeat wherever it stands in a batch, and later versions only at the start."""
    bare, token = FileHistoryProvider(folder), github_token()
    store = VaultedHistoryProvider(bare, vault)
    for texts in ([token, "done"], ["thanks", "done"]):
        for provider, id_ in ((bare, "bare"), (store, "ours")):
            await provider.save_messages(id_, [Message("user", [texts[0]]), Message("assistant", [texts[1]])])
    ours, expected = await store.get_messages("ours"), await bare.get_messages("bare")
    assert [message.text for message in ours] == [message.text for message in expected]


async def test_a_text_too_large_for_a_record(place, vault, encrypt_state, monkeypatch):
    monkeypatch.setattr(records_of(vault).backend, "max_record_size", 4096)
    store, token = place.wrap(vault, encrypt_state=encrypt_state), github_token()
    await place.put(store, "one", text := f"{token} " + "long " * 2000)
    assert await place.get(store, "one") == text
    assert not holds(place.stored(), token.encode())


async def test_a_failed_save_is_reported(place, vault):
    failures = []
    store = place.wrap(vault, config_only=True, detect=True, on_save_error=lambda error, id_: failures.append(error))
    with pytest.raises(Exception, match="config_only") as raised:
        await place.put(store, "one", github_token())
    assert failures == [raised.value]


@needs_posix("fork")
def test_a_kill_before_the_write_leaves_the_earlier_document(unconnected, vault_path, key, encrypt_state):
    place, first, second = unconnected, github_token(), github_token()
    if not place.is_shared:
        pytest.skip("the store dies with its process")

    async def run(work):
        with Vault(vault_path, key=key, create=True) as vault:
            async with place.connected():
                return await work(place.wrap(vault, encrypt_state=encrypt_state))

    async def save_and_die(store):
        await place.put(store, "one", first)
        protector_of(store).store.write = lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL)
        await place.put(store, "one", second)

    child = multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(run(save_and_die)))
    child.start()
    child.join(60)

    assert child.exitcode == -signal.SIGKILL
    assert asyncio.run(run(lambda store: place.get(store, "one"))) == first
    assert not holds(place.stored(), second.encode())
