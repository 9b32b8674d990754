"""Random saves, copies of stores and upkeep commands. Whatever the commands were not asked to remove still loads."""

import asyncio
from collections import Counter

from checkpoint_vault import Vault
from tests.faults.ledger import scale
from tests.maintenance.upkeep_model import Model

OPERATIONS = {
    "save": 22,
    "wait": 6,
    "copy": 10,
    "delete": 7,
    "delete_bare": 4,
    "expire": 2,
    "expire_chosen": 1,
    "prune_folder": 4,
    "prune_checkpoint_storage": 4,
    "prune_many": 3,
    "prune_storages": 3,
    "gc_folder": 2,
    "gc_many": 3,
    "gc_storage": 3,
    "erase": 1,
    "erase_storage": 3,
    "adopt": 3,
    "adopt_all": 1,
    "look": 1,
}
"""How often a seed plays each operation."""


def play(root, seed, *, encrypt_state, operations=OPERATIONS):
    """Run one seed, and return how many documents and records each operation removed. Odd seeds share the stores."""
    root.mkdir()
    with Vault(root / "vault.db", key=f"file:{root / 'root.key'}") as vault, asyncio.Runner() as runner:
        model = Model(
            root, vault, runner.run, f"{seed} {encrypt_state}", encrypt_state=encrypt_state, is_shared=seed % 2
        )
        model.play(operations)
    return model.seen


def test_upkeep_harms_nothing_that_it_was_not_asked_to_remove(tmp_path, encrypt_state):
    seen = Counter()
    for seed in range(scale(3, 40)):
        try:
            seen += play(tmp_path / str(seed), seed, encrypt_state=encrypt_state)
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
    # Commands that did nothing would harm nothing either.
    commands = ("expire", "prune", "prune_storage", "gc", "erase", "erase_storage")
    assert {"loads", "delete", "adopted", *(f"records of {command}" for command in commands)} <= set(+seen)
