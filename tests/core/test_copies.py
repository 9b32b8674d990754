"""Plain values that contain a secret move into the payload whole, in readable mode."""

import enum
import pickle

import pytest
from agent_framework import Message, SecretString, register_checkpoint_type
from pydantic import SecretBytes

from checkpoint_vault import UnprotectableError, VaultedCheckpointStorage
from tests.core.models import Box
from tests.support.data import TOKEN, assert_no_cleartext, checkpoint, error_chain_text, files_holding, round_trip

HEADER = f"Bearer {TOKEN}"


class Scheme(enum.StrEnum):
    BEARER = HEADER


register_checkpoint_type(Scheme)


@pytest.fixture
def storage(readable):
    return readable


COPY_KINDS = {
    "str": HEADER,
    "the bare value": TOKEN,
    "bytes": HEADER.encode(),
    "bytearray": bytearray(HEADER.encode()),
    "key": {"a": 1, HEADER: 2, "z": 3},
    "bytes key": {HEADER.encode(): 1},
    "deep": {"a": [[{"b": HEADER}]]},
    "in an object": Box({HEADER: (HEADER.encode(), {HEADER})}),
    "in a pickle": pickle.dumps([HEADER]),
    "past the size limit of a secret": HEADER + "x" * 2**20,
}


@pytest.mark.parametrize("case", COPY_KINDS)
async def test_a_copy_comes_back_as_the_same_plain_value(any_storage, tmp_path, case):
    _, loaded = await round_trip(any_storage, [SecretString(TOKEN), COPY_KINDS[case]])
    assert type(loaded) is type(COPY_KINDS[case])
    assert repr(loaded) == repr(COPY_KINDS[case])
    assert_no_cleartext(tmp_path)


async def test_a_str_subclass_that_is_a_copy(any_storage, tmp_path):
    _, loaded, box = await round_trip(any_storage, [SecretString(TOKEN), Scheme.BEARER, Box(Scheme.BEARER)])
    assert (loaded, type(box.item)) == (HEADER, Scheme)
    assert_no_cleartext(tmp_path)


async def test_a_copy_stays_protected_when_its_config_value_has_changed(bare, vault, tmp_path):
    await VaultedCheckpointStorage(bare, vault, config={"K": TOKEN}, encrypt_state=False).save(
        checkpoint(state={"k": SecretString(TOKEN), "request": Box(HEADER)})
    )
    for turn in range(2):
        resumed = VaultedCheckpointStorage(bare, vault, config={"K": f"todays-value-{turn}"}, encrypt_state=False)
        await resumed.save(loaded := await resumed.load("c1"))
        assert loaded.state["request"] == Box(HEADER)
        assert_no_cleartext(tmp_path)


async def test_a_copy_in_chat_text_of_a_secret_held_in_an_object(storage, tmp_path):
    _, message = await round_trip(storage, [Box(SecretBytes(TOKEN.encode())), Message("user", [f"use {TOKEN} now"])])
    assert message.text == f"use {TOKEN} now"
    assert_no_cleartext(tmp_path)


async def test_a_copy_of_a_config_value_needs_no_wrapped_secret_and_keeps_its_old_value(bare, vault, tmp_path):
    config = {"API_KEY": TOKEN}
    storage = VaultedCheckpointStorage(bare, vault, config=config, encrypt_state=False)
    await storage.save(checkpoint(state={"header": HEADER}))
    config["API_KEY"] = "todays-value"
    assert (await storage.load("c1")).state == {"header": HEADER}
    assert_no_cleartext(tmp_path)


@pytest.mark.parametrize(
    ("text", "note", "moves"),
    [
        ("", "it is .", False),
        ("123", "it is 123.", False),
        ("48213", "pin 48213", True),
        ("48213", "1482130", False),
        ("12345678", "0123456789", True),
    ],
)
async def test_a_short_secret_counts_only_as_a_word(storage, bare, text, note, moves):
    await storage.save(checkpoint(state={"k": SecretString(text), "note": note}))
    assert (await bare.load("c1")).state["note"].startswith("vault:") is moves


async def test_without_detection_a_secret_that_is_never_wrapped_is_not_seen(bare, vault, folder):
    storage = VaultedCheckpointStorage(bare, vault, detect=False, encrypt_state=False)
    await storage.save(checkpoint(state={"k": SecretString("another-secret"), "object": Box(HEADER)}))
    assert files_holding(folder, TOKEN) == [folder / "c1.json"]


async def test_config_only_refuses_a_copy_with_its_path(bare, vault, encrypt_state):
    storage = VaultedCheckpointStorage(bare, vault, config={"K": TOKEN}, config_only=True, encrypt_state=encrypt_state)
    with pytest.raises(UnprotectableError, match=r"state\['request'\]\.item\['auth'\] is a plain") as caught:
        await storage.save(checkpoint(state={"request": Box({"auth": HEADER})}))
    assert TOKEN not in error_chain_text(caught.value)


async def test_thousands_of_secrets_with_one_prefix(storage, tmp_path):
    texts = [f"sk-proj-{n:08d}-{'x' * (n % 7)}" for n in range(3000)]
    state = {"secrets": list(map(SecretString, texts)), "copies": [Box(f"a {text} b") for text in texts[::100]]}
    await storage.save(checkpoint(state=state | {"near miss": "sk-proj-99999999-"}))
    assert (await storage.load("c1")).state == state | {"near miss": "sk-proj-99999999-"}
    assert_no_cleartext(tmp_path, *texts[::500])
    assert files_holding(tmp_path, "sk-proj-99999999-")


@pytest.mark.parametrize("secrets", [1, 100])
async def test_a_loaded_copy_stays_protected_when_its_secret_is_replaced(storage, tmp_path, secrets):
    others = [SecretString(f"other-secret-{n}") for n in range(secrets - 1)]
    await storage.save(checkpoint(state={"k": [*others, SecretString(TOKEN)], "header": HEADER}))
    loaded = await storage.load("c1")
    del loaded.state["k"]
    await storage.save(loaded)
    assert (await storage.load("c1")).state == {"header": HEADER}
    assert_no_cleartext(tmp_path)
    assert await storage.save(checkpoint("another", {}, workflow=f"named-{TOKEN}")) == "another"


async def test_a_refusal_withholds_a_key_that_only_an_earlier_load_marks_as_secret(storage):
    await storage.save(checkpoint(state={"k": SecretString(TOKEN), HEADER: 1}))
    loaded = await storage.load("c1")
    del loaded.state["k"]
    loaded.state[HEADER] = SecretBytes(bytes(2**20 + 1))
    with pytest.raises(UnprotectableError, match=r"state\[<secret>\]") as caught:
        await storage.save(loaded)
    assert TOKEN not in error_chain_text(caught.value)
