import io
import os
import struct
import subprocess
import sys

import pytest

from checkpoint_vault.errors import KeyMissingError, RootKeyError, WrongKeyError
from checkpoint_vault.keys import PassphraseKey
from checkpoint_vault.keys.address import resolve_key
from tests.keys.helpers import failure, opens, wrap
from tests.support.platforms import needs_posix

PASSPHRASE = "caf\u00e9 horse battery"


@pytest.fixture(scope="module")
def wrapped():
    return wrap(PassphraseKey(PASSPHRASE))


@pytest.fixture
def answers(monkeypatch):
    """What the user will type. One prompt too many is an IndexError."""
    answers = []
    monkeypatch.setattr(sys, "stdin", type("Terminal", (io.StringIO,), {"isatty": lambda _: True})())
    monkeypatch.setattr("getpass.getpass", lambda _: answers.pop(0))
    return answers


@pytest.mark.parametrize("spelling", ["cafe\u0301 horse battery", f'\ufeff"{PASSPHRASE}"\r\n'])
def test_spellings_of_one_passphrase(wrapped, spelling, monkeypatch):
    monkeypatch.setenv("WORDS", spelling)
    assert opens(resolve_key("passphrase:WORDS"), wrapped)


def test_each_wrap_has_its_own_salt_and_the_documented_costs(wrapped):
    assert wrap(PassphraseKey(PASSPHRASE))[8:24] != wrapped[8:24]
    assert struct.unpack(">IBB", wrapped[2:8]) == (65536, 3, 4)


def test_a_wrong_passphrase_is_not_shown(wrapped):
    key = PassphraseKey("hunter2")
    assert "hunter2" not in failure(WrongKeyError, opens, key, wrapped) + repr(key)


@pytest.mark.parametrize("costs", [(2**32 - 1, 3, 4), (8, 3, 4), (65536, 255, 4), (65536, 0, 4), (65536, 3, 0)])
def test_stored_costs_are_bounded_before_anything_is_asked(wrapped, costs, answers):
    changed = wrapped[:2] + struct.pack(">IBB", *costs) + wrapped[8:]
    assert "out of bounds" in failure(WrongKeyError, opens, PassphraseKey(), changed)


def test_asks_once_for_a_passphrase_that_opens(wrapped, answers):
    answers.append(PASSPHRASE)
    key = resolve_key("passphrase:")
    assert opens(key, wrapped)
    assert opens(key, wrap(key))


@pytest.mark.parametrize("tried_first", [False, True])
def test_asks_twice_for_a_new_passphrase(wrapped, answers, tried_first):
    answers += ["new words", "new words"]
    key = PassphraseKey()
    if tried_first:
        failure(WrongKeyError, opens, key, wrapped)
    wrap(key)
    assert not answers
    assert opens(PassphraseKey("new words"), wrap(key))


def test_a_typo_wraps_nothing_and_is_forgotten(answers):
    answers += ["new wrods", "new words", "new words", "new words"]
    key = PassphraseKey()
    assert "differ" in failure(RootKeyError, wrap, key)
    assert opens(PassphraseKey("new words"), wrap(key))


def test_an_empty_passphrase_is_refused(answers, monkeypatch):
    answers.append("")
    monkeypatch.setenv("WORDS", "")
    for key in (PassphraseKey(), PassphraseKey(env="WORDS")):
        assert "empty" in failure(KeyMissingError, wrap, key)


def test_without_a_terminal_piped_input_is_left_alone(wrapped, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("piped"))
    assert "passphrase:ENV_NAME" in failure(KeyMissingError, opens, PassphraseKey(), wrapped)
    assert sys.stdin.read() == "piped"


def test_the_null_device_is_no_terminal():
    code = "from checkpoint_vault.keys.passphrase import has_terminal; print(has_terminal())"
    assert subprocess.check_output([sys.executable, "-c", code], stdin=subprocess.DEVNULL).strip() == b"False"


def test_an_unexpanded_variable_does_not_become_the_passphrase(monkeypatch):
    monkeypatch.setenv("WORDS", "${VAULT_PASSPHRASE}")
    assert "not expanded" in failure(RootKeyError, wrap, PassphraseKey(env="WORDS"))


@needs_posix("pseudo-terminal that Python can open")
def test_a_real_terminal_is_asked_twice_and_shows_nothing():
    code = "from checkpoint_vault.keys import *; print(PassphraseKey().wrap(bytes(32), b'c').hex())"
    ours, theirs = os.openpty()
    streams = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", code], start_new_session=True, **streams) as process:
        os.close(theirs)
        screen = b""
        for prompt in (b"Passphrase: ", b"to confirm: "):
            while not screen.endswith(prompt):
                screen += os.read(ours, 1000)
            os.write(ours, b"hunter2\n")
        wrapped = bytes.fromhex(process.stdout.read().decode())
    os.close(ours)
    assert b"hunter2" not in screen
    assert PassphraseKey("hunter2").unwrap(wrapped, b"c") == bytes(32)
