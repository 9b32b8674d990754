"""Secrets that are kept as a config name."""

import asyncio
import threading
import types

import pytest
from agent_framework import SecretString
from pydantic import SecretBytes, SecretStr

from checkpoint_vault import ConfigMissingError, RestoreError, SetupError, UnprotectableError, VaultedCheckpointStorage
from checkpoint_vault.config import from_callable, from_env, from_files, from_keyring, source
from checkpoint_vault.vault import records_of
from tests.core.models import ApiKey, Box
from tests.keys.conftest import memory_keyring, use_keyring  # noqa: F401
from tests.support.data import TOKEN, checkpoint, error_chain_text, records, secrets_records


@pytest.fixture
def wrap(bare, vault):
    return lambda config=None, **options: VaultedCheckpointStorage(bare, vault, config=config, **options)


async def token(storage):
    return (await storage.load("c1")).state["token"].get_secret_value()


async def test_only_the_name_is_kept_and_a_load_gets_todays_value(wrap, vault, vault_path, monkeypatch, encrypt_state):
    monkeypatch.setenv("API_KEY", TOKEN)
    storage = wrap(["API_KEY"], encrypt_state=encrypt_state)
    await storage.save(checkpoint(state={"all": [ApiKey(TOKEN), Box(SecretStr(TOKEN)), SecretBytes(TOKEN.encode())]}))
    [record] = records_of(vault).read(list(secrets_records(vault_path))).values()
    assert (b"API_KEY" in record.plaintext, TOKEN.encode() in record.plaintext) == (True, False)
    monkeypatch.setenv("API_KEY", "today")
    loaded = (await storage.load("c1")).state["all"]
    assert loaded == [ApiKey("today"), Box(SecretStr("today")), SecretBytes(b"today")]
    assert type(loaded[0]) is ApiKey


@pytest.mark.parametrize("value", [None, ""])
async def test_a_name_that_is_unset_or_empty_at_load(wrap, monkeypatch, value):
    await wrap({"API_KEY": TOKEN}).save(checkpoint())
    if value is not None:
        monkeypatch.setenv("API_KEY", value)
    for config in (from_env("API_KEY"), {"API_KEY": value}, {"API_KEY": lambda: value}):
        with pytest.raises(ConfigMissingError, match="'API_KEY' is unset or empty"):
            await wrap(config).load("c1")


async def test_an_undeclared_name_is_not_read(wrap, monkeypatch):
    monkeypatch.setenv("API_KEY", TOKEN)
    await wrap(["API_KEY"]).save(checkpoint())
    asked = []
    for config in (None, from_callable(asked.append, "OTHER")):
        with pytest.raises(ConfigMissingError, match=r"'API_KEY'.*does not declare"):
            await wrap(config).load("c1")
    assert asked == []


@pytest.mark.parametrize("config", [{"A": TOKEN, "B": SecretString(TOKEN)}, {"A": "changed"}, {"A": None}])
async def test_two_matches_or_none_is_encrypted_or_under_config_only_refused(wrap, vault_path, config, encrypt_state):
    with pytest.raises(UnprotectableError, match=r"state\['token'\]") as caught:
        await wrap(config, config_only=True, encrypt_state=encrypt_state).save(checkpoint())
    assert TOKEN not in error_chain_text(caught.value)
    assert records(vault_path) == {}
    await wrap(config, encrypt_state=encrypt_state).save(checkpoint())
    assert await token(wrap(encrypt_state=encrypt_state)) == TOKEN


async def test_config_only_without_config_allows_no_secret(wrap, folder):
    storage = wrap(config_only=True)
    with pytest.raises(UnprotectableError, match=r"state\['box'\]\.item"):
        await storage.save(checkpoint(state={"box": Box(SecretString(""))}))
    assert list(folder.glob("*.json")) == []
    assert await storage.save(checkpoint(state={"n": 1})) == "c1"


