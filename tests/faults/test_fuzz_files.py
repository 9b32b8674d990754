"""Damaged and hostile files for the readers of a folder: the routing reader and the scanner."""

import asyncio
import base64
import collections
import datetime
import json
import logging
import pickle
import pickletools
import re

import msgspec
import pytest
from agent_framework import Message
from pydantic import SecretStr

from checkpoint_vault.detect.limits import Budget
from checkpoint_vault.detect.pickles import read_pickle
from checkpoint_vault.maintenance import gc, verify
from checkpoint_vault.maintenance.scanning import UnreadableError, find_hits
from checkpoint_vault.stores.checkpoints.listing import ids_of, list_folder, pick_latest
from checkpoint_vault.stores.history.formats import HistoryFormat
from tests.faults.ledger import CANARY, scale
from tests.faults.mutation import fuzz, mutate, mutate_json
from tests.support.data import MARKER

OPCODES = [opcode.code.encode("latin-1") for opcode in pickletools.opcodes if opcode.arg is None]
PIECES = [
    *OPCODES,
    b"\x8c\x07api_key",
    b"\x8c\x0e" + CANARY.encode() + b"-1a2",
    b"K\x01",
    b"h\x00",
    b"h\x01",
    b"ca\nb\n",
]


def stored(data):
    return json.dumps({"state": {"__pickled__": base64.b64encode(data).decode(), "__type__": "x:y"}}).encode()


def search(data):
    for hit in find_hits(data):
        assert isinstance(hit.path, str)


def pickles():
    cycle = [{"api_key": f"{CANARY}-1a2"}]
    cycle.append(cycle)
    values = [
        SecretStr(CANARY),
        Message("user", ["hello"]),
        collections.OrderedDict(password=CANARY.encode(), when=datetime.date(2030, 1, 1)),
        (cycle, {1, "two"}, frozenset([3.0]), bytearray(b"four"), json.dumps({"password": CANARY})),
    ]
    return [pickle.dumps(value, protocol) for value in values for protocol in (0, 2, 5)]


def test_routing_reader(site, ledger):
    folder = site.folders[0]
    path = folder / "checkpoint-kept0.json"
    good, others = path.read_bytes(), {each.stem for each in folder.glob("*.json")} - {path.stem}

    def make(chance):
        return mutate(chance, good[:300]) + good[300:] if chance.random() < 0.5 else mutate_json(chance, good)

    def read(data):
        logging.disable()
        path.write_bytes(data)
        files = list_folder(folder, "flow")
        assert others <= set(ids_of(files, folder))
        pick_latest(files, folder)

    assert fuzz(make, read, scale(400, 5000))


HISTORY = [
    {"type": "message", "role": "user", "contents": [{"type": "text", "text": text}], "additional_properties": {}}
    for text in ("one", "é\n}" * 20, "", "four" * 80)
]


def as_text(value):
    """NaN differs from itself, and the `repr` of a MessagePack extension has its address."""
    return re.sub(r" at 0x[0-9a-fA-F]+>", ">", repr(value))


def read_history(format_, data):
    """An append mends the file by cutting it at the size that was read. That keeps each message, and adds the new."""
    messages, size = format_.parse(data)
    assert as_text(format_.parse(data, 1)) == as_text((messages[-1:], size))
    line_end = b"\n" if format_.is_json and data[:size][-1:] not in (b"", b"\n") else b""
    mended = data[:size] + line_end + format_.encode(HISTORY[:1])
    assert as_text(format_.parse(mended)) == as_text(([*messages, HISTORY[0]], len(mended)))
    return messages


@pytest.mark.parametrize("zeros", [0, 3, 20])
@pytest.mark.parametrize("is_json", [True, False], ids=["JSON", "MessagePack"])
def test_a_history_that_is_torn_at_any_byte_has_its_whole_messages(is_json, zeros):
    """After a power cut, a file can end in zeros. Where they fill a MessagePack entry, only its payload can tell."""
    format_ = HistoryFormat(is_json)
    ends = [len(format_.encode(HISTORY[:count])) for count in range(1, len(HISTORY) + 1)]
    whole = format_.encode(HISTORY)
    for size in range(len(whole) + 1):
        if is_json or not any(size < end <= size + zeros for end in ends):
            count = sum(end - is_json <= size for end in ends)
            assert read_history(format_, whole[:size] + bytes(zeros)) == HISTORY[:count], size


