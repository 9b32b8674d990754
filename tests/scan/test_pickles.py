import collections
import contextlib
import dataclasses
import enum
import pickle
from pathlib import Path
from types import SimpleNamespace

import pydantic
import pytest
from agent_framework import Message, SecretString
from hypothesis import given, settings
from hypothesis import strategies as st

from checkpoint_vault.detect import limits
from checkpoint_vault.detect.pickles import read_pickle
from checkpoint_vault.maintenance.scanning import UnreadableError, find_hits
from tests.scan.samples import KEY, PASSWORD, document, envelope, found


class Hidden(SecretString):
    __slots__ = ()


class Wrapped(pydantic.SecretStr):
    pass


class ApiKey(str):
    pass


class Token(enum.Enum):
    ACCESS = "access"


@dataclasses.dataclass
class Login:
    password: str


class Settings(pydantic.BaseModel):
    api_key: str


@pytest.mark.parametrize("protocol", [2, 4, 5])
@pytest.mark.parametrize("cls", [SecretString, Hidden, pydantic.SecretStr, Wrapped, ApiKey])
def test_secret_objects(cls, protocol):
    [hit] = find_hits(document(envelope((1, cls(PASSWORD)), protocol)))
    assert (hit.path, hit.kind, hit.value) == ("state[1]", "secret-object", PASSWORD)


def test_other_pydantic_secrets():
    secrets = (pydantic.SecretBytes(b"\xff" * 9), pydantic.Secret[int](1234))
    assert found(envelope(secrets)) == [("state[0]", "secret-object"), ("state[1]", "secret-object")]


@pytest.mark.parametrize("name", ["core-1.17.json", "core-1.18.json"])
def test_files_that_old_releases_wrote(name):
    data = (Path(__file__).parents[1] / "support/legacy" / name).read_bytes()
    assert "secret-object" in {hit.kind for hit in find_hits(data)}


def test_classes_enums_and_empty_secrets_are_clean():
    event = SimpleNamespace(response_type=SecretString, other=pydantic.SecretStr, kind=Token.ACCESS, s=SecretString(""))
    assert found(envelope((event, Message("user", ["hello"])))) == []


@pytest.mark.parametrize(
    ("value", "path"),
    [
        (Login(PASSWORD), "state.password"),
        (Settings(api_key=PASSWORD), "state.api_key"),
        (Message("user", [KEY]), "state.contents[0].text"),
        (collections.OrderedDict(password=PASSWORD), "state['password']"),
        (collections.deque([0, KEY]), "state[1]"),
        ({7: {KEY}}, "state[7][0]"),
        ((bytearray(KEY.encode()),), "state[0]"),
        ((Login(""), Login(PASSWORD)), "state[1].password"),
        ((pickle.dumps(Login(PASSWORD)),), "state[0]"),
        ({SecretString(PASSWORD): 1}, "state.<key>"),
    ],
    ids=range(10),
)
def test_paths_inside_objects(value, path):
    assert [where for where, _ in found(envelope(value))] == [path]


def test_nothing_is_run(tmp_path):
    class Maker:
        def __reduce__(self):
            return Path.write_text, (tmp_path / "made", KEY)

    assert found(envelope(Maker())) == [("state.<args>[1]", "openai-key")]
    assert not (tmp_path / "made").exists()


def test_cycles_and_shared_objects_are_searched_once():
    value = [KEY]
    value.append(value)
    for _ in range(100):
        value = [value, value]
    [(path, _)] = found(envelope(value))
    assert path == "..." + "[0]" * 32


def test_a_damaged_pickle_hides_no_other_hit():
    hits = find_hits(document({"bad": envelope(pickle.dumps(PASSWORD)[:-1]), "good": KEY}))
    assert next(hits).credential == KEY
    with pytest.raises(UnreadableError, match=r"a pickle is damaged \(at state\['bad'\]\)") as caught:
        next(hits)
    assert caught.value.__context__ is None


def test_limits(monkeypatch):
    with pytest.raises(UnreadableError, match="500 levels"):
        found(envelope(b"N" + pickle.TUPLE1 * 50_000 + pickle.STOP))
    monkeypatch.setattr(limits, "MAX_HITS", 10)
    with pytest.raises(UnreadableError, match="credentials"):
        found(envelope([KEY] * 11))
    monkeypatch.setattr(limits, "MAX_VALUES", 1000)
    with pytest.raises(UnreadableError, match="values"):
        found([envelope([None] * 300)] * 5)


PLAIN = st.recursive(st.none() | st.integers() | st.text(), st.lists)
PIECES = [bytes([code]) for code in b"()]}012NRabdelostu\x81\x85\x86\x87\x8f\x90\x91\x92\x93\x94Q"]
PIECES += [b"h\x00", b"h\x01", b"K\x01", b"\x8c\x06_value", b"\x8c\x08password", b"cm\nSecretString\n", b"C\x01\x80"]
REAL = pickle.dumps([Message("user", [KEY]), SecretString(PASSWORD), Settings(api_key=PASSWORD), {(1,): {2}}], 5)


@given(PLAIN, st.integers(0, 5))
def test_plain_data_reads_as_pickle_does(value, protocol):
    assert read_pickle(pickle.dumps(value, protocol), limits.Budget()) == [value]


@settings(max_examples=600)
@given(
    st.binary()
    | st.lists(st.sampled_from(PIECES), max_size=30).map(lambda pieces: b"}]NN" + b"".join(pieces) + b".")
    | st.builds(lambda at, new: REAL[:at] + new + REAL[at + 1 :], st.integers(0, len(REAL)), st.binary(max_size=2))
)
def test_only_our_errors_come_out(data):
    for stored in (document(envelope(data)), data, b"\x81\xa1a" + data, b"\0\0\0\x04\x81" + data):
        with contextlib.suppress(UnreadableError):
            assert len([repr(hit) for hit in find_hits(stored)]) <= len(stored)
