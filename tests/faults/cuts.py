"""Power cuts at each write of a piece of work, and the checks on all that each can leave."""

import contextlib
import dataclasses
import itertools
import random
from unittest import mock

from tests.faults.disk import Disk
from tests.faults.injection import ERRORS_FROM, Injector, attempt, run_again, seeded
from tests.faults.kinds import ABSENT
from tests.faults.scene import DAMAGED, check_no_cleartext, digest
from tests.faults.writes import listening

LIMIT = 32
"""Up to this many outcomes of one cut are all tried."""


@contextlib.contextmanager
def _recorded(scene, promised):
    scene.close()
    with contextlib.closing(Disk(scene.root, promised)) as disk, seeded("run"), listening(disk):
        with mock.patch("os.listdir", disk.listdir):
            yield disk
        disk.cut()
    scene.close()


def _outcomes(scene, cuts, at_most):
    """Put each different outcome in place, or a seeded sample of them, and yield what was promised then."""
    chance, outcomes = random.Random(1), {}
    for cut in cuts:
        for tree in cut.outcomes(chance, LIMIT):
            outcomes[digest((tree, [])), repr(cut.promised)] = tree, cut.promised
    for tree, promised in chance.sample(list(outcomes.values()), min(len(outcomes), at_most or len(outcomes))):
        scene.write((tree, []))
        yield promised


def cut_saves(scene, saves, *, durable=True, at_most=None):
    """Cut the power at each write of the `(name, version)` pairs, and return the number of outcomes checked.

    A name loads as its acknowledged version or as the one under way. If saves are not `durable`, it may also be at an
    earlier version, or damaged. It never lacks its record.
    """
    possible, count = {name: {ABSENT} if durable else {ABSENT, DAMAGED} for name, _ in saves}, 0
    with _recorded(scene, lambda: dict(possible)) as disk:
        for name, version in saves:
            possible[name] = possible[name] | {version}
            scene.save([(name, version)])
            possible[name] = {version} if durable else possible[name]
            disk.cut()
    for promised in _outcomes(scene, disk.cuts, at_most):
        check_no_cleartext(scene.read(), ({}, []))
        scene.check(promised)
        count += 1
    return count


def cut_operation(scene, operation, *, twice=False, at_most=None):
    """Cut the power at each write of an operation, and return the number of outcomes checked.

    With `twice`, it is also stopped dead at each write in turn, and the cut comes once a second run has finished. That
    run must not trust what the first has done and not synced. `at_most` does not limit the outcomes of those cuts.
    """
    with seeded("prepare"):
        operation.prepare(scene)
    scene.close()
    before, finished, count = scene.read(), [], 0
    with _recorded(scene, lambda: bool(finished)) as disk:
        assert attempt(operation, scene), "it fails without a cut"
        finished.append(True)
    again = [_cut_second_run(scene, before, operation, number) for number in range(len(disk.cuts) - 1) if twice]
    for is_finished in itertools.chain(_outcomes(scene, disk.cuts, at_most), _outcomes(scene, again, None)):
        check_no_cleartext(scene.read(), before)
        if not is_finished:
            operation.check_unfinished(scene)
            run_again(operation, scene)
        operation.check_finished(scene)
        count += 1
    return count


def _cut_second_run(scene, before, operation, number):
    def first_run(write):
        return (
            write.make() if write.layer == "sqlite" else injector(dataclasses.replace(write, make=lambda: disk(write)))
        )

    scene.write(before)
    injector, finished = Injector(number, ERRORS_FROM), []
    with _recorded(scene, lambda: any(finished)) as disk:
        with listening(first_run):
            attempt(operation, scene)
        scene.close()
        finished.append(run_again(operation, scene))
    return disk.cuts[-1]
