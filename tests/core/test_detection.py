"""Credentials that nobody wrapped: what `scan` would report, a save protects, and a load returns byte for byte."""

import asyncio
import base64
import collections
import dataclasses
import html
import json
import pickle
import random
import re
import tempfile
import threading
from pathlib import Path
from urllib.parse import quote, quote_plus

import pytest
from agent_framework import (
    Content,
    FileCheckpointStorage,
    FileSessionStore,
    InMemoryCheckpointStorage,
    Message,
    SecretString,
    SessionStore,
    register_checkpoint_type,
)
from hypothesis import given, settings
from hypothesis import strategies as st

from checkpoint_vault import SetupError, UnprotectableError, Vault, VaultedCheckpointStorage, VaultedSessionStore
from checkpoint_vault._framework import encode_checkpoint_value
from checkpoint_vault.backends import SQLiteBackend
from checkpoint_vault.maintenance import scan
from checkpoint_vault.vault import memory
from tests.core.models import Box, Pair, Slotted, same
from tests.core.test_sessions import Remote, session
from tests.detect.formats import samples
from tests.scan.samples import noise
from tests.support.data import TOKEN, assert_no_cleartext, checkpoint, error_chain_text, holds, records, round_trip

K = 'p@ss/w0rd+Zq81"x'
PLAIN = "purple-walrus-dishwasher"
"""No rule knows it, so only the memory of known values can protect it."""
GITHUB = "ghp" + "_" + noise(36)
PEM = "\n".join(["-----BEGIN " + "PRIVATE KEY-----", noise(64), "-----END " + "PRIVATE KEY-----"])
ACCOUNT_KEY = noise(86) + "=="


def b64(text):
    return base64.b64encode(text.encode()).decode()


COPY_KINDS = {
    **{f"basic, user of {n}": (K, "Basic " + b64("svc12"[:n] + ":" + K)) for n in (3, 4, 5)},
    "echo": (K, b64(K + "\n")),
    "url-safe": (K + "~~~", base64.urlsafe_b64encode(f"{K}~~~".encode()).decode()),
    "url": (K, f"https://host.example/?q={quote(K, safe='')}"),
    "form": (K + " y", f"q={quote_plus(K + ' y')}"),
    "json": (K, json.dumps({"q": K})),
    "html": (K, f"<td>{html.escape(K)}</td>"),
    "hex": (K, K.encode().hex()),
    "pem in json": (PEM, json.dumps({"text": PEM})),
    "without its line end": (K + "\n", K),
    "the token of a header": ("Bearer " + PLAIN, f"it is {PLAIN}"),
    "the password of a url": (f"postgresql://app:{PLAIN}@db.example/app", PLAIN),
    "short": ("48213", "pin 48213"),
}
UNWRAPPED = {
    "connection string": (ACCOUNT_KEY, f"DefaultEndpointsProtocol=https;AccountName=a;AccountKey={ACCOUNT_KEY};"),
    ".env": (PLAIN, f"DEBUG=1\r\nDB_PASSWORD={PLAIN}\r\n"),
    "database url": (PLAIN, f"Connected to postgresql://app:{PLAIN}@db.example/app"),
    "oauth reply": (noise(17), json.dumps({"access_token": noise(17), "expires_in": 3600})),
    "pasted": (GITHUB, f"use {GITHUB} please"),
}


class Place:
    """A wrapper of either kind, with the bytes that its store holds."""

    def __init__(self, kind, folder, vault):
        self.folder, self.vault, self.is_session = folder, vault, "session" in kind
        self.inner = {
            "file": lambda: FileCheckpointStorage(folder),
            "memory": InMemoryCheckpointStorage,
            "session file": lambda: FileSessionStore(folder),
            "session memory": SessionStore,
            "session remote": Remote,
        }[kind]()

    async def round_trip(self, state, **options):
        options = {"encrypt_state": False} | options
        if self.is_session:
            await VaultedSessionStore(self.inner, self.vault, **options).set("c1", session(**state))
            return (await VaultedSessionStore(self.inner, self.vault, **options).get("c1")).state
        await VaultedCheckpointStorage(self.inner, self.vault, **options).save(checkpoint(state=state))
        return (await VaultedCheckpointStorage(self.inner, self.vault, **options).load("c1")).state

    def holds(self, text):
        if (path := self.folder / "c1.json").exists():
            stored = path.read_bytes()
        else:
            stored = pickle.dumps(self.inner._sessions if self.is_session else self.inner._checkpoints)
        return any(holds(stored, spelling.encode()) for spelling in (text, json.dumps(text)[1:-1]))


@pytest.fixture
def in_memory(vault):
    return VaultedCheckpointStorage(InMemoryCheckpointStorage(), vault, encrypt_state=False)


@pytest.fixture(params=["file", "memory", "session file", "session memory", "session remote"])
def place(request, folder, vault):
    return Place(request.param, folder, vault)


