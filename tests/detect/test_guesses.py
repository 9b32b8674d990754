"""Credentials that are known only by their shape or their name."""

import base64
import json
import pickle
import random
import re
import sysconfig
from collections import Counter
from pathlib import Path

import agent_framework
import pydantic
import pytest
from agent_framework import SecretString
from hypothesis import given, settings
from hypothesis import strategies as st

import checkpoint_vault
from checkpoint_vault import SetupError
from checkpoint_vault.detect import (
    SUSPICION,
    Detector,
    Guess,
    Guesses,
    Hint,
    KnownValues,
    Match,
    argument_hint,
    hint_of,
    hints_in_sequence,
    rules,
)
from checkpoint_vault.maintenance.scanning import find_hits
from tests.detect.formats import IDS, fill, samples
from tests.scan.samples import KEY, PASSWORD, envelope, noise
from tests.scan.test_text import CHAT, SHAPES

WORDS = "correct horse battery"


def credentials(text, hint=Hint.NONE):
    return [finding.credential for finding in Detector().matches(text, hint)]


def test_recall():
    outcomes = Counter(bool(credentials(text)) for _, text in samples(random.Random(1), rounds=2))
    assert outcomes.total() > 2000
    assert outcomes[True] / outcomes.total() >= 0.97


@pytest.mark.parametrize("prefix", rules.TOKENS)
def test_each_prefix_finds_its_token_and_no_mention_of_it(prefix):
    endings = [
        "<h64>",
        "<d1><a64>",
        "<U16>",
        "<a20>.<a20>.<a20>",
        "<a14>.<h64>",
        "<a22>.<a24>.<a20>",
        "<U6>" + "-<U5>" * 5,
        "<c43>",
    ]
    tokens = [prefix + fill(ending, random.Random(3)) for ending in endings]
    assert any(Detector().matches(f"Use {token} now") == [Match(rules.TOKENS[prefix][0], token)] for token in tokens)
    assert credentials(f"They start with {prefix}, as in {prefix}... or {prefix}{'x' * 40}") == []


@pytest.mark.parametrize(
    "template",
    [
        "HOST=db\r\nDB_PASSWORD={}\r\n",
        "database:\n  password: {}\n",
        "connect(password='{}')",
        '$env:API_KEY = "{}"',
        "<password>{}</password>",
        "- **Password:** {}",
        'it said "{{\\"client_secret\\": \\"{}\\"}}"',
        "My password is {}.",
        "curl -u admin:{} https://a.example",
        "Password={};Server=db;",
        "key=password={}",
        "backup --password {} nightly",
        "MYSQL_PASS={}",
        "\x1b[1mpassword\x1b[0m=\x1b[32m{}\x1b[0m",
    ],
)
def test_passwords_beside_a_name(template):
    assert credentials(template.format("hunter2!x")) == ["hunter2!x"]


@pytest.mark.parametrize(
    "template", ["A=1\nDB_PASSWORD={}\nB=2", "db:\n  password: {}\n", "password={}", "password = {}\r\n"]
)
@pytest.mark.parametrize(
    "password",
    ["purple-monkey-dishwasher", "Passw0rd!", "my-secret", "123456", "a&b,c123", "$ecret!42", "Secret!"],
)
def test_plain_passwords_in_settings_files(template, password):
    assert credentials(template.format(password)) == [password]
    assert credentials(template.format(f'"{WORDS}"')) == [WORDS]


@pytest.mark.parametrize(
    "text",
    [
        "password: string\nsecret: SecretStr\npassword = new_password\nlogin(password=given, api_key=key)",
        "def login(password: str, api_key: SecretStr | None = None, token=DEFAULT_TOKEN):",
        'api_key = os.environ["API_KEY"]; password = self.config.password; secret = load(path)',
        'ACCESS_TOKEN = "access_token"\nPASSWORD=$DB_PASSWORD\nPRIVATE_KEY=/etc/keys/a.pem',
        "password: The password to log in with.",
        f"client_id = 6f1c1d0e-9a57-4c4b-8f0e-0a1b2c3d4e5f, page_token={noise(24)}, request id: {noise(40)}",
        "class Ec2InstanceConnectEndpointV2RequestHandler: TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
        base64.encodebytes(random.Random(1).randbytes(30_000)).decode(),
    ],
    ids=range(8),
)
def test_code_and_settings_without_a_credential(text):
    assert credentials(text) == []


