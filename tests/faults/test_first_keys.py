"""Many processes make a scope's first key at the same moment, beside `rotate --new-key` and kill -9."""

import asyncio
import collections
import contextlib
import itertools
import os
import random
import signal
import time
from unittest import mock

import pytest

from checkpoint_vault import maintenance
from checkpoint_vault.vault import CheckedBackend, Role, records
from tests.faults import spoils
from tests.faults.children import FORK, Child, wait_until
from tests.faults.kinds import ABSENT
from tests.faults.ledger import SOAK, cleartext_in, made_key, scale
from tests.faults.scene import BACK_ENDS, Scene

WORKERS = scale(4, 12)


class Race:
    """Each round has a new scope. `possible` has the versions that each scope's names may have."""

    def __init__(self, root, location):
        self.scene, self.possible, self.kills = Scene(root), {}, collections.Counter()
        self._chance, self._takes = random.Random(1), 0.05
        self._keys = [self.scene.key, made_key(self.scene.new_key)]
        maintenance.init(location, key=self._keys[0])
        self.scene.location, self.scene.key, self._next_keys = location, self._keys, itertools.cycle(self._keys[::-1])

    def at_once(self):
        """All start together. A third of the workers, and every other rotation, are killed at a random moment."""
        scope, ready, start = self._new_scope(), FORK.RawArray("b", WORKERS), FORK.RawValue("b")

        def save(number):
            with self.scene.afresh(scope=scope) as stores:
                stores.wrapper("session")
                ready[number] = True
                wait_until(lambda: start.value)
                asyncio.run(stores.write(f"session-{scope}-{number}", 1))

        def rotate(new_key):
            wait_until(lambda: start.value)
            self._rotate(new_key)

        with contextlib.ExitStack() as stack:
            workers = [stack.enter_context(Child(save, number)) for number in range(WORKERS)]
            rotation = stack.enter_context(Child(rotate, next(self._next_keys)))
            wait_until(lambda: all(ready) or any(worker.has_ended() for worker in workers))
            start.value, started = True, time.monotonic()
            victims = self._chance.sample(workers, WORKERS // 3) + [rotation] * self._chance.randrange(2)
            killed = []
            for victim in self._chance.sample(victims, len(victims)):
                time.sleep(self._chance.uniform(0, self._takes / len(victims)))
                killed += [victim] * victim.kill()
            for number, worker in enumerate(workers):
                if worker not in victims:
                    worker.result()
                self.possible[scope][f"session-{scope}-{number}"] = {1, ABSENT} if worker in killed else {1}
            self._takes = min(time.monotonic() - started, 2 * self._takes)
            if rotation not in victims:
                rotation.result()
        self.kills.update("rotations" if each is rotation else "workers" for each in killed)
        self._check(scope)

    def overtaken(self, *, is_killed):
        """A whole rotation passes while a worker is about to store the key. Another still has the old header."""
        scope, put, new_key = self._new_scope(), CheckedBackend.put, next(self._next_keys)

        def late_put(backend, made):
            CheckedBackend.put = put
            self._rotate(new_key)
            put(backend, made)
            if is_killed:
                os.kill(os.getpid(), signal.SIGKILL)

        def save_slowly():
            CheckedBackend.put = late_put
            with self.scene.afresh(scope=scope) as stores:
                asyncio.run(stores.write(f"session-{scope}-slow", 1))

        with self.scene.afresh(scope=scope) as stores, mock.patch.object(records, "TRUST_SECONDS", 3600):
            assert Child(save_slowly).has_killed_itself() == is_killed
            asyncio.run(stores.write(f"session-{scope}-next", 1))
        self.possible[scope] = {f"session-{scope}-slow": {ABSENT if is_killed else 1}, f"session-{scope}-next": {1}}
        self._check(scope)

    def finish(self):
        """A last rotation destroys every data key that a killed one has left."""
        self._rotate(new_key := next(self._next_keys))
        self.scene.key = new_key
        assert len(maintenance.status(self.scene.location).data_keys) == 1
        for scope in self.possible:
            self._check(scope)
        assert cleartext_in(self.scene.root) == []

    def _new_scope(self):
        self.possible[scope := f"user{len(self.possible)}"] = {}
        return scope

    def _rotate(self, new_key):
        assert maintenance.rotate(self.scene.location, key=self._keys, new_key=new_key).ok

    def _check(self, scope):
        self.scene.check(self.possible[scope], scope=scope)


@pytest.fixture
def race(request, back_end, tmp_path):
    is_file = back_end == "SQLite"
    return Race(tmp_path, tmp_path / "vault.db" if is_file else request.getfixturevalue("postgres").new_url())


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_every_acknowledged_first_save_loads(race):
    for _ in range(scale(1, 40)):
        for _ in range(scale(2, 5)):
            race.at_once()
        race.overtaken(is_killed=True)
        race.overtaken(is_killed=False)
    race.finish()

    keys = collections.Counter(label.place for label in race.scene.labels().values() if label.role is Role.KEY)
    raced = sum(count > 2 for count in keys.values())
    print(f"\n{len(keys)} scopes, {keys.total()} keys, {raced} scopes with three or more. Killed: {dict(race.kills)}")
    assert len(keys) == len(race.possible)
    if SOAK:
        assert min(raced, race.kills["workers"], race.kills["rotations"]) >= 10


@pytest.mark.parametrize(
    ("spoil", "is_killed"),
    [(spoils.header_not_read_after_finding_a_key, True), (spoils.header_not_read_after_a_write, False)],
)
def test_the_harness_catches_a_spoiled_product(race, monkeypatch, spoil, is_killed):
    spoil(monkeypatch, race.scene.root)
    with pytest.raises(AssertionError, match="which this vault does not have"):
        race.overtaken(is_killed=is_killed)
