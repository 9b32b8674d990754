"""What release 0.3 stored opens whole: every kind of store, in each mode, with and without a scope."""

import shutil
from pathlib import Path

import pytest
from agent_framework import Message, SecretString

from checkpoint_vault import Vault, VaultError
from tests.format.sample_scoped import (
    MODES,
    SAMPLES,
    Checkpoints,
    FoundryCheckpoints,
    History,
    MsgpackHistory,
    RedisHistory,
    Sessions,
    described,
)
from tests.hosted.conftest import state_root  # noqa: F401
from tests.servers.redis import redis  # noqa: F401
from tests.support.platforms import tighten

FROZEN = Path(__file__).parent / "v1-scoped"


def each_of(samples):
    return pytest.mark.parametrize("sample_type", samples, ids=lambda each: each.name)


@pytest.fixture
def mode():
    return "shared"


@pytest.fixture
def root(tmp_path, mode):
    copy = shutil.copytree(FROZEN, tmp_path / "v1", ignore=shutil.ignore_patterns(*MODES.keys() - {mode}))
    for path in copy.rglob("*"):
        tighten(path)
    return copy


@pytest.fixture
def vault(root):
    with Vault(root / "vault.db", key=f"file:{root}/throwaway.key", create=False) as opened:
        yield opened


@pytest.fixture
async def sample(sample_type, root, vault, mode, request):
    async with sample_type(root, vault, mode, request).opened() as opened:
        yield opened


@each_of(SAMPLES)
@pytest.mark.parametrize("mode", MODES)
async def test_the_sample_opens_whole(sample):
    await sample.check()


@each_of(SAMPLES)
async def test_a_scope_cannot_open_anothers_documents(sample):
    for scope, owner in zip(sample.scopes, reversed(sample.scopes), strict=True):
        sample.scope = scope
        for id_ in sample.ids(owner):
            with pytest.raises(VaultError):
                await sample.load(id_)


@each_of([Checkpoints, FoundryCheckpoints])
async def test_a_scope_lists_its_own_checkpoints_with_or_without_tags(sample):
    for scope in sample.scopes:
        sample.scope, own = scope, sample.ids(scope)
        assert sorted(await sample.store.list_checkpoint_ids(workflow_name="flow")) == sorted(own)
        assert (await sample.store.get_latest(workflow_name="flow")).checkpoint_id in own


@each_of([History, MsgpackHistory, RedisHistory])
@pytest.mark.parametrize("mode", MODES)
async def test_a_history_may_mix_both_formats(sample):
    [(id_, earlier)] = sample.expected(sample.scope).items()
    later = [Message("user", ["later"], additional_properties={"k": SecretString("a-later-secret")})]
    await sample.store.save_messages(None if id_ == "default" else id_, later)
    assert described(await sample.load(id_)) == described(earlier + later)


@each_of([Checkpoints, Sessions])
@pytest.mark.parametrize("mode", MODES)
async def test_what_was_loaded_can_be_saved_in_format_2(sample):
    loaded = await sample.load("full")
    await (sample.store.save(loaded) if isinstance(sample, Checkpoints) else sample.store.set("full", loaded))
    assert b'"format":2' in (sample.path / "full.json").read_bytes().replace(b" ", b"")
    await sample.check()