@pytest.mark.parametrize("case", COPY_KINDS)
async def test_a_copy_of_a_known_value(place, case):
    secret, copy = COPY_KINDS[case]
    state = {"k": SecretString(secret), "note": copy, "chat": [Message("user", [copy])]}
    loaded = await place.round_trip(state, detect=False)
    assert (loaded["note"], loaded["chat"][0].text) == (copy, copy)
    assert not place.holds(copy)


async def test_the_search_for_stored_bytes_sees_what_is_there(place):
    await place.round_trip({"k": SecretString("48213"), "note": "1482130", "chat": [Message("user", [K])]})
    assert (place.holds("1482130"), place.holds(K)) == (True, True)


@pytest.mark.parametrize("then", [{}, {"k": SecretString("a-refreshed-token")}], ids=["has left", "was refreshed"])
async def test_a_copy_stays_protected_after_its_secret_has_gone(place, then):
    await place.round_trip({"k": SecretString(PLAIN)}, detect=False)
    state = then | {"note": "Bearer " + PLAIN}
    assert await place.round_trip(state, detect=False) == state
    assert not place.holds(PLAIN)


@pytest.mark.parametrize("encrypt_state", [False, True])
@pytest.mark.parametrize("learns_by", ["save", "load"])
async def test_one_store_tells_another_of_its_scope_alone(bare, vault, vault_path, key, learns_by, encrypt_state):
    with Vault(vault_path, key=key) as other:
        through = vault if learns_by == "save" else other
        saver = VaultedCheckpointStorage(bare, through, scope="a", encrypt_state=encrypt_state)
        await saver.save(checkpoint(state={"k": SecretString(PLAIN)}))
    if learns_by == "load":
        await VaultedCheckpointStorage(bare, vault, scope="a", encrypt_state=False).load("c1")
    for scope, is_known in [("b", False), ("a", True)]:
        sessions = Place("session memory", Path("absent"), vault)
        await sessions.round_trip({"note": PLAIN}, scope=scope)
        assert sessions.holds(PLAIN) is not is_known


async def test_a_marked_value_counts_in_every_scope(place, vault):
    secret = SecretString(K)
    assert (vault.mark_secret(PLAIN), vault.mark_secret(secret)) == (PLAIN, secret)
    state = {"a": f"minted {PLAIN}", "b": b64(K)}
    assert await place.round_trip(state, scope="tenant", detect=False) == state
    assert not any(map(place.holds, (PLAIN, K)))
    with pytest.raises(SetupError, match="not a int"):
        vault.mark_secret(7)


async def test_ten_thousand_values_are_remembered(in_memory):
    values = [f"value-number-{n:05}" for n in range(10_000)]
    await round_trip(in_memory, list(map(SecretString, values)))
    await in_memory.save(checkpoint(state={"notes": [f"was {value}" for value in values[::500]]}))
    assert all(note.startswith("vault:") for note in in_memory._store.bare._checkpoints["c1"].state["notes"])


async def test_the_least_recently_used_scope_is_forgotten_with_one_warning(vault, monkeypatch, caplog):
    monkeypatch.setattr(memory, "MAX_SCOPES", 2)
    for scope in "abacd":
        await Place("memory", Path("absent"), vault).round_trip({"k": SecretString(PLAIN)}, scope=scope)
    for scope, is_known in [("c", True), ("b", False)]:
        await (place := Place("memory", Path("absent"), vault)).round_trip({"note": PLAIN}, scope=scope)
        assert place.holds(PLAIN) is not is_known
    assert caplog.text.count("memory of secrets is full") == 1


@pytest.mark.parametrize("case", UNWRAPPED)
async def test_a_credential_that_was_never_wrapped(place, case):
    credential, text = UNWRAPPED[case]
    result = Message("tool", [Content.from_function_result("call_1", result=text)])
    loaded = await place.round_trip({"note": text, "chat": [result, Message("user", [text])]})
    assert (loaded["note"], loaded["chat"][0].contents[0].result, loaded["chat"][1].text) == (text, text, text)
    assert not place.holds(credential)


@pytest.mark.parametrize("spell", [dict, json.dumps], ids=["dict", "json"])
async def test_a_tool_calls_arguments_and_their_echo(place, spell):
    call = Content.from_function_call("call_1", "connect", arguments=spell({"api_key": PLAIN}))
    loaded = await place.round_trip({"chat": [Message("assistant", [call]), Message("assistant", [f"Used {PLAIN}."])]})
    assert loaded["chat"][0].contents[0].arguments == spell({"api_key": PLAIN})
    assert not place.holds(PLAIN)
    assert await place.round_trip({"later": f"It was {PLAIN}."}) == {"later": f"It was {PLAIN}."}
    assert not place.holds(PLAIN)


