"""A kill or an I/O error at each write of everything that changes data. `make test` takes a seeded slice."""

import collections
import inspect
import random

import pytest

import checkpoint_vault
from checkpoint_vault import maintenance
from tests.faults import spoils
from tests.faults.commands import COMMANDS
from tests.faults.injection import ERROR_AFTER, ERROR_BEFORE, FAULTS, KILL_BEFORE, KILL_HALFWAY, Trials
from tests.faults.kinds import EVERY_KIND
from tests.faults.ledger import SOAK, scale
from tests.faults.operations import SAVES, Save
from tests.faults.scene import BACK_ENDS
from tests.faults.writes import SEES_INSIDE_SQLITE

OPERATIONS = (*SAVES, *COMMANDS)
CASES = [(operation, back_end) for back_end in BACK_ENDS for operation in OPERATIONS]
if not SOAK:  # each operation once, a third of them on PostgreSQL
    CASES = [(operation, BACK_ENDS[number % 3 == 0]) for number, operation in enumerate(OPERATIONS)]

fired = collections.Counter()


@pytest.mark.parametrize(("operation", "back_end"), CASES, ids=str)
def test_a_fault_at_each_write(operation, back_end, scene):
    trials = Trials(operation, scene)
    for point, fault in trials.faults if SOAK else random.Random(str(operation)).sample(trials.faults, 2):
        assert trials.inject(point, fault), f"{fault} {point} did not fire"
        fired.update(["faults", back_end, fault, f"at a {point.layer} write"])
    fired["different outcomes"] += len(trials.checked)


def test_every_wrapper_and_every_command_that_changes_data_has_a_row():
    reading = {"find", "find_storage", "keygen", "list_keys", "list_records", "show", "status"}
    reading |= {"scan", "scan_storage", "verify", "verify_storage"}
    runs = "".join(inspect.getsource(type(operation)) for operation in COMMANDS)
    assert {name for name in maintenance.__all__ if f"maintenance.{name}(" not in runs} <= reading
    wrappers = {getattr(checkpoint_vault, name) for name in checkpoint_vault.__all__ if name.startswith("Vaulted")}
    assert wrappers <= {kind.wrapper for kind in EVERY_KIND.values()}


@pytest.mark.skipif(not SOAK, reason="only `make soak` injects them all")
def test_the_soak_is_large_and_has_every_kind_of_fault():
    print("", *(f"{count:7,} {what}" for what, count in sorted(fired.items())), sep="\n")
    assert fired["faults"] >= 5000
    layers = [f"at a {layer} write" for layer in ("file", "database", *["sqlite"] * SEES_INSIDE_SQLITE)]
    assert min(fired[what] for what in (*BACK_ENDS, *FAULTS, *layers)) >= 100


@pytest.mark.parametrize("back_end", scale(BACK_ENDS[:1], BACK_ENDS))
@pytest.mark.parametrize(
    ("spoil", "operation", "kind", "complaint"),
    [
        (spoils.document_before_record, Save("checkpoint", "save"), KILL_BEFORE, "is without its record"),
        (spoils.failed_commit_ignored, Save("todos", "first"), ERROR_BEFORE, "is without its record"),
        (spoils.file_written_in_place, Save("file", "overwrite"), ERROR_AFTER, "is damaged"),
        (spoils.torn_end_left, Save("msgpack", "overwrite"), KILL_HALFWAY, "is damaged"),
        (spoils.cleartext_in_a_temporary_file, Save("approval", "first"), KILL_BEFORE, "cleartext was written"),
    ],
    ids=lambda each: getattr(each, "__name__", "x"),
)
def test_the_harness_catches_a_spoiled_product(spoil, operation, kind, complaint, scene, monkeypatch):
    """Each passes without a fault."""
    spoil(monkeypatch, scene.root)
    trials = Trials(operation, scene)
    with pytest.raises(AssertionError, match=complaint):
        [trials.inject(point, fault) for point, fault in trials.faults if fault == kind]
