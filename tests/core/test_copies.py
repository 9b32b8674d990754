"""Plain values that contain a secret move into the vault whole."""

import enum
import pickle

import pytest
from agent_framework import Message, SecretString, register_checkpoint_type
from hypothesis import given
from hypothesis import strategies as st
from pydantic import SecretBytes

from checkpoint_vault import UnprotectableError, VaultedCheckpointStorage
from checkpoint_vault.redaction.contents import Contents
from checkpoint_vault.redaction.entries import Entry
from checkpoint_vault.redaction.matcher import Matcher
from checkpoint_vault.redaction.remembered import Remembered
from tests.core.models import Box
from tests.support.data import TOKEN, assert_no_cleartext, checkpoint, error_chain_text, files_holding, round_trip

HEADER = f"Bearer {TOKEN}"


class Scheme(enum.StrEnum):
    BEARER = HEADER


register_checkpoint_type(Scheme)

COPIES = {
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


@pytest.mark.parametrize("case", COPIES)
async def test_a_copy_comes_back_as_the_same_plain_value(any_storage, tmp_path, case):
    _, loaded = await round_trip(any_storage, [SecretString(TOKEN), COPIES[case]])
    assert type(loaded) is type(COPIES[case])
    assert repr(loaded) == repr(COPIES[case])
    assert_no_cleartext(tmp_path)


async def test_a_str_subclass_that_is_a_copy(any_storage, tmp_path):
    _, loaded, box = await round_trip(any_storage, [SecretString(TOKEN), Scheme.BEARER, Box(Scheme.BEARER)])
    assert (loaded, type(box.item)) == (HEADER, Scheme)
    assert_no_cleartext(tmp_path)


async def test_a_copy_stays_protected_when_its_config_value_has_changed(bare, vault, tmp_path):
    await VaultedCheckpointStorage(bare, vault, config={"K": TOKEN}).save(
        checkpoint(state={"k": SecretString(TOKEN), "request": Box(HEADER)})
    )
    for turn in range(2):
        resumed = VaultedCheckpointStorage(bare, vault, config={"K": f"todays-value-{turn}"})
        await resumed.save(loaded := await resumed.load("c1"))
        assert loaded.state["request"] == Box(HEADER)
        assert_no_cleartext(tmp_path)


async def test_a_copy_in_chat_text_of_a_secret_held_in_an_object(storage, tmp_path):
    _, message = await round_trip(storage, [Box(SecretBytes(TOKEN.encode())), Message("user", [f"use {TOKEN} now"])])
    assert message.text == f"use {TOKEN} now"
    assert_no_cleartext(tmp_path)


async def test_a_copy_of_a_config_value_needs_no_wrapped_secret_and_keeps_its_old_value(bare, vault, tmp_path):
    config = {"API_KEY": TOKEN}
    storage = VaultedCheckpointStorage(bare, vault, config=config)
    await storage.save(checkpoint(state={"header": HEADER}))
    config["API_KEY"] = "todays-value"
    assert (await storage.load("c1")).state == {"header": HEADER}
    assert_no_cleartext(tmp_path)


@pytest.mark.parametrize(
    ("text", "searched"), [("", False), ("1234567", False), ("äöüäöüä", False), ("12345678", True)]
)
async def test_secrets_shorter_than_eight_characters_are_not_searched_for(storage, bare, text, searched):
    await storage.save(checkpoint(state={"k": SecretString(text), "note": f"it is {text}."}))
    assert (await bare.load("c1")).state["note"].startswith("vault:") is searched


async def test_a_secret_that_is_never_wrapped_is_not_seen(storage, folder):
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


def two_letters(shortest, longest):
    return st.text("ab", min_size=shortest, max_size=longest).map(str.encode)


@given(st.lists(two_letters(8, 14) | two_letters(1, 4).map((b"a" * 130).__add__), max_size=6), st.data(), st.booleans())
def test_the_matcher_agrees_with_a_plain_search(needles, data, many):
    pieces = two_letters(0, 9) | st.just(b"a" * 129) | st.sampled_from([b"", *needles])
    haystack = b"".join(data.draw(st.lists(pieces, max_size=4)))
    padding = [b"unrelated-%d." % n for n in range(100 * many)]
    assert Matcher(needles + padding).search(haystack) == any(needle in haystack for needle in needles)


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


def test_only_so_many_values_are_remembered():
    remembered = Remembered()
    remembered.note(Contents([Entry("str", b"value %d" % n) for n in range(2000)]))
    assert remembered.values() == [b"value %d" % n for n in range(2000 - 1024, 2000)]
    remembered.note(Contents([Entry("bytes", bytes([n]) * 2**20) for n in range(20)]))
    assert [value[0] for value in remembered.values()] == list(range(4, 20))


async def test_a_refusal_withholds_a_key_that_only_an_earlier_load_marks_as_secret(storage):
    await storage.save(checkpoint(state={"k": SecretString(TOKEN), HEADER: 1}))
    loaded = await storage.load("c1")
    del loaded.state["k"]
    loaded.state[HEADER] = SecretBytes(bytes(2**20 + 1))
    with pytest.raises(UnprotectableError, match=r"state\[<secret>\]") as caught:
        await storage.save(loaded)
    assert TOKEN not in error_chain_text(caught.value)
