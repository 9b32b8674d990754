"""Processes at work on one vault, and the killing of one in the middle of a chosen operation.

Each process notes in shared memory what it is doing and what was acknowledged, so the notes outlive it.
"""

import asyncio
import collections
import contextlib
import math
import random
import time
from datetime import timedelta
from unittest import mock

from checkpoint_vault import Vault, VaultError
from checkpoint_vault.maintenance import access, add_key, gc, migrate, rotate, status, verify
from checkpoint_vault.vault import shared
from tests.faults.children import FORK, Child, wait_until
from tests.faults.ledger import ABSENT, KINDS, Ledger, OldFolder, made_key, names

WRITES = (
    *(f"{verb} {kind}" for verb in ("save", "overwrite") for kind in KINDS),
    "delete checkpoint",
    "delete session",
)
ROTATIONS = ("rotate", "rotate to a new root key")
MIGRATIONS = ("migrate", "migrate readable")
OPERATIONS = (*WRITES, *ROTATIONS, "gc", *MIGRATIONS)
WRITERS = ("a", "b")
TRUST_SECONDS = 0.05
"""For how long a worker trusts a record here, so that marks and rotations reach it often."""
_IDLE = -1


class Crew:
    """Each writer has names of its own. They all overwrite the `common` names, and none touches the `kept` ones."""

    def __init__(self, site, seed, kept):
        self.kills, self.halfway = collections.Counter(), collections.Counter()
        self.collected, self._migrated = FORK.RawValue("q"), FORK.RawValue("d")
        self.site, self._random, self._children = site, random.Random(seed), {}
        self._common = names("common")
        self._kept = Ledger(site, names("kept", kept))
        Ledger(site, self._common)
        self._old = OldFolder(site.root / "old", 4)
        roles = (*WRITERS, "rotator", "collector", "migrator")
        self._doing = {role: FORK.RawValue("i", _IDLE) for role in roles}
        self._since = {role: FORK.RawValue("d", time.time()) for role in roles}
        self._checking_since = FORK.RawValue("d", math.inf)
        self._takes = {operation: FORK.RawValue("d", 0.05) for operation in OPERATIONS}
        self._acknowledged = {name: FORK.RawValue("q") for role in WRITERS for name in names(role)}
        self._attempted = {name: FORK.RawValue("q") for name in self._acknowledged}
        self._generation = FORK.RawValue("i")
        add_key(site.vault_path, key=site.key, new_key=self._spares()[0])

    def __enter__(self):
        self._patches = contextlib.ExitStack()
        self._patches.enter_context(mock.patch.object(shared, "TRUST_SECONDS", TRUST_SECONDS))
        self._patches.enter_context(mock.patch.object(access, "wait_for_workers", self._wait_for_workers))
        for role in (*WRITERS, "rotator", "collector"):
            self._start(role)
        return self

    def __exit__(self, *exc_info):
        for child in self._children.values():
            child.abandon()
        self._patches.close()

    def kill_during(self, operation):
        """Kill until one lands in `operation`, checking after each. A kill counts for what its victim was doing."""
        wanted = self.kills[operation] + 1
        while self.kills[operation] < wanted:
            role = self._role_for(operation)
            share, span = 0, self._takes[operation].value
            if role == "migrator":
                share, span, self._migrated.value = self._random.uniform(-0.2, 1), 0.03, 0
                self._start(role, operation)
            self._await(role, operation, share)
            time.sleep(self._random.uniform(0, span))
            self._kill(role)
            if role != "migrator":
                self._start(role)

    def finish(self):
        """Stop everyone. The interrupted commands then finish, and leave a vault that verifies."""
        for role in list(self._children):
            self._kill(role)
        for role in WRITERS:
            self._since[role].value = math.inf
        self._rotate(ROTATIONS[1])
        self._migrate(MIGRATIONS[0], None)
        with self.site.open(key=self._spares()[0]) as stores:
            assert self._old.check(stores.vault) == 0
            for folder in self.site.folders:
                assert gc(stores.vault, folder, grace=timedelta(0), dry_run=False).ok
                assert verify(stores.vault, folder).findings == []
            for role in WRITERS:
                asyncio.run(self._check(stores, role))

    def _wait_for_workers(self):
        """Stands in for gc's wait, which has to outlast every save and load under way, however busy the machine is."""
        time.sleep(TRUST_SECONDS)
        now, busy = time.time(), [self._checking_since, *(self._since[role] for role in WRITERS)]
        wait_until(lambda: all(since.value > now for since in busy))

    def _role_for(self, operation):
        if operation in WRITES:
            return self._random.choice(WRITERS)
        return "rotator" if operation in ROTATIONS else "migrator" if operation in MIGRATIONS else "collector"

    def _start(self, role, operation=None):
        work = {"rotator": self._keep_rotating, "collector": self._keep_collecting, "migrator": self._migrate}
        self._doing[role].value = _IDLE
        chance = random.Random(self._random.random())
        self._children[role] = Child(work.get(role, self._keep_writing), operation or role, chance)

    def _await(self, role, operation, share):
        """Wait until `role` is at `operation`, and that `share` of a migration is done."""
        child, doing, number = self._children[role], self._doing[role], OPERATIONS.index(operation)
        wait_until(lambda: child.has_ended() or (doing.value == number and self._migrated.value >= share))

    def _kill(self, role):
        self._children.pop(role).kill()
        if (doing := self._doing[role].value) != _IDLE:
            self.kills[OPERATIONS[doing]] += 1
        # Without the root key that stays, the vault has to open with the one being replaced or with its successor.
        with self.site.open(key=self._spares() if role == "rotator" else None) as stores:
            try:
                self._checking_since.value = time.time()
                asyncio.run(self._check(stores, role))
                self._checking_since.value = math.inf
            except VaultError as error:
                raise AssertionError(f"acknowledged data does not load: {error}") from error
            if role == "rotator":
                self.halfway["rotations"] += len(status(stores.vault).data_keys) > 1
            elif role == "migrator":
                self._check_migration(stores.vault)
        assert self.site.cleartext() == [], "cleartext was written"

    def _check_migration(self, vault):
        """Half of the time a rerun finishes the job at once. Otherwise the rerun is the next victim."""
        old = self._old.check(vault)
        self.halfway["migrations"] += 0 < old < self._old.size
        if old and self._random.random() < 0.5:
            self._migrate(self._random.choice(MIGRATIONS), None)
            old = self._old.check(vault)
            assert old == 0
        if not old:
            self._old.reset()

    async def _check(self, stores, role):
        for name in names(role) if role in WRITERS else ():
            version, acknowledged = await stores.read(name), self._acknowledged[name].value
            assert version in (acknowledged, self._attempted[name].value), f"acknowledged {name} is lost"
            self._acknowledged[name].value = self._attempted[name].value = version
        for name in self._common:
            assert await stores.read(name) != ABSENT, f"acknowledged {name} is lost"
        await self._kept.check(stores)

    @contextlib.contextmanager
    def _at_work(self, role, operation):
        self._since[role].value = time.time()
        self._doing[role].value = OPERATIONS.index(operation)
        yield
        self._doing[role].value = _IDLE
        takes = self._takes[operation]
        takes.value = (takes.value + time.time() - self._since[role].value) / 2

    def _keep_writing(self, role, chance):
        async def work(stores):
            while True:
                name, version = chance.choice(names(role)), chance.randrange(1, 2**40)
                kind, acknowledged = name.rpartition("-")[0], self._acknowledged[name]
                assert await stores.read(name) == acknowledged.value, f"acknowledged {name} is lost"
                operation = f"{'save' if acknowledged.value == ABSENT else 'overwrite'} {kind}"
                if acknowledged.value != ABSENT and chance.random() < 0.5:
                    operation, version = f"delete {kind.partition('-')[0]}", ABSENT
                self._attempted[name].value = version
                with self._at_work(role, operation):
                    await stores.write(name, version)
                acknowledged.value = version
                if chance.random() < 0.3:
                    with self._at_work(role, f"overwrite {kind}"):
                        await stores.write(f"{kind}-common0", chance.randrange(1, 2**40))

        with self.site.open() as stores:
            asyncio.run(work(stores))

    def _spares(self):
        """The root key that the next rotation replaces, and its successor. The writers have one that stays."""
        number = self._generation.value
        return [f"file:{self.site.root / 'keys' / f'spare-{each}.key'}" for each in (number, number + 1)]

    def _rotate(self, operation):
        stays, (old, new) = self.site.key, self._spares()
        keys = {"key": [stays, old, new]} if operation == "rotate" else {"key": [stays, old], "new_key": [stays, new]}
        made_key(new)
        with self._at_work("rotator", operation):
            report = rotate(self.site.vault_path, **keys)
        assert (report.damaged, report.kept_data_keys) == ([], [])
        self._generation.value += operation != "rotate"

    def _keep_rotating(self, role, chance):
        while True:
            self._rotate(chance.choice(ROTATIONS))
            time.sleep(0.05)

    def _keep_collecting(self, role, chance):
        while True:
            with self._at_work(role, "gc"):
                folder = chance.choice(self.site.folders)
                options = {"grace": timedelta(0), "old_keys": True, "dry_run": False}
                report = gc(self.site.vault_path, folder, key=self.site.key, **options)
            assert report.damaged == []
            self.collected.value += report.removable
            time.sleep(0.05)

    def _migrate(self, operation, chance):
        def progress(share):
            self._migrated.value = share

        options = {"encrypt_state": "readable" not in operation, "dry_run": False, "progress": progress}
        with Vault(self.site.vault_path, key=self.site.key) as vault, self._at_work("migrator", operation):
            report = migrate(vault, self._old.path, **options)
        assert report.failed == []
