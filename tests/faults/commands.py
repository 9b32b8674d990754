"""The commands that change data, as operations."""

import asyncio
import os
import shutil
import time
from datetime import timedelta
from unittest import mock

import pytest
from agent_framework import FileCheckpointStorage, SecretString

from checkpoint_vault import Vault, WrongKeyError, maintenance
from tests.faults.kinds import ABSENT, CANARY, EVERY_KIND, kind_of
from tests.faults.ledger import FOLDER_MODES, KINDS, Stores, cleartext_in, names
from tests.faults.operations import MIXED, Operation
from tests.faults.scene import NO_RECORD

DAY = timedelta(days=1)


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
    """At the end the vault has as many records as when it held only the `kept` names."""

    def prepare(self, scene):
        scene.save(dict.fromkeys(self.kept, 1).items())
        self._needed = scene.count_records()
        self.add_more(scene)
        assert scene.count_records() > self._needed

    def add_more(self, scene):
        scene.save((name, before) for name, (before, _) in self.changes.items())

    def check_finished(self, scene):
        super().check_finished(scene)
        assert scene.count_records() == self._needed, "a record that was due is left"


class Gc(Removal):
    """Of files that were deleted by hand, a moment ago."""

    def __init__(self, kind):
        self._folder, modes = EVERY_KIND[kind].folder, [kind, f"{kind}-encrypted"]
        self.kept, self.changes = names("kept", 1, modes), dict.fromkeys(names("gone", 2, modes), (1, ABSENT))

    def __str__(self):
        return f"Gc-{self._folder}"

    def run(self, scene):
        for path in list((scene.data / self._folder).rglob("*gone*")):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
        return self.collect(scene)

    def collect(self, scene):
        folder = scene.data / self._folder
        return maintenance.gc(scene.location, folder, key=scene.key, grace=timedelta(0), dry_run=False)


class GcStorage(Gc):
    def __str__(self):
        return f"GcStorage-{self._folder}"

    def collect(self, scene):
        def exists(name):
            return (scene.data / self._folder / name).exists()

        wrapper = scene.stores.wrapper(self.kept[0])
        return asyncio.run(maintenance.gc_storage(wrapper, exists=exists, grace=timedelta(0), dry_run=False))


class Expire(Removal):
    def __init__(self):
        self.kept, self.changes = names("kept"), dict.fromkeys(names("expired", kinds=MIXED), (1, NO_RECORD))

    def add_more(self, scene):
        with mock.patch("time.time_ns", return_value=time.time_ns() - 2 * 86_400 * 10**9):
            super().add_more(scene)

    def run(self, scene):
        return maintenance.expire(scene.location, DAY, key=scene.key, dry_run=False)


class Erase(Removal):
    def __init__(self):
        self.kept, self.changes = names("kept"), dict.fromkeys(names("tenant", kinds=FOLDER_MODES), (1, ABSENT))

    def run(self, scene):
        return maintenance.erase(scene.location, "tenant", sorted(scene.data.iterdir()), key=scene.key, dry_run=False)


class Prune(Removal):
    def __init__(self):
        self.kept, self.changes = names("kept"), dict.fromkeys(names("stale", 2, KINDS[:2]), (1, ABSENT))

    def run(self, scene):
        folder = scene.data / "checkpoints"
        return maintenance.prune(scene.location, folder, key=scene.key, older_than=DAY, dry_run=False)

    def check_finished(self, scene):
        super().check_finished(scene)
        assert not list(scene.data.rglob("*pruned*"))


class PruneStorage(Prune):
    def run(self, scene):
        wrapper = scene.stores.wrapper("checkpoint")
        return asyncio.run(maintenance.prune_storage(wrapper, "flow", older_than=DAY, dry_run=False))

    def check_finished(self, scene):
        """It deletes through the wrapper, so an interruption can leave a record for `gc`."""
        folder = scene.data / "checkpoints"
        assert maintenance.gc(scene.location, folder, key=scene.key, grace=timedelta(0), dry_run=False).removable <= 1
        super().check_finished(scene)


