"""The commands that change data, as operations."""

import asyncio
import os
import signal
import time
from datetime import timedelta
from types import MappingProxyType, SimpleNamespace

import pytest
from agent_framework import SecretString

from checkpoint_vault import Vault, WrongKeyError, maintenance
from checkpoint_vault.vault import Role, records_of
from tests.faults.children import Child
from tests.faults.injection import at_time, seeded
from tests.faults.kinds import ABSENT, CANARY, kind_of
from tests.faults.ledger import FOLDER_MODES, KINDS, Stores, cleartext_in, conversation, made_key, names
from tests.faults.operations import MIXED, Operation
from tests.faults.scene import NO_RECORD
from tests.faults.writes import listening

DAY = timedelta(days=1)
AT_ONCE = MappingProxyType({"grace": timedelta(0), "dry_run": False})


def days_ago(days):
    return at_time(int((time.time() - days * 86_400) * 1000))


def count_records(scene, *roles):
    return sum(label.role in (roles or Role) for label in scene.labels().values())


class ThroughWrappers:
    """The stores are read and changed one call at a time, as a database is, and not as folders."""

    on_folders = False

    def prepare(self, scene):
        scene.options = {"name": "app", "ids": self._ids}
        super().prepare(scene)

    def _ids(self, scope):
        return [name for name in (*self.kept, *self.changes) if ("tenant" in name) == bool(scope)]


class Init(Operation):
    def prepare(self, scene):
        pass

    def run(self, scene):
        return maintenance.init(scene.location, key=scene.key)

    def check_unfinished(self, scene):
        """Nothing was promised yet. Whatever it left must not keep a second run from finishing."""

    def check_finished(self, scene):
        scene.check({})


class Rotate(Operation):
    def run(self, scene):
        return maintenance.rotate(scene.location, key=scene.key)

    def check_finished(self, scene):
        super().check_finished(scene)
        [data_key] = maintenance.status(scene.location).data_keys
        assert data_key.number > 1


class RotateToNewKey(Operation):
    def prepare(self, scene):
        super().prepare(scene)
        made_key(scene.new_key)

    def run(self, scene):
        return maintenance.rotate(scene.location, key=scene.key, new_key=scene.new_key)

    def check_unfinished(self, scene):
        scene.check(self.possible(finished=False), key=[scene.key, scene.new_key])

    def check_finished(self, scene):
        scene.check(self.possible(finished=True), key=scene.new_key)
        assert len(maintenance.status(scene.location).data_keys) == 1
        with pytest.raises(WrongKeyError):
            Vault(scene.location, key=scene.key)


class AddKey(Operation):
    def run(self, scene):
        return maintenance.add_key(scene.location, scene.new_key, key=scene.key)

    def check_finished(self, scene):
        scene.check({})
        scene.check(self.possible(finished=True), key=scene.new_key)


class RemoveKey(Operation):
    already_done = "No root key has that id or name"

    def prepare(self, scene):
        super().prepare(scene)
        maintenance.add_key(scene.location, scene.new_key, key=scene.key)

    def run(self, scene):
        return maintenance.remove_key(scene.location, scene.new_key, key=scene.key)

    def check_finished(self, scene):
        super().check_finished(scene)
        with pytest.raises(WrongKeyError):
            Vault(scene.location, key=scene.new_key)


class Removal(Operation):
    """It removes the names in `changes`. At the end the vault has as many records as with only the `kept` names."""

    roles = ()
    """The roles of the records that are counted, if not all."""

    def prepare(self, scene):
        maintenance.init(scene.location, key=scene.key)
        scene.save(dict.fromkeys(self.kept, 1).items())
        self._needed = count_records(scene, *self.roles)
        self.add_more(scene)
        assert count_records(scene, *self.roles) > self._needed

    def add_more(self, scene):
        scene.save((name, before) for name, (before, _) in self.changes.items())

    def check_finished(self, scene):
        super().check_finished(scene)
        assert count_records(scene, *self.roles) == self._needed, "a record that was due is left"


class Gc(Removal):
    """Of documents that were deleted a moment ago, by a process that was killed before it could sync that."""

    roles = (Role.SECRETS, Role.EMPTY)

    def __init__(self, kind):
        self._folder, modes = kind_of(kind).folder, [kind, f"{kind}-readable"]
        self.kept, self.changes = names("kept", 1, modes), dict.fromkeys(names("gone", 2, modes), (1, ABSENT))

    def __str__(self):
        return f"Gc-{self._folder}"

    def run(self, scene):
        for path in list((scene.data / self._folder).glob("*gone*")):
            path.unlink(missing_ok=True)
        return maintenance.gc(scene.location, scene.data / self._folder, key=scene.key, **AT_ONCE)