@pytest.mark.parametrize("template", IDS)
def test_ids_are_no_credentials(template):
    chance = random.Random(1)
    ids = [fill(template, chance) for _ in range(20)]
    texts = [text for each in ids for text in (each, json.dumps({"a": f"b\n{each}"}))]
    assert Detector().select(dict.fromkeys(texts, Hint.NONE)) == {}


def test_few_paragraphs_of_code_and_prose_move():
    files = sorted(Path(sysconfig.get_path("stdlib")).glob("[a-h]*.py"))
    files += sorted(Path(agent_framework.__file__).parent.glob("_[a-m]*.py"))
    paragraphs = {each for file in files for each in file.read_text("utf-8").split("\n\n") if len(each) >= 40}
    assert len(paragraphs) > 4000
    assert sum(map(bool, map(credentials, paragraphs))) <= 0.001 * len(paragraphs)
    assert len(Detector().select(dict.fromkeys(paragraphs, Hint.NONE))) <= 0.01 * len(paragraphs)


def test_hints():
    assert [hint_of(name) for name in ("apiKey", b"password", "token", "MAILGUN_KEY", "state_key", 7, None)] == [
        *(Hint.CERTAIN, Hint.CERTAIN, Hint.LIKELY, Hint.LIKELY, Hint.NONE, Hint.NONE, Hint.NONE)
    ]
    pairs = [[name, "value"] for name in ("Authorization", b"x-api-key", "--api-key", "password", 1)]
    assert [list(hints_in_sequence(pair, Hint.NONE))[1] for pair in [*pairs, ["Authorization", "Content-Type"]]] == [
        *(Hint.CERTAIN, Hint.CERTAIN, Hint.CERTAIN, Hint.NEAR, Hint.NONE, Hint.NEAR)
    ]
    classes = ("SecretStr", "MySecret", "Password", "Secretary")
    assert [name for name in classes if argument_hint(name, is_allocated=True)] == ["SecretStr", "MySecret", "Password"]
    assert not argument_hint("Auth", is_allocated=False)
    assert credentials("***", Hint.SECRET) == ["***"]
    assert credentials("***", Hint.CERTAIN) == credentials("", Hint.SECRET) == credentials("Hello", Hint.LIKELY) == []


def test_texts_with_the_same_memory_are_told_apart():
    twin = b"password".decode("utf-16-le")
    assert (hint_of(twin), hint_of("password")) == (Hint.NONE, Hint.CERTAIN)


HOLDERS = [
    {"a": [1, {"password": WORDS}]},
    {"api_keys": ["***", WORDS]},
    {"name": "DB_PASSWORD", "value": WORDS},
    [["Authorization", WORDS]],
    {"inner": json.dumps({"password": WORDS})},
]


@pytest.mark.parametrize("holder", HOLDERS, ids=range(len(HOLDERS)))
def test_names_inside_json_and_pickles(holder):
    escaped = "\ufeff\n" + json.dumps(holder).replace("ss", "\\u0073s")
    assert credentials(escaped) == credentials(json.dumps(envelope(holder))) == [WORDS]
    assert credentials(pickle.dumps(holder, 2)) == credentials(escaped.encode()) == [WORDS.encode()]


@pytest.mark.parametrize("cls", [SecretString, pydantic.SecretStr])
def test_secret_objects_inside_pickled_bytes(cls):
    assert credentials(pickle.dumps([cls("a"), cls("b"), cls, {"password": None, "user": "c"}])) == [b"a", b"b"]


def test_a_finding_selects_the_other_texts_that_hold_it():
    echo, detector = f"it was {PASSWORD}", Detector()
    texts = {PASSWORD: Hint.CERTAIN, echo: Hint.NONE, "hello": Hint.NONE}
    for _ in range(2):
        assert detector.select(texts) == {PASSWORD: Guess((PASSWORD,)), echo: Guess()}
    assert detector.select(texts, own=["it was"]) == {PASSWORD: Guess((PASSWORD,)), echo: None}
    assert Detector(detect=False).select(texts) == {}


@pytest.mark.parametrize("text", ["DB_PASSWORD=turkey", "password: turkey", '{"password": "turkey"}'])
def test_an_ordinary_word_is_only_a_suspicion(text):
    texts = {text: Hint.NONE, "roast the turkey": Hint.NONE}
    assert (Detector().select(texts), credentials(text)) == ({text: SUSPICION}, [])
    assert Detector(detect="precise").select(texts) == {}