class Adopt(Operation):
    kept = names("kept", 3, KINDS[:2])

    def prepare(self, scene):
        super().prepare(scene)
        shutil.copytree(scene.data.rename(scene.root / "original"), scene.data)
        assert self.run(scene, dry_run=True).adopted == len(self.kept)

    def run(self, scene, dry_run=False):
        return maintenance.adopt(scene.location, scene.data / "checkpoints", key=scene.key, dry_run=dry_run)

    def check_finished(self, scene):
        super().check_finished(scene)
        assert self.run(scene, dry_run=True).adopted == 0


class Replace(Operation):
    kept, _holders = names("kept"), names("holder")
    _old, _new = f"{CANARY}-leaked", f"{CANARY}-renewed"

    def prepare(self, scene):
        super().prepare(scene)
        for name in self._holders:
            asyncio.run(scene.stores.kind(name).save(name, {"api_key": SecretString(self._old)}))

    def run(self, scene):
        return maintenance.replace(scene.location, self._old, self._new, key=scene.key, dry_run=False)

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

    def __init__(self, kind, encrypt):
        self.kept, self._kind, self._encrypt = names("old", 2, [kind]), kind, encrypt

    def __str__(self):
        return f"{type(self).__name__}-{self._kind}{'-encrypted' * self._encrypt}"

    def prepare(self, scene):
        maintenance.init(scene.location, key=scene.key)
        for name in self.kept:
            asyncio.run(Stores(None, scene.data, str).write(name, 1))
        assert len(cleartext_in(scene.data)) == len(self.kept)

    def run(self, scene):
        folder = scene.data / EVERY_KIND[self._kind].folder
        options = {"encrypt_state": self._encrypt, "files": self._kind == "file"}
        return maintenance.migrate(scene.location, folder, key=scene.key, dry_run=False, **options)

    def check_unfinished(self, scene):
        scene.check(self.possible(finished=False), wrap=str, private_files=False)

    def check_finished(self, scene):
        scene.check(self.possible(finished=True), wrap=str, private_files=False, encrypt_state=self._encrypt)
        assert cleartext_in(scene.data) == [], "cleartext is left"


class MigrateStorage(Migrate):
    def run(self, scene):
        storage, options = FileCheckpointStorage(scene.data / "checkpoints"), {"encrypt_state": self._encrypt}
        return asyncio.run(maintenance.migrate_storage(scene.stores.vault, storage, "flow", dry_run=False, **options))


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
    kept = ("session-kept", "file-encrypted-kept")

    def run(self, scene):
        path = self._path(scene)
        if not path.exists():  # the one step by hand: a backup replaces nothing, not even a killed run's folders
            shutil.rmtree(path.with_suffix(".db.folders"), ignore_errors=True)
        return maintenance.backup(scene.location, path, folders=sorted(scene.data.iterdir()))

    def check_finished(self, scene):
        path = self._path(scene)
        scene.check(self.possible(finished=True), location=path, data=path.with_suffix(".db.folders"))


class Copy(Operation):
    def run(self, scene):
        return maintenance.copy(scene.location, scene.spare, key=scene.key)

    def check_finished(self, scene):
        scene.check(self.possible(finished=True), location=scene.spare)


COMMANDS = [
    *(each() for each in (Init, Rotate, RotateToNewKey, AddKey, RemoveKey, Backup, BackupFolders, Copy)),
    *(each() for each in (Expire, Erase, Prune, PruneStorage, Adopt, Replace)),
    *((Gc if kind_of(kind).is_folder else GcStorage)(kind) for kind in EVERY_KIND),
    *(Migrate(kind, encrypt) for kind in EVERY_KIND if kind_of(kind).is_folder for encrypt in (False, True)),
    *(MigrateStorage("checkpoint", encrypt) for encrypt in (False, True)),
]
