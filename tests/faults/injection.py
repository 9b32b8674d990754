"""One fault at one write of an operation, and the checks that follow it."""

import collections
import contextlib
import itertools
import os
import random
import signal
import time
from unittest import mock

from checkpoint_vault import SetupError
from checkpoint_vault.stores.folder import folder as private
from tests.faults.children import Child
from tests.faults.scene import check_no_cleartext, digest
from tests.faults.writes import listening

KILL_BEFORE, KILL_AFTER = "kill before", "kill after"
KILL_HALFWAY = "kill halfway"
"""Half of the data lands."""
ERROR_BEFORE = "error before"
ERROR_AFTER = "error after"
"""The write lands, and is reported as failed. Of data, half lands before the disk is full."""
ERRORS_FROM = "errors from"
"""This write and every later one fails, so nothing can be tidied up."""
KILLS = (KILL_BEFORE, KILL_HALFWAY, KILL_AFTER)
FAULTS = (*KILLS, ERROR_BEFORE, ERROR_AFTER, ERRORS_FROM)

Point = collections.namedtuple("Point", "number layer name")


class Injector:
    """A listener that makes every write but the one with this `number`. `points` are those that it has seen."""

    def __init__(self, number=None, fault=None):
        self.points, self.fired, self._number, self._fault = [], False, number, fault
        self._numbers = itertools.count()

    def __call__(self, write):
        point = Point(next(self._numbers), write.layer, write.name)
        self.points.append(point)
        if point.number != self._number and not (self.fired and self._fault == ERRORS_FROM):
            return write.make()
        self.fired = True
        if self._fault == ERROR_AFTER and write.half:
            return write.half()
        if self._fault in (KILL_AFTER, ERROR_AFTER):
            result = write.make()
            if write.name == "create":
                os.close(result)
        if self._fault == KILL_HALFWAY and write.half:
            write.half()
        if self._fault in KILLS:
            os.kill(os.getpid(), signal.SIGKILL)
        raise write.error()


@contextlib.contextmanager
def seeded(seed):
    """Ids decide how records fall into pages, and so which writes there are."""
    draw = random.Random(seed).randbytes
    with mock.patch.object(os, "urandom", draw), mock.patch.object(random, "_urandom", draw):
        yield


@contextlib.contextmanager
def at_time(milliseconds):
    with mock.patch.multiple(time, time_ns=lambda: milliseconds * 10**6, time=lambda: milliseconds / 1000):
        yield


def attempt(operation, scene):
    """Say whether the operation was acknowledged. Only the errors that the product documents may come out."""
    try:
        report = operation.run(scene)
    except operation.errors:
        return False
    return report is None or report.ok


def run_again(operation, scene):
    """Say whether this run was acknowledged. It may refuse only because the first had done the work."""
    try:
        report = operation.run(scene)
    except SetupError as error:
        if not operation.already_done or operation.already_done not in str(error):
            raise
        return False
    assert report is None or report.ok, f"a second run does not finish: {report}"
    return True


def faults_at(points):
    """Yield each `(point, fault)`. SQLite's own system calls are many, so they get a kill and an error in turn."""
    for point in points:
        if point.layer == "sqlite":
            yield point, (KILL_BEFORE, ERROR_BEFORE)[point.number % 2]
            continue
        # Left out, because each is the same as a kill before this write or the next.
        repeats = {KILL_AFTER: point.layer == "file" and point != points[-1], KILL_HALFWAY: point.name != "write"}
        yield from ((point, fault) for fault in FAULTS if not repeats.get(fault))


class Trials:
    """Prepares the scene for the operation, and runs it once with no fault to list its writes."""

    def __init__(self, operation, scene):
        self._operation, self._scene = operation, scene
        with seeded("prepare"):
            operation.prepare(scene)
        scene.close()
        self._before, self._time, self.checked = scene.read(), int(time.time() * 1000) + 1, set()
        injector = Injector()
        assert self._attempt(injector), "it fails without a fault"
        self._check_finished()
        self.faults = list(faults_at(injector.points))

    def inject(self, point, fault):
        """Say whether the fault fired. Fail unless all is well after it, and again after a second run.

        Many faults leave the very same bytes, as ids and the clock are fixed. Those are loaded and run again only once.
        """
        self._scene.write(self._before)
        injector, acknowledged = Injector(point.number, fault), False
        try:
            if fault in KILLS:
                fired = Child(self._attempt, injector).has_killed_itself()
            else:
                acknowledged, fired = self._attempt(injector), injector.fired
            state = self._scene.read()
            check_no_cleartext(state, self._before)
            if (outcome := (digest(state), acknowledged, self._scene.is_open)) not in self.checked:
                self.checked.add(outcome)
                (self._operation.check_finished if acknowledged else self._operation.check_unfinished)(self._scene)
                run_again(self._operation, self._scene)
                self._check_finished()
        except Exception as error:
            raise AssertionError(f"{self._operation}, {fault} {point}: {error}") from error
        finally:
            self._scene.close()
        return fired

    def _attempt(self, injector):
        private._swept.clear()  # as in a new process
        private._synced.clear()
        with seeded("run"), at_time(self._time), listening(injector):
            return attempt(self._operation, self._scene)

    def _check_finished(self):
        check_no_cleartext(self._scene.read(), self._before)
        self._operation.check_finished(self._scene)
