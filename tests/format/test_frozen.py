"""Data that format 1's first release stored opens whole."""

import json
import shutil
from pathlib import Path

import pytest
from agent_framework import FileCheckpointStorage, FileSessionStore, InMemoryCheckpointStorage, Message, SecretString

import checkpoint_vault
from checkpoint_vault import Vault, VaultedCheckpointStorage, VaultedSessionStore, maintenance
from checkpoint_vault.keys import PassphraseKey
from tests.format.sample import MODES, PASSPHRASE, SCOPE, TOKEN, Expiring, sample_checkpoint, sample_session
from tests.support.data import MARKER, checkpoint, sql
from tests.support.platforms import tighten

FROZEN = Path(__file__).parent / "v1"
VECTORS = json.loads((FROZEN / "records.json").read_text())


@pytest.fixture
def root(tmp_path):
    copy = shutil.copytree(FROZEN, tmp_path / "v1")
    for path in copy.rglob("*"):
        tighten(path)
    return copy


@pytest.fixture
def vault(root):
    with Vault(root / "vault.db", key=f"file:{root}/throwaway.key", create=False) as opened:
        yield opened


def plain(value):
    """The framework's own attributes vary between its versions, so its objects are compared by what was put in."""
    if isinstance(value, dict):
        return [(plain(key), plain(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return type(value), list(map(plain, value))
    if hasattr(value, "get_secret_value"):
        return type(value), value.get_secret_value(), isinstance(value, Expiring) and value.expires
    if isinstance(value, Message):
        return value.role, value.text, plain(value.additional_properties)
    if hasattr(value, "data"):
        return type(value), plain(value.data), getattr(value, "source_id", None) or value.response_type
    return type(value), value


@pytest.mark.parametrize("rotated", [False, True])
@pytest.mark.parametrize("mode", MODES)
async def test_the_sample_opens_whole(root, vault, mode, rotated):
    assert [key.number for key in maintenance.status(vault).data_keys if key.records] == [1, 2]
    if rotated:
        assert maintenance.rotate(vault, key=[f"file:{root}/throwaway.key", PassphraseKey(PASSPHRASE)]).rotated == 4
    options = {"config": {"API_KEY": "todays-value"}, "scope": SCOPE, "encrypt_state": mode == "encrypted"}

    loaded = await VaultedCheckpointStorage(FileCheckpointStorage(root / "checkpoints"), vault, **options).load(mode)
    assert plain(loaded.to_dict()) == plain(sample_checkpoint(mode, "todays-value").to_dict())

    session = await VaultedSessionStore(FileSessionStore(root / "sessions"), vault, **options).get(mode)
    assert plain(vars(session)) == plain(vars(sample_session("todays-value")))


@pytest.mark.parametrize("folder", ["checkpoints", "sessions"])
def test_the_sample_verifies_with_its_passphrase(root, folder):
    report = maintenance.verify(root / "vault.db", root / folder, key=PassphraseKey(PASSPHRASE))
    assert (report.findings, report.records, report.files) == ([], 4, 2)


async def load_vector(root, vault, vector):
    record_id, inner = VECTORS["record_id"], InMemoryCheckpointStorage()
    sql(root / "vault.db", "INSERT INTO vault_records VALUES (?, ?)", record_id, bytes.fromhex(vector["record"]))
    marker = {MARKER: {"format": 1, "record": record_id}}
    await inner.save(checkpoint("vector", {"k": f"vault:{record_id}:0"}, metadata=marker))
    return (await VaultedCheckpointStorage(inner, vault, encrypt_state=False).load("vector")).state["k"]


@pytest.mark.parametrize("name", VECTORS["good"])
async def test_a_good_record(root, vault, name):
    secret = await load_vector(root, vault, VECTORS["good"][name])
    assert (type(secret), secret.get_secret_value()) == (SecretString, VECTORS["good"][name]["value"])


@pytest.mark.parametrize("name", VECTORS["bad"])
async def test_a_bad_record(root, vault, name):
    # What was a newer version is now format 2, for which this record is malformed.
    error = "IntegrityError" if name == "newer version" else VECTORS["bad"][name]["error"]
    with pytest.raises(getattr(checkpoint_vault, error)):
        await load_vector(root, vault, VECTORS["bad"][name])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("folder", ["checkpoints", "sessions"])
def test_show_opens_the_objects_of_the_sample_and_withholds_their_secrets(root, vault, folder, mode):
    document = maintenance.show(vault, root / folder / f"{mode}.json", text=True).document
    holder = document["state"]["holder"]
    assert holder["contents"][0]["text"] == "hello"
    assert holder["additional_properties"] == {"key": "<withheld: SecretString>"}
    assert document["state"]["configured"] == "<withheld: config name API_KEY>"
    assert TOKEN not in json.dumps(document)
