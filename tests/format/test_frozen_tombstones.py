"""A tombstone as it was first stored still lets `erase` finish.

The sample is what a run left that was given the scope `acme` and none of its folders: one chat, and its tombstone.
"""

import shutil
from pathlib import Path

import pytest
from agent_framework import FileHistoryProvider

from checkpoint_vault import RecordMissingError, Vault, VaultedHistoryProvider, maintenance
from tests.support.data import records
from tests.support.platforms import tighten


async def test_the_sample_is_told_apart_and_erased(tmp_path, no_wait):
    root = shutil.copytree(Path(__file__).parent / "v1-tombstones", tmp_path / "v1")
    for path in root.rglob("*"):
        tighten(path)
    with Vault(root / "vault.db", key=f"file:{root}/throwaway.key", create=False) as vault:
        history = VaultedHistoryProvider(FileHistoryProvider(root / "history"), vault, scope="acme")
        with pytest.raises(RecordMissingError, match="erased"):
            await history.get_messages("chat")
        # This is a copy of the folder. Its chat goes, and the tombstone stays to name the original.
        report = maintenance.erase(vault, "acme", root / "history", dry_run=False)
        assert (report.ok, report.tombstones, list(root.rglob("*.jsonl"))) == (False, 1, [])
        assert maintenance.erase(vault, "acme", vault_only=True, dry_run=False).ok
    assert records(root / "vault.db") == {}