async def test_a_false_alarm_comes_back_byte_for_byte(place, vault_path):
    signature = "E" + noise(300)
    reasoning = Content.from_text_reasoning(text="thinking\r\n", protected_data=signature)
    image = Content.from_data(base64.b64decode("AKIA" + noise(16).upper() + "++++" + noise(4000)), "image/png")
    saved = Message("assistant", [reasoning, image])
    [loaded] = (await place.round_trip({"chat": [saved]}, detect=["AKIA", signature[:9]]))["chat"]
    assert loaded.to_dict() == saved.to_dict()
    assert (len(records(vault_path)), place.holds(signature)) == (1, False)


async def test_the_values_of_detect(place):
    state = {"pasted": GITHUB, "own": "ticket ACME-77"}
    for detect, stays in [(False, [True, True]), (None, [False, True]), ([re.compile(r"ACME-\d+")], [False, False])]:
        assert await place.round_trip(state, detect=detect) == state
        assert list(map(place.holds, state.values())) == stays
    assert await place.round_trip(state, detect=iter(["ACME"])) == state
    assert not place.holds("ACME")
    for wrong in ("ACME", ["("], 7):
        with pytest.raises(SetupError):
            await place.round_trip(state, detect=wrong)


async def test_config_only_guesses_only_if_asked_and_then_refuses(place, encrypt_state):
    await place.round_trip({"pasted": GITHUB})
    options = {"config_only": True, "encrypt_state": encrypt_state}
    other = Place("memory", Path("absent"), place.vault)
    assert await other.round_trip({"pasted": GITHUB}, **options) == {"pasted": GITHUB}
    with pytest.raises(UnprotectableError, match=r"state\['pasted'\].*looks like a credential") as caught:
        await place.round_trip({"pasted": GITHUB}, detect=True, **options)
    assert GITHUB not in error_chain_text(caught.value)


@pytest.mark.parametrize("kind", ["file", "memory", "session file", "session remote"])
async def test_text_too_large_for_a_record_is_saved(kind, folder, vault_path, key, tmp_path):
    backend = SQLiteBackend(vault_path)
    backend.max_record_size = 2**16
    with Vault(backend, key=key, create=True) as vault:
        place = Place(kind, folder, vault)
        results = [Message("tool", [f"{'row ' * 10_000}{GITHUB} {n}"]) for n in range(3)]
        loaded = await place.round_trip({"k": SecretString(TOKEN), "chat": results})
    backend.close()
    assert [each.text for each in loaded["chat"]] == [each.text for each in results]
    assert loaded["k"] == SecretString(TOKEN)
    assert not any(map(place.holds, (GITHUB, TOKEN, "row row row")))
    assert_no_cleartext(tmp_path, GITHUB, TOKEN)


@dataclasses.dataclass(frozen=True)
class Unregistered:
    token: str


class Label(str):
    pass


async def test_a_guess_in_what_the_store_writes_as_text_loads_as_saved_or_as_that_text(place):
    keys = [Unregistered(GITHUB), (GITHUB, 1)]
    state = {"by key": dict.fromkeys(keys, 1)}
    if not place.is_session:
        state["label"] = Label("hello")
        state["label"].token = GITHUB
    loaded = await place.round_trip(state)
    assert [got in (key, str(key)) for got, key in zip(loaded["by key"], keys, strict=True)] == [True, True]
    assert loaded.get("label") == state.get("label")
    assert not place.holds(GITHUB)


class Pickling(SessionStore):
    async def get(self, session_id):
        return pickle.loads(self._sessions[session_id]) if session_id in self._sessions else None

    async def set(self, session_id, session):
        self._sessions[session_id] = pickle.dumps(session)


class Summarised(Box):
    def to_dict(self):
        return {"has_item": True}


async def test_a_guess_that_the_session_codec_would_drop_is_neither_lost_nor_readable(vault, encrypt_state):
    store = VaultedSessionStore(inner := Pickling(), vault, encrypt_state=encrypt_state)
    await store.set("s", session(o=Summarised(GITHUB)))
    assert (await store.get("s")).state == {"o": Summarised(GITHUB)}
    assert not holds(inner._sessions["s"], GITHUB.encode())


async def test_a_loaded_copy_is_no_guess(vault, vault_path, key):
    with Vault(vault_path, key=key) as earlier:
        first = VaultedSessionStore(inner := Pickling(), earlier, encrypt_state=False)
        await first.set("s", session(k=SecretString(PLAIN)))
        await first.set("s", session(copy=f"x {PLAIN}"))
    store = VaultedSessionStore(inner, vault, encrypt_state=False, detect=False)
    await store.set("s", session(box=Box((await store.get("s")).state["copy"])))
    assert (await store.get("s")).state == {"box": Box(f"x {PLAIN}")}
    assert not holds(inner._sessions["s"], PLAIN.encode())