class GcStorage(ThroughWrappers, Gc):
    def __str__(self):
        return f"GcStorage-{self._folder}"

    def run(self, scene):
        scene.save((name, ABSENT) for name in self.changes)
        return asyncio.run(maintenance.gc_storage(scene.stores.wrapper(self.kept[1]), **AT_ONCE))


class GcOldKeys(Operation):
    """One folder's documents were all saved again after a rotation. The other's still need their old key."""

    kept = (*names("kept", 1, KINDS[:2]), *names("again", 1, KINDS[2:]))

    def prepare(self, scene):
        super().prepare(scene)
        maintenance.rotate(scene.stores.vault)
        scene.close()
        scene.save(dict.fromkeys(self.kept[1:], 1).items())
        assert count_records(scene, Role.KEY) == 4

    def run(self, scene):
        """It has done all that it can once it names the key that has to stay, and nothing else."""
        report = maintenance.gc(scene.location, scene.data, key=scene.key, recursive=True, old_keys=True, **AT_ONCE)
        return SimpleNamespace(ok=[found.kind for found in report.findings] == ["old-key"], report=report)

    def check_finished(self, scene):
        super().check_finished(scene)
        assert count_records(scene, Role.KEY, Role.EMPTY) == 3


class GcTemporaries(Removal):
    """Of saves that were killed with their file written, and not yet in its place."""

    roles, _modes = Gc.roles, ("checkpoint", "session-readable", "file", "todos-readable")
    kept, changes = names("kept", 1, _modes), dict.fromkeys(names("unborn", 1, _modes), (ABSENT, ABSENT))

    def add_more(self, scene):
        for name in (killed := [*self.changes, *self.kept[:2]]):
            self._kill_save(scene, name)
        assert len(self._temporaries(scene)) == len(killed)

    def run(self, scene):
        return maintenance.gc(scene.location, scene.data, key=scene.key, recursive=True, **AT_ONCE)

    def check_finished(self, scene):
        super().check_finished(scene)
        assert self._temporaries(scene) == [], "a temporary file is left"

    def _temporaries(self, scene):
        return [path for path in scene.data.rglob("*tmp*") if path.is_file()]

    def _kill_save(self, scene, name):
        def listener(write):
            return os.kill(os.getpid(), signal.SIGKILL) if write.name == "replace" else write.make()

        def save():
            with seeded(name), listening(listener):
                scene.save([(name, 2)])

        scene.close()
        assert Child(save).has_killed_itself()


class Expire(ThroughWrappers, Removal):
    """The first run, two days ago, has marked what was then two days old."""

    _modes = ("json", "approval-readable", "sqlsession")
    kept, changes = names("kept", 1, _modes), dict.fromkeys(names("tenant", 1, _modes), (1, NO_RECORD))

    def add_more(self, scene):
        with days_ago(4):
            super().add_more(scene)
        with days_ago(2):
            assert self.run(scene).marked

    def run(self, scene):
        return maintenance.expire(scene.location, DAY, key=scene.key, store="app", dry_run=False)


class Erase(Removal):
    def __init__(self):
        self.kept, self.changes = names("kept"), dict.fromkeys(names("tenant", kinds=FOLDER_MODES), (1, ABSENT))

    def add_more(self, scene):
        earlier = self._records(scene)
        super().add_more(scene)
        self._secrets = [record[-32:] for _, record in self._records(scene) - earlier]

    def run(self, scene):
        return self.erase(scene, sorted(scene.data.iterdir()))

    def erase(self, scene, folders):
        return maintenance.erase(scene.location, "tenant", folders, key=scene.key, dry_run=False)

    def check_unfinished(self, scene):
        """A document loses its key before it is removed."""
        scene.check(self.possible(finished=False) | {name: {1, NO_RECORD, ABSENT} for name in self.changes})

    def check_finished(self, scene):
        super().check_finished(scene)
        tree, databases = scene.read()
        stored = [entry.data for entry in tree.values() if entry.data]
        stored += [data for tables in databases for table in tables or () for _, data in table]
        assert not any(secret in data for secret in self._secrets for data in stored), "a record's bytes are left"

    def _records(self, scene):
        return set(records_of(scene.stores.vault).backend.walk())


class EraseVaultOnly(Erase):
    def __init__(self):
        self.kept, self.changes = names("kept"), dict.fromkeys(names("tenant", kinds=MIXED), (1, NO_RECORD))

    def run(self, scene):
        return maintenance.erase(scene.location, "tenant", key=scene.key, vault_only=True, dry_run=False)


