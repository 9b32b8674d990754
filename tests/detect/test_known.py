"""Copies of known values."""

import base64
import gc
import html
import json
import os
import random
import sys
import threading
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from checkpoint_vault.detect import KNOWN_VALUE, Detector, Hint, Index, KnownValues, Match, cache, known
from tests.scan.samples import noise

K = 'p@ss/w0rd+Zq81"x'
PEM = "-----BEGIN " + f"KEY-----\n{noise(64)}\n{noise(63)}/\n{noise(30)}\n-----END KEY-----\n"
OTHERS = [f"other-{index}" + "-value" * (index % 3) for index in range(100)]  # enough for the index to be used


def b64(text, encode=base64.b64encode):
    return encode(text.encode()).decode()


SPELLINGS = {
    "plain": lambda text: f"Bearer {text}.",
    "bytes": lambda text: b"\xff" + text.encode(),
    **{f"basic {size}": lambda text, size=size: "Basic " + b64("svc"[:size] + ":" + text) for size in (1, 2, 3)},
    "echo": lambda text: b64(text + "\n"),
    "base64 alone": b64,
    "url-safe": lambda text: b64(f"?>?>{text}?>", base64.urlsafe_b64encode).rstrip("="),
    "wrapped base64": lambda text: b64("." * 55 + text, base64.encodebytes),
    "base64 in JSON": lambda text: json.dumps(b64("?" * 55 + text, base64.encodebytes)).replace("/", "\\/"),
    "base64 in a URL": lambda text: "https://a.example/?q=" + quote(b64("???" + text), safe=""),
    "url": quote,
    "url, all": lambda text: "".join(f"%{byte:02x}" for byte in text.encode()),
    "url, twice": lambda text: quote(quote(text)),
    "form": quote_plus,
    "json": json.dumps,
    "json in json": lambda text: json.dumps(json.dumps(text)),
    "json of a URL": lambda text: json.dumps(quote(text)).replace("/", "\\/"),
    "repr": lambda text: repr(text.encode()),
    "html": html.escape,
    "html, all": lambda text: "".join(f"&#{ord(char)};" for char in text),
    "coloured": lambda text: f"{text[:2]}\x1b[1m{text[2:]}\x1b[0m",
    "hex": lambda text: text.encode().hex(),
    "hex, odd offset": lambda text: "0xF" + f" {text}".encode().hex().upper(),
}


def knowing(*secrets):
    values = KnownValues()
    values.add_secrets(secrets)
    return values


def picked(values, *texts, own=()):
    selected = Detector([values], detect=False).select(dict.fromkeys(texts, Hint.NONE), own)
    return {text: guess is None for text, guess in selected.items()}


@pytest.fixture(params=[[], OTHERS], ids=["few", "many"])
def others(request):
    return request.param


@pytest.mark.parametrize("secret", [K, "pä ß\\n<'🙂&amp;%41", "48213", "eight ch"])
def test_every_spelling(others, secret):
    texts = {name: spell(secret) for name, spell in SPELLINGS.items()}
    values, near = knowing(*others, secret), [spell("#" + secret[1:]) for spell in SPELLINGS.values()]
    for selected in picked(values, *texts.values(), *near), picked(KnownValues(), *texts.values(), own=[secret]):
        assert [name for name, text in texts.items() if selected.get(text) is not True] == []
        assert selected.keys().isdisjoint(near)
    assert all(Detector([values], False).matches(text) == [Match(KNOWN_VALUE, text)] for text in texts.values())


@pytest.mark.parametrize("size", range(4, 24))
def test_the_shortest_encodings_of_a_secret(others, size):
    secret = noise(size)
    texts = [f"({b64(secret).rstrip('=')})", f"({secret.encode().hex()})"]
    known = knowing(secret, noise(40), *(f"another-long-value-{other}" for other in others))
    assert list(picked(known, *texts)) == texts


@pytest.mark.parametrize(
    ("secret", "copy"),
    [
        (f" {K}\r\n", K),
        (f"Bearer {K}", K),
        (f"postgresql://app:{quote(K, safe='')}@db/app", K),
        (f"postgresql://app:{K}@db/app", K),
        (f"https://{noise(20)}@git.example/a.git", noise(20)),
        ("Server=db;Password=two words;Encrypt=yes", "two words"),
        ("Server=db;Pwd={a;b=c;d;e}", "a;b=c;d;e"),
        ("host=db password=s3cret-word sslmode=require", "s3cret-word"),
        (f"AccountName=a;AccountKey={noise(86)}==;Suffix=b", noise(86) + "=="),
        (f"https://files.example/a?sv=1&sig={noise(30)}%3D&se=2", noise(30) + "="),
        (PEM, json.dumps(PEM)),
        (PEM.replace("\n", "\r\n"), noise(64)),
        (json.dumps({"type": "service_account", "private_key": PEM}), noise(30)),
    ],
    ids=range(13),
)
def test_parts_that_travel_alone(others, secret, copy):
    assert picked(knowing(*others, secret), f"it is {copy}", b64(copy)) == {f"it is {copy}": True, b64(copy): True}


def test_the_public_parts_of_a_secret_are_left_alone():
    values = knowing(PEM, f"postgresql://application:{K}@database.example/application", f"Bearer {K}")
    assert picked(values, "-----END KEY-----", "application", "database.example", "Bearer", "postgresql") == {}


