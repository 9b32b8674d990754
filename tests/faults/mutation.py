"""Seeded damage to bytes, text and JSON, and a child process that feeds it to a parser within limits."""

import copy
import json
import random
import resource
import sys
import traceback
from pathlib import Path

from checkpoint_vault import VaultError
from tests.faults.children import in_child
from tests.faults.ledger import CANARY, scale
from tests.support.data import error_chain_text

MIB = 2**20
CPU_SECONDS = scale(60, 300)
GROWTH = 200 * MIB
_BYTES = [
    b"\0",
    b"\xff" * 4,
    b"\x7f\xff\xff\xff",
    b"\xef\xbb\xbf",
    b"\xff\xfe",
    b"\xed\xa0\x80",
    b"9" * 5000,
    b"[" * 3000,
]
_TEXTS = [
    *"\0\r\n\t \"'\\%:/?&=@[]~.-#$\ufeff\ud800\udc80\u0663\u00b2\u0130\u2100",
    "%00",
    "%ff",
    "9" * 5000,
    "nan",
    "1e999",
]
_VALUES = [
    *(None, True, False, 0, 1, 2, -1, 2**32, 2**64, 10**400, 1.0, 1e308, float("inf"), float("nan")),
    *("", "x", "\0", "\ud800", "\u00e9" * 4, "AAAA", "0" * 32, "x" * 70_000, f"vault:{'0' * 32}:0"),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "os:system"),
    *([], {}, [[]], [{}], [None], [0, 0], [-1, -1], [0, 10**9], {"": None}, {"format": 1, "record": None}),
    {"__pickled__": "gAQu", "__type__": "x"},
]


def mutate(chance, data):
    """Change bytes or text in one to three places."""
    for _ in range(chance.choice([1, 1, 2, 3])):
        at = chance.randint(0, len(data))
        end = at + chance.choice([0, 1, 1, 2, 4, 16, len(data)])
        if isinstance(data, bytes):
            pieces = [chance.randbytes(1), chance.randbytes(min(end - at, 16)), chance.choice(_BYTES)]
        else:
            pieces = [chr(chance.randrange(128)), chance.choice(_TEXTS), chance.choice(_TEXTS)]
        source = chance.randint(0, len(data))
        data = data[:at] + chance.choice([*pieces, data[:0], data[source : source + 24]]) + data[end:]
    return data


def mutate_document(chance, document):
    """Replace, remove or respell one or two values anywhere in a JSON document."""
    root = [copy.deepcopy(document)]
    for _ in range(chance.choice([1, 1, 2])):
        holder, key = chance.choice(list(_places(root)))
        action = chance.random()
        if action < 0.15 and holder is not root:
            del holder[key]
        elif action < 0.4 and isinstance(holder[key], str):
            holder[key] = mutate(chance, holder[key])
        else:
            holder[key] = copy.deepcopy(chance.choice(_VALUES))
    return root[0]


def mutate_json(chance, data):
    if chance.random() < 0.3:
        return mutate(chance, data)
    return json.dumps(mutate_document(chance, json.loads(data)), indent=chance.choice([None, 2])).encode()


def _places(holder):
    for key, value in holder.items() if isinstance(holder, dict) else enumerate(holder):
        yield holder, key
        if isinstance(value, dict | list):
            yield from _places(value)


def fuzz(make, parse, runs, errors=VaultError):
    """Call `parse(make(chance))`. Only `errors` may come out, with no secret. Return how often they did."""

    def work():
        peak, refused, escapes = _limit_resources(), 0, {}
        for seed in range(runs):
            given = make(random.Random(seed))
            try:
                parse(given)
            except Exception as error:
                if isinstance(error, errors) and CANARY not in error_chain_text(error):
                    refused += 1
                    continue
                frames = traceback.extract_tb(error.__traceback__)
                frame = next((each for each in reversed(frames) if "checkpoint_vault" in each.filename), frames[-1])
                where = f"{type(error).__name__} at {Path(frame.filename).name}:{frame.lineno}"
                escapes.setdefault(where, f"{where}, seed {seed}: {error!r:.200} from {given!r:.300}")
        return refused, list(escapes.values()), _peak() - peak

    refused, escapes, growth = in_child(work)
    assert not escapes, "\n".join(escapes)
    # A parser that catches MemoryError would get past the limit on address space unnoticed.
    assert growth < GROWTH
    if runs > 1:
        print(f"\n{runs} inputs, {refused} refused, peak memory up {growth // MIB} MiB", end=" ")
    return refused


def _limit_resources():
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
    if sys.platform == "linux":
        size = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize() + 1024 * MIB
        resource.setrlimit(resource.RLIMIT_AS, (size, size))
    return _peak()


def _peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
