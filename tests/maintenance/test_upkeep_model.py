"""Every command, with kills, beside saves, copies and restores. `SOAK=1` runs many more seeds."""

import random
import re
from collections import Counter

import pytest

from checkpoint_vault.maintenance.remove import erase, gc, prune
from checkpoint_vault.maintenance.stored.wrapper import WrapperSource
from tests.faults.ledger import scale
from tests.format.test_old_worker import release  # noqa: F401
from tests.maintenance.upkeep_model import Model
from tests.support.platforms import needs_fork

pytestmark = needs_fork

STEPS = {"save": 10, "delete": 4, "wait": 7, "copy_stores": 3, "restore_stores": 4, "drill": 1}
STEPS |= {"gc": 7, "expire": 3, "prune": 3, "erase": 1, "replace": 1, "migrate": 1, "rotate": 1, "upgrade": 1}
STEPS |= {"change_root_key": 1, "move_vault": 2, "copy_scope": 1, "look": 2}
"""How often a seed takes each step."""
COMMANDS = ("gc", "expire", "prune", "erase", "replace", "migrate", "rotate", "copy", "backup", "add_key")
EFFECTS = ("kills", "saves beside a command", "restored", "pruned", "rewritten", "records expired")
COLLECTED = ("secrets", "key", "document")


def test_nothing_live_is_lost_and_success_leaves_nothing_undone(tmp_path, redis, release):  # noqa: F811
    seen = Counter()
    for seed in range(scale(2, 40)):
        (root := tmp_path / str(seed)).mkdir()
        model = Model(root, redis.url, seed, encrypt_state=seed % 2 == 0)
        try:
            model.play(random.Random(seed).sample(list(STEPS), sum(STEPS.values()), counts=STEPS.values()), release)
        except Exception as error:
            error.add_note(f"The seed is {seed}.")
            raise
        seen += model.seen
    # Commands that did nothing, or never reported success, would break neither rule.
    expected = {*EFFECTS, *(f"{name} done" for name in COMMANDS), *(f"{role} records collected" for role in COLLECTED)}
    assert expected - (+seen).keys() == set()


def skip_first(real):
    return lambda self: list(real(self))[1:]


def no_grace(real):
    return lambda self, marked_before: real(self, float("inf")) and real(self, float("inf"))


BROKEN = {
    "a listing misses a document": (WrapperSource, "documents", skip_first, ["upgrade"], "lost a record|migrate left"),
    "gc ignores the grace": (gc._Collection, "_pass", no_grace, ["delete", "gc", "gc"] * 2, "lost a record"),
    "gc takes nothing": (gc._Collection, "_may_take", lambda _: lambda *_: False, ["delete", "gc"] * 6, "gc left"),
    "prune splits a conversation": (
        prune,
        "conversations",
        lambda _: lambda items: ([item] for item in items),
        ["wait", "wait", *["save"] * 4, "prune"],
        "lost .* in ",
    ),
    "erase trusts a delete": (WrapperSource, "remove", lambda _: lambda *_, **__: True, ["erase"], "erase left a doc"),
    "erase misses no store": (erase._Erasure, "_finish", lambda _: lambda _: None, ["erase"], "erase left a"),
}


@pytest.mark.parametrize("fault", BROKEN)
def test_the_model_catches_a_command_that_is_broken_on_purpose(tmp_path, redis, monkeypatch, fault):
    owner, name, broken, steps, complaint = BROKEN[fault]
    monkeypatch.setattr(owner, name, broken(getattr(owner, name)))
    with pytest.raises(AssertionError) as caught:  # noqa: PT012
        for seed in range(1, 10):
            (root := tmp_path / str(seed)).mkdir()
            Model(root, redis.url, seed, encrypt_state=True, kills=0).play(steps)
    assert re.match(complaint, str(caught.value))