def test_a_short_secret_counts_as_a_word(others):
    values = knowing(*others, "48213", "abc", "")
    assert list(picked(values, "1482130", "a48213", "abc", "", "1482130 and pin=48213")) == ["1482130 and pin=48213"]


def test_references_are_left_alone():
    assert picked(knowing("vault"), f"vault:{'ab' * 16}:0") == {}


def test_copies_are_matched_whole(others):
    values, long = knowing(*others), "a long tool result " * 4000
    values.add_copies([f"Bearer {K}", "abc", long, ""], longest=2**16)
    texts = [f"With Bearer {K}.", "abc", b"abc", long]
    assert picked(values, *texts, K, "abc def", long[1:], "") == dict.fromkeys(texts, True)


def test_a_text_that_was_clean_is_searched_for_later_values(others):
    values, text = knowing(*others, "first-secret"), f"Bearer {K}"
    assert picked(values, text) == picked(values, text, own=["second-secret"]) == {}
    assert picked(values, text, own=["second-secret", K]) == {text: True}
    assert picked(values, text) == {}
    values.add_secrets([K, *(f"later-{other}" for other in others)])
    assert picked(values, text) == picked(values, text) == {text: True}
    assert picked(knowing("first-secret"), text) == {}


def test_repeated_text_is_not_searched_again(monkeypatch):
    values, texts = knowing(K), {"some ordinary text": Hint.NONE, f"a {K}": Hint.NONE, noise(30): Hint.CERTAIN}
    first = (detector := Detector([values])).select(texts, [K, "another-secret"])
    monkeypatch.delattr(KnownValues, "_search")
    monkeypatch.delattr(Detector, "_guess")
    values.add_secrets([K])
    assert detector.select(texts, [K, "another-secret"]) == first
    assert first.keys() == {f"a {K}", noise(30)}


def test_the_least_recently_added_secret_goes_first(others):
    values = knowing(K, "second-secret", *others, "third-secret")
    values.add_secrets([K])
    values.shrink(values.size - 1)
    assert list(picked(values, K, "second-secret", "third-secret")) == [K, "third-secret"]
    assert "secret" not in repr(values)


def test_a_part_stays_while_any_of_its_secrets_does(others):
    values = knowing(f"Bearer {K}", K, *others)
    values.shrink(values.size - 1)
    assert values.holds(K)
    values.add_secrets(others)  # to be found counts as a use
    values.shrink(values.size - 1)
    assert not values.holds(K)


def test_sets_that_share_an_index_know_only_their_own_values():
    index = Index()
    ours, theirs = KnownValues(index), KnownValues(index)
    ours.add_secrets([*OTHERS, K, "both-have-this-one"])
    theirs.add_secrets([*OTHERS, "both-have-this-one"])
    assert (ours.holds(K), theirs.holds(K)) == (True, False)
    ours.detach()
    assert (theirs.holds("both-have-this-one"), len(index)) == (True, len(OTHERS) + 1)


def test_a_saves_own_secrets_are_found_though_they_were_forgotten():
    secrets = [f"sk-proj-{index:032}" for index in range(1000)] + [noise(2**20)]
    copies = [f"Bearer {secret}" for secret in secrets]
    assert picked(knowing(*secrets[:100]), *copies, f"sk-proj-{1000:032}", own=secrets) == dict.fromkeys(copies, True)


@settings(max_examples=150, deadline=None, derandomize=True)
@given(st.lists(st.text("ab", min_size=8, max_size=24), min_size=1, max_size=60), st.integers(0, 2**32))
def test_the_index_agrees_with_a_plain_search(secrets, seed):
    chance = random.Random(seed)
    texts = ["." * chance.choice([0, 1, 5, 4080, 4090]) + "".join(chance.choices("ab", k=30)) for _ in range(8)]
    texts += ["." * chance.randrange(4070, 4100) + chance.choice(secrets)]
    values = knowing(*(secret[::-1] for secret in secrets))
    values.shrink(0)
    values.add_secrets([*OTHERS, *secrets])
    assert set(picked(values, *texts)) == {text for text in texts if any(secret in text for secret in secrets)}


def test_no_text_is_kept_alive():
    texts = ["password".upper(), f"Bearer {noise(40)}", f"plain {noise(9)}"]
    before = list(map(sys.getrefcount, texts))
    Detector([knowing(K)]).select(dict.fromkeys(texts, Hint.NONE), texts[:1])
    gc.collect()
    assert list(map(sys.getrefcount, texts)) == before


def test_caches_are_bounded(monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHED", 50)
    assert picked(knowing(K), *map(str, range(200)), K) == {K: True}
    assert len(known._searched) <= 50


def test_threads_and_forked_children():
    values, outcomes = knowing(*OTHERS), []

    def work(name):
        secrets = [f"secret-{name}-{index}." for index in range(200)]
        for secret in secrets:
            values.add_secrets([secret])
            values.shrink(300_000)
            outcomes.append(picked(values, f"a {secret}", "clean", own=[secret]) == {f"a {secret}": True})

    threads = [threading.Thread(target=work, args=(name,)) for name in range(4)]
    for thread in threads:
        thread.start()
    for _ in range(3 if hasattr(os, "fork") else 0):
        if not (child := os.fork()):
            values.add_secrets([K])
            os._exit(0 if values.holds(K) else 1)
        assert os.waitpid(child, 0)[1] == 0
    for thread in threads:
        thread.join()
    assert outcomes == [True] * 800