async def test_a_short_secret_refuses_no_other_save(bare, vault):
    await VaultedCheckpointStorage(bare, vault).save(checkpoint(state={"k": SecretString("user")}))
    strict = VaultedCheckpointStorage(bare, vault, config={"PW": "admin"}, config_only=True)
    assert (await round_trip(strict, Message("user", ["ask the admin"]))).text == "ask the admin"
    store = VaultedSessionStore(Pickling(), vault)
    await store.set("s", session(box=Box("a user asked")))
    assert (await store.get("s")).state == {"box": Box("a user asked")}


async def test_a_refusal_withholds_a_key_that_is_a_credential_by_name(storage):
    with pytest.raises(UnprotectableError) as caught:
        await storage.save(checkpoint(state={"by": {PLAIN: SecretString("x" * 2**21)}, "db": {"password": PLAIN}}))
    assert "state['by'][<secret>]" in str(caught.value)


async def test_a_guess_in_what_cannot_be_pickled_is_never_left_readable(in_memory):
    class Client:
        def __init__(self):
            self.header, self.lock = GITHUB, threading.Lock()

        def __deepcopy__(self, memo):
            return self

    with pytest.raises(UnprotectableError, match=r"state\['client'\]") as caught:
        await in_memory.save(checkpoint(state={"client": Client()}))
    assert GITHUB not in error_chain_text(caught.value)
    assert await in_memory.list_checkpoint_ids(workflow_name="flow") == []


async def test_a_guess_in_a_routing_field_fails_no_save(any_storage):
    assert await any_storage.save(checkpoint(noise(40), workflow=GITHUB)) == noise(40)


class OtherLibrarysSecret:
    __slots__ = ("_value",)

    def __init__(self, value):
        self._value = value


class Settings:
    def __init__(self, name, value):
        setattr(self, name, value)


for cls in (OtherLibrarysSecret, Settings):
    register_checkpoint_type(cls)

KEEPS_DICT_TYPES = bool(encode_checkpoint_value(collections.OrderedDict()))  # core 1.19 stores a plain dict
names = st.sampled_from(["password", "api_key", "Authorization", "token", "X-Api-Key", "note", "name", "value"])
credentials = st.sampled_from([sample[-1] for sample in samples(random.Random(0))][::3])
texts = credentials | st.sampled_from([PLAIN, "hunter2", noise(17), "", "changeme"]) | st.text(max_size=12)
leaves = texts | texts.map(str.encode) | st.integers(0, 3) | texts.map(SecretString) | st.none()
json_texts = st.dictionaries(names, texts | st.lists(texts, max_size=2), max_size=2).map(json.dumps)


def containers(inner):
    return (
        st.lists(inner, max_size=3)
        | st.dictionaries(names | texts, inner, max_size=3)
        | st.tuples(names, inner).map(lambda pair: [list(pair)])
        | st.fixed_dictionaries({"name": names, "value": inner})
        | st.builds(lambda text, part: Message("user", [text], additional_properties=part), texts, json_dicts)
    )


def objects(inner):
    pairs = st.dictionaries(names, inner, max_size=2)
    return (
        containers(inner)
        | st.tuples(names, inner)
        | st.builds(Settings, names, inner)
        | st.builds(Pair, inner, inner)
        | st.one_of(*(inner.map(wrap) for wrap in (Box, Slotted, lambda part: collections.deque([part]))))
        | pairs.map(collections.OrderedDict if KEEPS_DICT_TYPES else dict)
        | st.sets(texts, max_size=1)
        | texts.map(OtherLibrarysSecret)
        | st.dictionaries(names, texts, max_size=2).map(pickle.dumps)
        | texts.map(lambda text: bytearray(text.encode()))
    )


json_dicts = st.dictionaries(names, texts | json_texts, max_size=2)
STATES = {
    "file": st.recursive(leaves | json_texts, objects, max_leaves=8),
    "session file": st.recursive(texts | json_texts | texts.map(SecretString), containers, max_leaves=8),
}


@pytest.mark.filterwarnings("ignore:Generating overly large repr")
@pytest.mark.parametrize("kind", STATES)
def test_scan_finds_nothing_in_what_the_wrapper_stored(tmp_path, key, kind):
    outcomes = collections.Counter()

    @settings(max_examples=200)
    @given(st.dictionaries(names, STATES[kind], min_size=1, max_size=2))
    def check(state):
        with Vault(":memory:", key=key, create=True) as vault:
            place = Place(kind, Path(tempfile.mkdtemp(dir=tmp_path)), vault)
            assert same(asyncio.run(place.round_trip(state)), state)
            report = scan(place.folder)
            assert (report.scanned, report.findings, report.unreadable) == (1, (), ())
            outcomes[place.holds("vault:")] += 1

    check()
    assert outcomes[True] > 100
