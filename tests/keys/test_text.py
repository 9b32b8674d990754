import base64
import contextlib
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from checkpoint_vault.errors import RootKeyError
from checkpoint_vault.keys import EnvKey, FileKey
from checkpoint_vault.keys.text import generate_key_text, parse_key
from tests.keys.helpers import failure, opens, wrap

SPELLINGS = json.loads((Path(__file__).parents[1] / "support" / "key-spellings.json").read_text())
KEY = bytes.fromhex(SPELLINGS["key_hex"])
CAUSES = {
    "empty": "empty",
    "31 bytes": "31 bytes",
    "a password": "passphrase:",
    "unexpanded variable": "not expanded",
    "two keys": "more than one line",
}


@pytest.mark.parametrize("spelling", SPELLINGS["same_key"])
def test_every_spelling_is_the_same_key(spelling, tmp_path, monkeypatch):
    text = SPELLINGS["same_key"][spelling]
    monkeypatch.setenv("KEY", text)
    (tmp_path / "key").write_bytes(text.encode())
    assert parse_key(text) == KEY
    assert opens(FileKey(tmp_path / "key"), wrap(EnvKey("KEY")))


@pytest.mark.parametrize("encoding", ["raw", "utf-16-le", "utf-16-be"])
def test_spellings_of_files_only(encoding, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", KEY.hex())
    text = f"\ufeff{SPELLINGS['same_key']['base64']}\r\n"
    (tmp_path / "key").write_bytes(KEY if encoding == "raw" else text.encode(encoding))
    assert opens(FileKey(tmp_path / "key"), wrap(EnvKey("KEY")))


@pytest.mark.parametrize(("case", "text"), SPELLINGS["refused_with_the_cause_and_without_the_text"].items())
def test_refusals_give_the_cause_and_not_the_text(case, text, tmp_path, monkeypatch):
    monkeypatch.setenv("KEY", text)
    (tmp_path / "key").write_text(text)
    for key, place in ((EnvKey("KEY"), "variable KEY"), (FileKey(tmp_path / "key"), str(tmp_path))):
        with pytest.raises(RootKeyError, match=CAUSES[case]) as caught:
            wrap(key)
        assert place in str(caught.value)
        assert not text or text[:10] not in str(caught.value)


@pytest.mark.parametrize(
    "saved", [b"x" * 32, b"a1" * 16, b"x" * 31 + b"\n", "é".encode() * 16, ("x" * 15).encode("utf-16")]
)
def test_32_bytes_of_text_are_not_a_raw_key(saved):
    assert "does not hold a root key" in failure(RootKeyError, parse_key, saved)


@pytest.mark.parametrize(
    "raw", [b"\n" + KEY[:30] + b" ", b"\xff\xfe" + b"\x4e" * 30, b"\xef\xbb\xbf" + KEY[3:], b"\0" + b"\x4e" * 31]
)
def test_raw_keys_are_not_trimmed_or_decoded(raw):
    assert parse_key(raw) == raw


def test_generated_keys_parse_and_differ():
    assert len({parse_key(generate_key_text()) for _ in range(50)}) == 50


@given(st.binary(min_size=32, max_size=32))
def test_any_key_survives_any_encoding(key):
    for text in (key.hex(), base64.b64encode(key), base64.urlsafe_b64encode(key).rstrip(b"=")):
        assert parse_key(text) == key


@given(st.text() | st.binary() | st.text("Aa0+/_-=\n'", max_size=70))
def test_any_input_is_a_key_or_our_error(saved):
    with contextlib.suppress(RootKeyError):
        assert len(parse_key(saved)) == 32