async def test_declared_names_cost_no_record_where_no_secret_is(wrap, bare, vault_path):
    await wrap({"A": TOKEN}, encrypt_state=False).save(saved := checkpoint(state={"box": Box(1)}))
    assert (await bare.load("c1"), records(vault_path)) == (saved, {})


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["", "\n", "\r\n", "\n  \n"])
async def test_secret_files(wrap, tmp_path, encoding, end):
    (tmp_path / "api_key").write_bytes((TOKEN + end).encode(encoding))
    storage = wrap(from_files(tmp_path, "api_key", "absent"), config_only=True)
    await storage.save(checkpoint())
    (tmp_path / "api_key").write_bytes(f" to\nday{end}".encode(encoding))
    assert await token(storage) == " to\nday"


def test_sources_that_cannot_work_fail_at_start_up(tmp_path):
    for build in (
        lambda: from_files(tmp_path / "absent", "a"),
        lambda: from_files(tmp_path, "../a"),
        lambda: from_files(tmp_path),
    ):
        with pytest.raises(SetupError):
            build()


async def test_the_keyring_as_a_source(wrap, memory_keyring):  # noqa: F811
    memory_keyring.set_password("app", "API_KEY", TOKEN)
    storage = wrap(from_keyring("app", "API_KEY"), config_only=True)
    await storage.save(checkpoint())
    memory_keyring.set_password("app", "API_KEY", "today")
    assert await token(storage) == "today"


@pytest.mark.parametrize("is_async", [False, True])
async def test_a_callable_is_cached_for_saves_across_wrappers_and_never_for_loads(wrap, monkeypatch, is_async):
    threads, clock = [], types.SimpleNamespace(monotonic=lambda: 0)
    monkeypatch.setattr(source, "time", clock)

    def read():
        threads.append(threading.current_thread())
        return TOKEN

    async def read_async():
        await asyncio.sleep(0)
        return read()

    config = {"API_KEY": read_async if is_async else read}
    for _ in range(2):
        await asyncio.gather(*(wrap(config).save(checkpoint()) for _ in range(5)))
    assert len(threads) == 1
    await token(wrap(config))
    assert len(threads) == 2
    clock.monotonic = lambda: 61
    await wrap(config).save(checkpoint())
    assert len(threads) == 3
    assert (threading.current_thread() in threads) is is_async


async def test_config_only_reads_afresh_before_it_refuses(wrap):
    current = {"API_KEY": "yesterday"}
    storage = wrap(from_callable(current.get, "API_KEY"), config_only=True)
    await storage.save(checkpoint(state={}))
    current["API_KEY"] = TOKEN
    await storage.save(checkpoint())
    assert await token(storage) == TOKEN


async def test_a_source_that_fails_or_hangs_fails_the_save_without_its_text(wrap, monkeypatch):
    monkeypatch.setattr(source, "TIMEOUT_SECONDS", 0.05)
    for read in (lambda: int(TOKEN), asyncio.Event().wait, lambda: 5):
        with pytest.raises(ConfigMissingError, match="'API_KEY'") as caught:
            await wrap({"API_KEY": read}).save(checkpoint())
        assert TOKEN not in error_chain_text(caught.value)


@pytest.mark.parametrize(
    "hold", [dict.fromkeys, lambda keys: Box(dict.fromkeys(keys)), set], ids=["dict", "box", "set"]
)
@pytest.mark.parametrize("by", ["config", "refresh"])
async def test_two_keys_that_become_one_are_an_error(wrap, encrypt_state, hold, by):
    first, second, options = SecretString("first"), SecretString("second"), {"encrypt_state": encrypt_state}
    storage = wrap({"A": "first", "B": "second"} if by == "config" else None, **options)
    await storage.save(checkpoint(state={"keyed": hold([first, second])}))
    await storage.save(checkpoint("values", {"listed": [first, second], first: 1}))
    changed = wrap({"A": "same", "B": "same"}, refresh=lambda *_: "same", **options)
    with pytest.raises(RestoreError, match="now have the same value"):
        await changed.load("c1")
    assert (await changed.load("values")).state == {"listed": [SecretString("same")] * 2, SecretString("same"): 1}
