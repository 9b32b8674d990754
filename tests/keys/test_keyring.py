import threading
from pathlib import Path

import keyring.backend
import pytest
from keyring.backends import Windows, chainer, fail, null
from keyring.errors import KeyringLocked

from checkpoint_vault.errors import KeyDeniedError, KeyMissingError, KeyUnavailableError, RootKeyError, SetupError
from checkpoint_vault.keys import KeyringKey
from checkpoint_vault.keys.address import resolve_key
from checkpoint_vault.keys.os_keyring import read_keyring
from checkpoint_vault.vault.vault import Vault
from tests.keys.helpers import failure, opens, wrap
from tests.servers.common import need_module


@pytest.fixture
def plaintext(tmp_path):
    backend = need_module("keyrings.alt.file").PlaintextKeyring()
    backend.file_path = str(tmp_path / "plaintext.cfg")
    return backend


@pytest.fixture
def chain(monkeypatch, use_keyring):
    def use(*members):
        monkeypatch.setattr(keyring.backend, "get_all_keyring", lambda: members)
        use_keyring(chainer.ChainerBackend())

    return use


@pytest.fixture
def release():
    event = threading.Event()
    yield event
    event.set()


def locked(*_):
    raise KeyringLocked


@pytest.mark.parametrize(
    ("trap", "kind", "word"),
    [
        ("absent", KeyUnavailableError, "absent"),
        ("empty chain", KeyUnavailableError, "absent"),
        ("locked", KeyDeniedError, "locked"),
        ("hanging", KeyUnavailableError, "hanging"),
        ("null", RootKeyError, "null"),
        ("plaintext", RootKeyError, "plaintext"),
        ("chained plaintext", RootKeyError, "plaintext"),
    ],
)
def test_an_unusable_keyring_says_which_and_gets_no_key(
    trap, kind, word, request, tmp_path, memory_keyring, use_keyring, chain, release
):
    Vault(tmp_path / "old.db", key="keyring:old", create=True).close()
    before = dict(memory_keyring.entries)
    {
        "absent": lambda: use_keyring(fail.Keyring()),
        "empty chain": chain,
        "locked": lambda: setattr(memory_keyring, "get_password", locked),
        "hanging": lambda: setattr(memory_keyring, "get_password", lambda *_: release.wait() and None),
        "null": lambda: use_keyring(null.Keyring()),
        "plaintext": lambda: use_keyring(request.getfixturevalue("plaintext")),
        "chained plaintext": lambda: chain(request.getfixturevalue("plaintext")),
    }[trap]()
    timeout = 0.1 if trap == "hanging" else 5
    for name in ("old", "new"):
        assert word in failure(kind, Vault, tmp_path / f"{name}.db", key=KeyringKey(name, timeout=timeout), create=True)
    assert word in failure(kind, read_keyring, "app", "token", timeout=timeout)
    assert memory_keyring.entries == before
    assert not (tmp_path / "plaintext.cfg").exists()


def test_plaintext_behind_a_real_keyring_is_never_read_or_written(memory_keyring, plaintext, chain):
    plaintext.set_password("app", "token", "planted")
    before = Path(plaintext.file_path).read_text()
    memory_keyring.priority = 5
    chain(plaintext, memory_keyring)
    assert read_keyring("app", "token") is None
    assert KeyringKey("app").create_if_absent()
    assert list(memory_keyring.entries) == [("checkpoint-vault", "app")]
    assert Path(plaintext.file_path).read_text() == before


def test_a_vault_whose_entry_is_gone_gets_no_new_key(tmp_path, memory_keyring):
    Vault(tmp_path / "vault.db", create=True).close()
    Vault(tmp_path / "vault.db", key="keyring:default").close()
    memory_keyring.entries.clear()
    assert "keyring:default" in failure(KeyMissingError, Vault, tmp_path / "vault.db")
    assert not memory_keyring.entries


def test_a_lost_write_is_noticed(memory_keyring):
    memory_keyring.set_password = lambda *_: None
    assert "did not keep" in failure(RootKeyError, KeyringKey("app").create_if_absent)


def test_the_text_of_a_keyrings_error_is_withheld(memory_keyring):
    def refuse(service, name, text):
        raise OSError(f"cannot store {text}")

    memory_keyring.set_password = refuse
    assert "cannot store" not in failure(KeyUnavailableError, KeyringKey("app").create_if_absent)


def test_a_write_that_outlasts_its_time_out_cannot_replace_a_later_key(memory_keyring, release):
    store = memory_keyring.set_password
    memory_keyring.set_password = lambda *entry: release.wait() and store(*entry)
    failure(KeyUnavailableError, KeyringKey("app", timeout=1).create_if_absent)
    memory_keyring.set_password = store
    with pytest.raises(KeyUnavailableError):
        KeyringKey("app", timeout=0.1).create_if_absent()
    release.set()
    assert not KeyringKey("app").create_if_absent()
    assert opens(KeyringKey("app"), wrap(KeyringKey("app")))


def test_no_key_is_made_without_the_lock(memory_keyring):
    (Path.home() / ".cache").write_text("in the way")
    assert "keyring.lock" in failure(KeyUnavailableError, KeyringKey("app").create_if_absent)
    assert not memory_keyring.entries


def test_a_keyring_that_only_reads_is_passed_over(memory_keyring, plaintext, chain):
    def unsupported(*_):
        raise NotImplementedError

    feeds = type(memory_keyring)()  # as artifacts-keyring is
    feeds.priority, feeds.set_password, memory_keyring.priority = 9.9, unsupported, 0.1
    chain(feeds, plaintext)
    assert "cannot store" in failure(KeyUnavailableError, KeyringKey("app").create_if_absent)
    chain(feeds, plaintext, memory_keyring)
    assert KeyringKey("app").create_if_absent()
    assert list(memory_keyring.entries) == [("checkpoint-vault", "app")]
    assert not Path(plaintext.file_path).exists()


def test_the_address_sets_the_time_out(memory_keyring, release):
    assert resolve_key("keyring:default?timeout=60").create_if_absent()
    assert list(memory_keyring.entries) == [("checkpoint-vault", "default")]
    memory_keyring.get_password = lambda *_: release.wait() and None
    text = failure(KeyUnavailableError, wrap, resolve_key("keyring:default?timeout=0.1"))
    assert "within 0.1 s" in text
    assert "?timeout=60" in text


def test_an_entry_that_was_named_with_its_option_still_opens_its_vault(memory_keyring):
    for name in ("default", "default?timeout=60"):
        KeyringKey(name).create_if_absent()
    assert opens(resolve_key("keyring:default?timeout=60"), wrap(KeyringKey("default?timeout=60")))


def test_names_that_differ_in_case_lose_no_key_in_credential_locker(use_keyring, monkeypatch):
    """The real back end, over a stand-in for the Windows calls, which ignore the case of a target's name."""
    stored = {}
    locker = Windows.WinVaultKeyring()

    def write(target, name, text):
        stored[target.upper()] = Windows.DecodingCredential(UserName=name, CredentialBlob=text.encode("utf-16"))

    monkeypatch.setattr(locker, "_read_credential", lambda target: stored.get(target.upper()))
    monkeypatch.setattr(locker, "_set_password", write)
    use_keyring(locker)
    assert KeyringKey("App").create_if_absent()
    wrapped = wrap(KeyringKey("App"))
    assert "ignores the case" in failure(SetupError, KeyringKey("app").create_if_absent)
    assert [KeyringKey(name).create_if_absent() for name in ("other", "app", "third")] == [True, False, True]
    assert opens(KeyringKey("App"), wrapped)