@pytest.mark.parametrize("is_json", [True, False], ids=["JSON", "MessagePack"])
def test_damage_inside_a_history_is_never_taken_for_a_torn_end(is_json):
    format_ = HistoryFormat(is_json)
    parts = [format_.encode([message]) for message in HISTORY]
    lengths = [bytes([0, 1, 0, 0, start, 0, 1, 0, 0]) for start in (0xC6, 0xDB, 0xDD, 0xDF)]

    def make(chance):
        damaged, at = parts.copy(), chance.randrange(len(parts) - 2)
        damaged[at] = mutate(chance, parts[at]) if chance.random() < 0.9 else chance.choice(lengths) + parts[at][9:]
        return b"".join(damaged)

    def read(data):
        assert read_history(format_, data)[-1:] == HISTORY[-1:], "later messages were dropped in silence"

    assert fuzz(make, read, scale(1000, 20_000), ValueError)


@pytest.mark.parametrize("name", ["checkpoint-kept0", "session-kept0"])
def test_a_damaged_file_through_the_wrapper_and_the_commands(site, ledger, name):
    [path] = site.data.rglob(f"{name}.json")
    good = path.read_bytes()

    with site.open() as stores:

        def use(data):
            logging.disable()
            path.write_bytes(data)
            verify(stores.vault, path.parent)
            gc(stores.vault, path.parent)
            wrapper = stores.wrapper(name)
            asyncio.run(wrapper.get(name) if "session" in name else wrapper.list_checkpoints(workflow_name="flow"))

        assert fuzz(lambda chance: mutate_json(chance, good), use, scale(50, 400))


def test_scanner_on_damaged_pickles():
    good = pickles()
    assert fuzz(
        lambda chance: stored(mutate(chance, chance.choice(good))), search, scale(1000, 15_000), UnreadableError
    )


def test_scanner_on_well_formed_nonsense():
    """Opcodes are added for as long as the pickle still reads, so that odd objects reach the search itself."""

    def make(chance):
        program = chance.choice(good)[:-1]
        for _ in range(20):
            longer = program + b"".join(chance.choices(PIECES, k=chance.randint(1, 3)))
            try:
                read_pickle(longer + b".", Budget())
            except UnreadableError:
                continue
            program = longer
        return stored(program + b".")

    good, runs = pickles(), scale(200, 2000)
    assert fuzz(make, search, runs, UnreadableError) < runs


def test_scanner_on_damaged_documents(site, ledger):
    good = [path.read_bytes() for path in sorted(site.data.rglob("*0.json"))] + [stored(pickles()[-1])]
    packed = [msgspec.msgpack.encode(json.loads(data)) for data in good]
    packed += [len(data).to_bytes(4, "big") + data for data in packed]
    assert any(MARKER.encode() in data for data in good)

    def make(chance):
        if chance.random() < 0.4:
            return mutate(chance, chance.choice(packed))
        return mutate_json(chance, chance.choice(good))

    assert fuzz(make, search, scale(600, 8000), UnreadableError)


BOMBS = {
    "doubling tuples": lambda: stored(b"\x8c\x01a" + b"2\x86" * 400 + b"."),
    "doubling keys": lambda: stored(b"}\x8c\x01a" + b"2\x86" * 100 + b"\x8c\x01bs."),
    "doubling lists": lambda: stored(b"]" + b"22e" * 24 + b"."),
    "deep pickle": lambda: stored(b"]" * 100_000 + b"a" * 99_999 + b"."),
    "deep calls": lambda: stored(b"ca\nb\n" + b")R" * 20_000 + b"."),
    "open marks": lambda: stored(b"(" * 100_000 + b"N."),
    "claimed length": lambda: stored(b"\x8e" + (2**40).to_bytes(8, "little") + b"."),
    "memo index": lambda: stored(b"Nr\xff\xff\xff\xff."),
    "long number": lambda: stored(b"L" + b"9" * 1_000_000 + b"\n."),
    "long number as a key": lambda: stored(pickle.dumps({10**20_000: {"password": CANARY}})),
    "one string many times": lambda: stored(pickle.dumps(["sk-" * 100_000] * 50_000)),
    "one list many times": lambda: stored(pickle.dumps([list(range(20_000))] * 20_000)),
    "deep JSON": lambda: b"[" * 1_000_000,
    "deep MessagePack": lambda: b"\x91" * 200_000 + b"\x00",
    "claimed MessagePack": lambda: b"\xdd\xff\xff\xff\xff",
    "near misses": lambda: json.dumps(
        [text * 50_000 for text in ("eyJ", "a://b:", "-----BEGIN ", "Password=")]
    ).encode(),
}


@pytest.mark.parametrize("bomb", BOMBS)
def test_scanner_on_small_files_that_claim_much(bomb):
    fuzz(lambda chance: BOMBS[bomb](), search, 1, UnreadableError)
