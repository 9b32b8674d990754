"""What format 2's first release stored opens whole, and its vectors have their outcomes.

A vector is a stored checkpoint, with records (in hex) to put into the sample's vault, and the wrapper's options.
A good one loads as the sample "small". A bad one has its error, and words from that error's message.
"""

import json
import shutil

import pytest

import checkpoint_vault
from checkpoint_vault import IntegrityError, Vault, maintenance
from tests.format.sample_scoped import described
from tests.format.sample_v2 import FROZEN, MODES, SAMPLES, Checkpoints
from tests.support.data import sql
from tests.support.platforms import tighten

VECTORS = json.loads((FROZEN / "vectors.json").read_bytes())
each_sample = pytest.mark.parametrize("sample_type", SAMPLES, ids=lambda each: each.name)


@pytest.fixture
def root(tmp_path):
    copy = shutil.copytree(FROZEN, tmp_path / "v2")
    for path in copy.rglob("*"):
        tighten(path)
    return copy


@pytest.fixture
def vault(root):
    with Vault(root / "vault.db", key=f"file:{root}/throwaway.key") as opened:
        yield opened


@each_sample
@pytest.mark.parametrize("mode", MODES)
async def test_the_sample_opens_whole_and_only_in_its_scope(root, vault, sample_type, mode):
    sample, other = sample_type(root, vault, mode), sample_type(root, vault, mode, scope="acme")
    for id_, value in sample.expected().items():
        assert described(await sample.load(id_)) == described(value)
        with pytest.raises(IntegrityError, match="another scope"):
            await other.load(id_)


async def test_the_samples_open_after_a_rotation(root, vault):
    assert maintenance.rotate(vault).ok
    with Vault(root / "vault.db", key=f"file:{root}/throwaway.key") as rotated:
        for sample in (sample_type(root, rotated, mode) for sample_type in SAMPLES for mode in MODES):
            for id_, value in sample.expected().items():
                assert described(await sample.load(id_)) == described(value)


def sample_with(vector, root, vault):
    for record_id, record in vector["records"].items():
        sql(root / "vault.db", "INSERT OR REPLACE INTO vault_records VALUES (?, ?)", record_id, bytes.fromhex(record))
    (root / "whole/checkpoints/small.json").write_text(json.dumps(vector["checkpoint"]))
    return Checkpoints(root, vault, "whole", **vector["options"])


@pytest.mark.parametrize("name", VECTORS["good"])
async def test_a_good_vector(root, vault, name):
    sample = sample_with(VECTORS["good"][name], root, vault)
    assert described((await sample.load("small")).state) == described(sample.expected()["small"].state)


@pytest.mark.parametrize("name", VECTORS["bad"])
async def test_a_bad_vector(root, vault, name):
    vector = VECTORS["bad"][name]
    with pytest.raises(getattr(checkpoint_vault, vector["error"]), match=vector["message"]):
        await sample_with(vector, root, vault).load("small")