def test_a_text_is_searched_once_however_many_findings_it_has(monkeypatch):
    text, cache = "\n".join(json.dumps({"password": f'{noise(12)}"{n}'}) for n in range(3000)), Guesses()
    first = Detector(cache=cache).select({text: Hint.NONE})
    monkeypatch.delattr(Detector, "_guess")
    assert Detector(cache=cache).select({text: Hint.NONE}) == first != {}


@pytest.mark.parametrize("offset", range(-30, 10, 7))
def test_a_credential_is_found_whole_where_a_long_text_is_cut(offset):
    assert credentials("." * (2**17 + offset) + f" {KEY} " + "." * 2**17) == [KEY]


def test_own_patterns_are_added():
    texts = dict.fromkeys(["ticket ACME-12", b"acme:3", KEY, "hello"], Hint.NONE)
    assert list(Detector().select(texts)) == list(Detector(detect=[]).select(texts)) == [KEY]
    detector = Detector(detect=[r"ACME-\d+", re.compile(r"ACME:\d", re.IGNORECASE), "z*"])
    assert list(detector.select(texts)) == ["ticket ACME-12", b"acme:3", KEY]


@pytest.mark.parametrize(
    ("detect", "named"), [("ACME", "'ACME'"), (["a", "b("], r"'b\('"), ([b"a"], "b'a'"), ([7], "7"), (None, "None")]
)
def test_bad_patterns_are_named(detect, named):
    with pytest.raises(SetupError, match=named):
        Detector(detect=detect)


def test_no_pattern_is_possessive_or_atomic():
    root = Path(checkpoint_vault.__file__).parent
    for path in [*root.glob("detect/*.py"), *root.glob("maintenance/scanning/*.py")]:
        assert not re.search(r"\(\?>|[\])\w][*+?]\+|\{\d*,?\d*\}\+", path.read_text("utf-8")), path.name


@pytest.mark.parametrize(
    "unit", ["a", "=", "Bearer ", "key=", "token=a1 ", "[", '{"a":', "\\", "%4", "&#1", "host=a;", "-", "\x80", "aB3_"]
)
def test_repetitive_text_ends(unit):
    """A quadratic rule would need minutes for these."""
    text = unit * (200_000 // len(unit)) + " pwd= " + KEY
    own = ["aaaa", "a" * 50_000 + "b" + "a" * 50_000]
    assert len(Detector().select({text: Hint.LIKELY, text.encode("latin-1"): Hint.NONE}, own)) == 2


@pytest.mark.parametrize("unit", ["password=", ".", "key", "1", "a1", "A"])
def test_a_long_assigned_value_ends(unit):
    assert len(credentials(f"password={unit * (300_000 // len(unit))}1!a")) <= 1


PIECES = [
    *CHAT,
    *(template.format(value) for _, template, value in SHAPES),
    "known-value",
    "a25vd24tdmFsdWU=",
    "\ud800",
]
NAMES = st.sampled_from(["a", "password", "token", "name", "value", "Authorization", "_value", "__checkpoint_vault__"])
LEAVES = st.lists(st.sampled_from(PIECES) | st.text(max_size=12) | NAMES, max_size=3).map("".join)
VALUES = st.recursive(
    LEAVES | st.none(),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(NAMES, inner, max_size=3)
        | inner.map(json.dumps)
        | inner.map(lambda value: envelope([value]))
    ),
    max_leaves=6,
)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(LEAVES | VALUES.map(json.dumps) | VALUES.map(pickle.dumps) | st.binary(), NAMES)
def test_a_save_selects_whatever_scan_reports(text, name):
    known = KnownValues()
    known.add_secrets(["known-value"])
    detector = Detector([known], "precise")
    reported = bool(list(find_hits(json.dumps(envelope({name: text})).encode(), detector)))
    for _ in range(2):  # the second time, from the caches
        assert (text in detector.select({name: Hint.NONE, text: hint_of(name)})) == reported


@settings(max_examples=200, deadline=None, derandomize=True)
@given(VALUES.map(lambda value: json.dumps([value])))
def test_a_save_selects_a_json_memory_file_that_scan_reports(text):
    assert Detector().select({text: Hint.NONE}) or not list(find_hits(text.encode()))