class EraseStorage(Erase):
    def run(self, scene):
        return asyncio.run(self.call(scene))

    def call(self, scene):
        wrappers = [scene.stores.wrapper(name) for name in {kind_of(name): name for name in self.changes}.values()]
        return maintenance.erase_storage(wrappers, dry_run=False)


class EraseThroughWrappers(ThroughWrappers, EraseStorage):
    def __init__(self):
        modes = ("sqlcheckpoint", "sqlsession-readable", "json")
        self.kept, self.changes = names("kept", 1, modes), dict.fromkeys(names("tenant", 2, modes), (1, ABSENT))


class EraseLeavingTombstones(Erase):
    """Two folders are forgotten. Their records are emptied and stay, so that a later run can find the files."""

    def __init__(self):
        reached, missed = names("tenant", 1, KINDS[:2]), names("tenant", 1, (*KINDS[2:], "history"))
        self.kept = names("kept")
        self.changes = dict.fromkeys(reached, (1, ABSENT)) | dict.fromkeys(missed, (1, NO_RECORD))

    def prepare(self, scene):
        super().prepare(scene)
        places = [label.place for label in scene.labels().values()]
        self._tombstones = sum(place.scope == "tenant" and place.kind != "checkpoint" for place in places)
        self._needed += self._tombstones

    def run(self, scene):
        """It has done all that it can once it names both folders, and nothing else."""
        report = self.erase(scene, [scene.data / "checkpoints"])
        assert not report.ok, "it keeps quiet about what it missed"
        is_done = [found.kind for found in report.findings] == ["not-reached"] * 2
        return SimpleNamespace(ok=is_done and report.tombstones == self._tombstones, report=report)


class EraseAfterTombstones(Erase):
    """The later run, which is given every folder."""

    def __init__(self):
        self.kept, self.changes = names("kept"), dict.fromkeys(names("tenant", 1, (*KINDS[2:], "history")), (1, ABSENT))

    def prepare(self, scene):
        super().prepare(scene)
        assert self.erase(scene, [scene.data / "checkpoints"]).tombstones == count_records(scene) - self._needed


class Prune(Operation):
    kept, changes = names("kept"), dict.fromkeys(names("stale", 2, KINDS[:2]), (1, ABSENT))

    def prepare(self, scene):
        maintenance.init(scene.location, key=scene.key)
        with days_ago(2):
            scene.save((name, 1) for name in (*self.kept, *self.changes))
        scene.save((name, 2) for name in self.active)

    @property
    def active(self):
        return self.kept

    def possible(self, *, finished):
        return super().possible(finished=finished) | {name: {2} for name in self.active}

    def run(self, scene):
        folder = scene.data / "checkpoints"
        return maintenance.prune(scene.location, folder, key=scene.key, older_than=DAY, dry_run=False)


class PruneConversations(Prune):
    """Those that are kept have an old session and old todos too, and only their history is new."""

    kept = (*conversation("active"), *conversation("lively", "-readable"))
    changes = dict.fromkeys((*conversation("idle"), *conversation("quiet", "-readable")), (1, ABSENT))
    active = kept[1::3]

    def run(self, scene):
        options = {"older_than": DAY, "kinds": ("session", "history", "todos"), "dry_run": False}
        return maintenance.prune(scene.location, scene.data, key=scene.key, recursive=True, **options)


class PruneThroughWrappers(ThroughWrappers, Prune):
    _modes = ("sqlcheckpoint", "sqlsession")
    kept, changes = names("kept", 1, _modes), dict.fromkeys(names("stale", 2, _modes), (1, ABSENT))

    def run(self, scene):
        return asyncio.run(self.call(scene))

    def call(self, scene):
        wrappers, kinds = list(map(scene.stores.wrapper, self.kept)), ("checkpoint", "session")
        return maintenance.prune_storage(wrappers, older_than=DAY, kinds=kinds, dry_run=False)


class Replace(Operation):
    kept, _holders = names("kept"), names("holder")
    _old, _new = f"{CANARY}-leaked", f"{CANARY}-renewed"

    def prepare(self, scene):
        super().prepare(scene)
        for name in self._holders:
            asyncio.run(scene.stores.kind(name).save(name, {"api_key": SecretString(self._old)}))

    def run(self, scene):
        return maintenance.replace(scene.location, self._old, self._new, scene.data, key=scene.key, dry_run=False)

    def check_unfinished(self, scene):
        super().check_unfinished(scene)
        assert self._values(scene) <= {self._old, self._new}

    def check_finished(self, scene):
        super().check_finished(scene)
        assert self._values(scene) == {self._new}

    def _values(self, scene):
        async def load(stores):
            return [await stores.kind(name).load(name) for name in self._holders]

        with scene.afresh() as stores:
            return {each.state["api_key"].get_secret_value() for each in asyncio.run(load(stores))}


