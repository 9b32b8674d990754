"""Saves, deletes, kills, rotations and a store's own copies in a seeded order. Every version that it held must load."""

import asyncio
import contextlib
import itertools
import random
import shutil

import pytest

from checkpoint_vault import IntegrityError, VaultError, maintenance
from tests.faults import spoils
from tests.faults.children import Child
from tests.faults.injection import KILL_BEFORE, KILLS, Injector, faults_at, seeded
from tests.faults.kinds import ABSENT, EVERY_KIND, InSession
from tests.faults.ledger import SCOPES, SOAK, Stores, cleartext_in, made_key, scale
from tests.faults.scene import Scene
from tests.faults.writes import hooks, listening


class Model:
    """One store that two scopes share, in both modes. `held` has a copy of each of its states, with its versions."""

    def __init__(self, root, kind, seed):
        self._root, self._kind, self._chance = root, EVERY_KIND[kind], random.Random(f"{kind} {seed}")
        self._numbers, self._held, self._scene = itertools.count(), [], Scene(root / "live")
        self._versions = {f"{kind}{mode}-{scope}": ABSENT for mode in ("", "-readable") for scope in SCOPES}
        self._next = {name: itertools.count(1) for name in self._versions}
        maintenance.init(self._scene.location, key=self._scene.key)
        self._scene.data.mkdir()
        for name in self._versions:  # which creates the store's folder, so that each copy has it
            self._scene.stores.kind(name)

    def run(self):
        others = [self.delete, self.trespass, self.roll_back, self.restore, self.move_to_a_copy, self.rotate]
        steps = [*[self.save] * 8, *others, self.replace_root_key, self.kill_a_write] * scale(1, 3)
        steps += [self.kill_a_rotation] * SOAK
        self._chance.shuffle(steps)
        with contextlib.closing(self._scene):
            self._hold()
            for name in self._versions:
                self.save(name)
            for step in steps:
                step()
                for name, version in self._versions.items():
                    assert asyncio.run(self._scene.stores.read(name)) == version, f"after {step.__name__}"
        for copy, versions in self._held:
            self._scene.check({name: {version} for name, version in versions.items()}, data=copy)
        assert cleartext_in(self._root) == []

    def save(self, name=None):
        name = name or self._chance.choice(list(self._versions))
        self._write(name, self._next_version(name))

    def delete(self):
        if self._kind.deletes:
            self._write(self._chance.choice(list(self._versions)), ABSENT)

    def trespass(self):
        """The other scope can neither read, overwrite nor delete. A session's owner guards what is inside it."""
        for name in (name for name, version in self._versions.items() if version != ABSENT):
            stores, [other] = self._scene.stores, (scope for scope in SCOPES if scope not in name)
            with pytest.raises(IntegrityError, match="another scope"):
                asyncio.run(stores.read(name, other))
            for version in (99, *[ABSENT] * (self._kind.deletes and self._kind is not InSession)):
                with pytest.raises(IntegrityError, match="another scope"):
                    asyncio.run(stores.write(name, version, other))

    def roll_back(self):
        self._put_back(*self._held[-2])

    def restore(self):
        self._put_back(*self._chance.choice(self._held))

    def move_to_a_copy(self):
        scene = self._scene
        scene.data = shutil.copytree(scene.data, scene.root / f"data{next(self._numbers)}")
        scene.stores = Stores(scene.stores.vault, scene.data)

    def rotate(self):
        assert maintenance.rotate(self._scene.location, key=self._scene.key).ok

    def replace_root_key(self):
        scene, new_key = self._scene, made_key(f"file:{self._scene.root / f'{next(self._numbers)}.key'}")
        assert maintenance.rotate(scene.location, key=scene.key, new_key=new_key).ok
        scene.close()
        scene.key = new_key

    def kill_a_write(self):
        name = self._chance.choice(list(self._versions))
        deletes = self._kind.deletes and self._versions[name] != ABSENT and self._chance.random() < 0.25
        version = ABSENT if deletes else self._next_version(name)
        self._kill_at_every_write(lambda: self._scene.save([(name, version)]), {name: {self._versions[name], version}})
        self._versions[name] = asyncio.run(self._scene.stores.read(name))
        self._hold()

    def kill_a_rotation(self):
        self._kill_at_every_write(self.rotate, {})

    def _kill_at_every_write(self, work, changing):
        """Each kill starts from the same state, and the run goes on from what one of them left."""

        def listened_to(injector):
            with seeded(seed), listening(injector):
                work()
            return injector.points

        scene, seed, outcomes = self._scene, self._chance.random(), []
        scene.close()
        before, points = scene.read(), Child(listened_to, Injector()).result()
        kills = [(point, fault) for point, fault in faults_at(points) if fault in KILLS and point.layer != "sqlite"]
        inside = [(point, KILL_BEFORE) for point in points if point.layer == "sqlite"]
        for point, fault in kills + (inside if SOAK else self._chance.sample(inside, min(2, len(inside)))):
            scene.write(before)
            assert Child(listened_to, Injector(point.number, fault)).has_killed_itself(), f"{point} was not reached"
            outcomes.append(scene.read())
            scene.check({name: {version} for name, version in self._versions.items()} | changing)
        scene.write(self._chance.choice(outcomes or [before]))

    def _next_version(self, name):
        return next(self._next[name]) if self._kind.overwrites else self._versions[name] or next(self._next[name])

    def _write(self, name, version):
        self._scene.save([(name, version)])
        self._versions[name] = version
        self._hold()

    def _hold(self):
        copy = shutil.copytree(self._scene.data, self._root / f"held{next(self._numbers)}")
        self._held.append((copy, dict(self._versions)))

    def _put_back(self, copy, versions):
        """The worker keeps running, and is not told."""
        shutil.rmtree(self._scene.data)
        shutil.copytree(copy, self._scene.data)
        self._versions = dict(versions)


@pytest.mark.parametrize("seed", range(scale(1, 3)))
@pytest.mark.parametrize("kind", EVERY_KIND)
def test_every_version_that_a_store_ever_held_loads(root, monkeypatch, kind, seed):
    with hooks(monkeypatch):
        Model(root, kind, seed).run()


@pytest.mark.parametrize("spoil", [spoils.old_secrets_removed, spoils.old_keys_dropped_first])
def test_the_model_catches_a_spoiled_product(root, monkeypatch, spoil):
    spoil(monkeypatch, root)
    with (
        hooks(monkeypatch),
        pytest.raises((AssertionError, VaultError), match=r"its record|has no record|does not have"),
    ):
        Model(root, "session", 0).run()
