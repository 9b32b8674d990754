"""Over generated graphs, the wrapper returns what the bare storage does, with secrets intact."""

import asyncio
import collections
import dataclasses
import pickle
import tempfile
from pathlib import Path

import pytest
from agent_framework import FileCheckpointStorage, InMemoryCheckpointStorage, Message, SecretString
from agent_framework.exceptions import WorkflowCheckpointException
from hypothesis import example, given, settings
from hypothesis import strategies as st
from pydantic import SecretBytes, SecretStr

from checkpoint_vault import Vault, VaultedCheckpointStorage
from checkpoint_vault.keys import FileKey
from tests.core import models
from tests.support.data import MARKER, assert_no_cleartext, checkpoint

KINDS = {
    "string": SecretString,
    "str": SecretStr,
    "subclass": models.ApiKey,
    "bytes": lambda text: SecretBytes(text.encode()),
}
TEXTS = [f"generated-secret-{n}" for n in range(3)]

# A recipe is built twice: with secrets for the wrapper, and with plain tags in their place for the bare storage.
secrets = st.tuples(st.just("secret"), st.sampled_from(list(KINDS)), st.sampled_from(TEXTS))
texts = st.text(max_size=5) | st.sampled_from(["__pickled__", "__type__", MARKER, "1", f"vault:{'0' * 32}:0"])
keys = secrets | st.tuples(st.just("plain"), texts | st.integers(0, 2))
scalars = st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.binary(max_size=4) | texts
leaves = (
    secrets
    | st.tuples(st.just("plain"), scalars | st.sampled_from([models.Colour.RED, SecretString, models.Box]))
    | st.tuples(st.just("copy"), st.sampled_from(TEXTS), st.booleans())
    | st.tuples(st.just("dict"), st.just([(("plain", "chat"), ("chat",))]))
    | st.tuples(st.just("again"), st.integers(0, 20))
    | st.tuples(st.sampled_from(["set", "frozenset"]), st.lists(keys, max_size=1))
)
recipes = st.recursive(
    leaves,
    lambda inner: (
        st.tuples(st.sampled_from(["list", "tuple", "deque"]), st.lists(inner, max_size=4))
        | st.tuples(st.just("dict"), st.lists(st.tuples(keys, inner), max_size=4))
        | st.tuples(st.sampled_from(["box", "slotted", "message", "node", "unregistered"]), inner)
    ),
    max_leaves=15,
)


def tag(kind, text):
    return f"<{kind} {text}>"


def build(recipe, make_secret, made):
    """`again` repeats an earlier object. A node is listed before its content, which so makes cycles."""
    kind, *parts = recipe

    def inner(part):
        return build(part, make_secret, made)

    match kind:
        case "secret":
            return make_secret(*parts)
        case "plain":
            return parts[0]
        case "copy":
            return f"Bearer {parts[0]}".encode() if parts[1] else f"Bearer {parts[0]}"
        case "again":
            return made[parts[0] % len(made)] if made else None
        case "node":
            made.append(node := models.Node())
            node.item = inner(parts[0])
            return node
        case "dict":
            distinct = {key[-1]: (key, item) for key, item in parts[0]}
            value = {inner(key): inner(item) for key, item in distinct.values()}
        case "chat":
            value = [Message("user", [str(n)]) for n in range(32)]
        case "message":
            value = Message("user", ["hello"])
            value.additional_properties["k"] = inner(parts[0])
        case "box" | "slotted" | "unregistered":
            value = {"box": models.Box, "slotted": models.Slotted, "unregistered": models.Unregistered}[kind](
                inner(parts[0])
            )
        case _:
            value = {"list": list, "tuple": tuple, "deque": collections.deque, "set": set, "frozenset": frozenset}[
                kind
            ](map(inner, parts[0]))
    made.append(value)
    return value


def shape(value, path=()):
    """A comparable form, in which a secret is the tag that the bare storage was given in its place."""
    if isinstance(value, SecretBytes):
        return tag("bytes", value.get_secret_value().decode())
    for kind, cls in KINDS.items():
        if type(value) is cls:
            return tag(kind, value.get_secret_value())
    if isinstance(value, str | type):
        return value
    if id(value) in path:
        return "cycle", path.index(id(value))
    if isinstance(value, dict):
        parts = [part for pair in value.items() for part in pair]
    elif isinstance(value, list | tuple | set | frozenset | collections.deque):
        parts = list(value)
    elif isinstance(value, Message):
        parts = [value.text, value.additional_properties]
    elif hasattr(value, "item"):
        parts = [value.item]
    else:
        return type(value), value
    return type(value), [shape(part, (*path, id(value))) for part in parts]


def checkpoint_of(recipe, make_secret):
    made = []
    state = {"value": build(recipe, make_secret, made), "known": [make_secret("string", text) for text in TEXTS]}
    return checkpoint(state=state, metadata={"again": made[:2]})


async def outcome(storage, saved):
    try:
        await storage.save(saved)
    except WorkflowCheckpointException:
        return "refused"
    return shape(dataclasses.replace(await storage.load("c1")).to_dict())


@pytest.mark.parametrize("medium", ["file", "memory", "encrypted"])
def test_the_wrapper_agrees_with_the_bare_storage(tmp_path, medium):
    outcomes = collections.Counter()

    @settings(max_examples=150)
    @given(recipes)
    @example(
        ("node", ("dict", [(("secret", "string", TEXTS[0]), ("again", 0)), (("plain", "__pickled__"), ("plain", 1))]))
    )
    def check(recipe):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        bare = FileCheckpointStorage(folder / "bare") if medium == "file" else InMemoryCheckpointStorage()
        inner = InMemoryCheckpointStorage() if medium == "memory" else FileCheckpointStorage(folder / "wrapped")
        # One payload keeps keys and sharing as they are, so the storage to compare with is the one in memory.
        allowed = ["tests.core.models:Unregistered"] if medium == "encrypted" else []
        wrapper = VaultedCheckpointStorage(inner, vault, encrypt_state=bool(allowed), allowed_checkpoint_types=allowed)
        tagged, real = checkpoint_of(recipe, tag), checkpoint_of(recipe, lambda kind, text: KINDS[kind](text))
        real.timestamp = tagged.timestamp
        before = shape(real.to_dict())

        expected, actual = asyncio.run(outcome(bare, tagged)), asyncio.run(outcome(wrapper, real))

        assert actual == expected
        assert shape(real.to_dict()) == before
        outcomes[actual == "refused"] += 1
        if medium == "memory":
            (folder / "memory").write_bytes(pickle.dumps(inner._checkpoints))
        if actual != "refused":
            assert_no_cleartext(folder if medium == "memory" else folder / "wrapped", *TEXTS)

    with Vault(":memory:", key=FileKey(tmp_path / "root.key"), create=True) as vault:
        check()
    assert outcomes[False] > 90