class Migrate(Operation):
    """Of what the bare store saved, with its credentials as plain text."""

    def __init__(self, mode):
        self.kept, self._mode = names("old", 2, [mode]), mode

    def __str__(self):
        return f"{type(self).__name__}-{self._mode}"

    def prepare(self, scene):
        maintenance.init(scene.location, key=scene.key)
        for name in self.kept:
            asyncio.run(Stores(None, scene.data, str).write(name, 1))
        assert cleartext_in(scene.data)

    def run(self, scene):
        folder = scene.data / kind_of(self._mode).folder
        options = {"encrypt_state": "readable" not in self._mode, "files": self._mode.startswith("file")}
        return maintenance.migrate(scene.location, folder, key=scene.key, dry_run=False, **options)

    def check_unfinished(self, scene):
        scene.check(self.possible(finished=False), wrap=str, private_files=False, allow_unencrypted=True)

    def check_finished(self, scene):
        scene.check(self.possible(finished=True), wrap=str, private_files=False)
        assert cleartext_in(scene.data) == [], "cleartext is left"


class MigrateStorage(Migrate):
    def run(self, scene):
        return asyncio.run(maintenance.migrate_storage(scene.stores.wrapper(self.kept[0]), dry_run=False))


class MigrateToNewKey(Operation):
    """After a rotation, so that no document needs the old key record any more."""

    kept = names("kept", 1, ("checkpoint", "session", "history"))

    def prepare(self, scene):
        super().prepare(scene)
        self._old_keys = [id_ for id_, label in scene.labels().items() if label.role is Role.KEY]
        maintenance.rotate(scene.stores.vault)

    def run(self, scene):
        return maintenance.migrate(scene.location, scene.data, key=scene.key, dry_run=False)

    def check_finished(self, scene):
        super().check_finished(scene)
        files = list(scene.data.rglob("*kept*"))
        assert not any(id_.encode() in path.read_bytes() for id_ in self._old_keys for path in files), (
            "an old key is used"
        )


class Backup(Operation):
    """The backup is whole or is not there."""

    already_done = "a backup replaces nothing"

    def run(self, scene):
        return maintenance.backup(scene.location, self._path(scene))

    def check_unfinished(self, scene):
        super().check_unfinished(scene)
        if os.path.lexists(self._path(scene)):
            self.check_finished(scene)

    def check_finished(self, scene):
        scene.check(self.possible(finished=True), location=self._path(scene))

    def _path(self, scene):
        return scene.root / "backups" / "today.db"


class BackupFolders(Backup):
    kept = ("session-kept", "file-readable-kept")

    def run(self, scene):
        return maintenance.backup(scene.location, self._path(scene), folders=sorted(scene.data.iterdir()))

    def check_finished(self, scene):
        path = self._path(scene)
        scene.check(self.possible(finished=True), location=path, data=path.with_suffix(".db.folders"))


class Copy(Operation):
    def run(self, scene):
        return maintenance.copy(scene.location, scene.spare, key=scene.key)

    def check_finished(self, scene):
        scene.check(self.possible(finished=True), location=scene.spare)


class CopyScope(Operation):
    _moved = names("tenant", 1, KINDS)
    kept = (*names("kept", 1, KINDS[:1]), *_moved)

    def prepare(self, scene):
        super().prepare(scene)
        made_key(scene.new_key)

    def run(self, scene):
        return maintenance.copy(scene.location, scene.spare, key=scene.key, scope="tenant", new_key=scene.new_key)

    def check_finished(self, scene):
        super().check_finished(scene)
        possible = {name: {1 if name in self._moved else NO_RECORD} for name in self.kept}
        scene.check(possible, location=scene.spare, key=scene.new_key)


COMMANDS = [
    *(each() for each in (Init, Rotate, RotateToNewKey, AddKey, RemoveKey, Backup, BackupFolders, Copy, CopyScope)),
    *(each() for each in (Expire, Replace, GcOldKeys, GcTemporaries, Prune, PruneConversations, PruneThroughWrappers)),
    *(each() for each in (Erase, EraseVaultOnly, EraseStorage, EraseThroughWrappers)),
    *(each() for each in (EraseLeavingTombstones, EraseAfterTombstones, MigrateToNewKey)),
    *map(Gc, ("checkpoint", "session", "history", "msgpack")),
    *map(GcStorage, ("json", "sqlsession")),
    *map(Migrate, FOLDER_MODES),
    *map(MigrateStorage, KINDS[:2]),
]
