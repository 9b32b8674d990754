"""The commands that change data, as operations."""

import asyncio
import contextlib
import dataclasses
import os
import shutil
import signal
import time
from datetime import timedelta
from itertools import starmap
from types import MappingProxyType, SimpleNamespace
from unittest import mock

import pytest
from agent_framework import FileCheckpointStorage, FileHistoryProvider, SecretString

from checkpoint_vault import Vault, WrongKeyError, maintenance
from checkpoint_vault._framework import history_file
from checkpoint_vault.maintenance.access import pages
from checkpoint_vault.maintenance.records import label_of
from checkpoint_vault.vault import is_tombstone, records_of
from tests.faults.children import Child
from tests.faults.injection import seeded
from tests.faults.kinds import ABSENT, CANARY, EVERY_KIND, History, kind_of
from tests.faults.ledger import FOLDER_MODES, KINDS, Stores, cleartext_in, conversation, names
from tests.faults.operations import MIXED, Operation
from tests.faults.scene import NO_RECORD
from tests.faults.writes import listening

DAY = timedelta(days=1)


@contextlib.contextmanager
def two_days_ago(scene):
    """What is saved meanwhile has old labels and old files."""
    then, earlier = time.time_ns() - 2 * 86_400 * 10**9, set(scene.data.rglob("*"))
    with mock.patch("time.time_ns", return_value=then):
        yield
    for path in set(scene.data.rglob("*")) - earlier:
        if path.name != ".checkpoint-vault-id":  # any change to it gives the folder another identity
            os.utime(path, ns=(then, then))


@contextlib.contextmanager
def as_subclasses():
    """Each of the framework's file stores that is wrapped meanwhile counts as a subclass that has replaced a method."""
    with contextlib.ExitStack() as stack:
        for kind in ("checkpoints", "sessions", "history", "files", "todos"):
            stack.enter_context(mock.patch(f"checkpoint_vault.stores.{kind}.store.is_plain", return_value=False))
        yield


class ClearableHistory(FileHistoryProvider):
    def clear(self, session_id):
        history_file(self, session_id)[0].unlink(missing_ok=True)


class ThroughWrappers:
    """The stores are read and changed one call at a time, as a database is, and not as folders."""

    needs_ordered_disk = True  # a todo list is removed by saving an empty one

    def prepare(self, scene):
        with as_subclasses(), mock.patch.object(History, "bare", ClearableHistory):
            super().prepare(scene)

    def wrappers(self, scene):
        with as_subclasses(), mock.patch.object(History, "bare", ClearableHistory):
            return super().wrappers(scene)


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


class GcTemporaries(Removal):
    """Of saves that were killed with their file written, and not yet in its place."""

    _modes = ("checkpoint", "session-encrypted", "file", "todos-encrypted")
    kept = (*names("kept", 1, _modes), "file-linked")
    changes = dict.fromkeys(names("unborn", 1, _modes), (ABSENT, ABSENT))

    def prepare(self, scene):
        scene.save(dict.fromkeys(self.kept[:-1], 1).items())
        self._kill_save(scene, self.kept[-1], 1, once_placed=True)  # its temporary file names a record that is in use
        self._needed = scene.count_records()
        killed = [*self.changes, "session-encrypted-kept0", "file-kept0"]
        for name in killed:
            self._kill_save(scene, name, 2)
        assert len(self._temporaries(scene)) - 1 == scene.count_records() - self._needed == len(killed)

    def run(self, scene):
        options = {"recursive": True, "grace": timedelta(0), "dry_run": False}
        return maintenance.gc(scene.location, scene.data, key=scene.key, **options)

    def check_finished(self, scene):
        super().check_finished(scene)
        assert self._temporaries(scene) == [], "a temporary file is left"

    def _temporaries(self, scene):
        return [path for path in scene.data.rglob("*tmp*") if path.is_file()]

    def _kill_save(self, scene, name, version, once_placed=False):
        def listener(write):
            is_placing = write.name in ("link", "rename", "replace")
            result = write.make() if once_placed or not is_placing else None
            return os.kill(os.getpid(), signal.SIGKILL) if is_placing else result

        def save():
            with seeded(name), listening(listener):
                scene.save([(name, version)])

        scene.close()
        assert Child(save).has_killed_itself()


class Expire(Removal):
    def __init__(self):
        self.kept, self.changes = names("kept"), dict.fromkeys(names("expired", kinds=MIXED), (1, NO_RECORD))

    def add_more(self, scene):
        with two_days_ago(scene):
            super().add_more(scene)

    def run(self, scene):
        kinds = ("checkpoint", "session", "history", "file", "todos", "approval", "json")
        return maintenance.expire(scene.location, DAY, key=scene.key, kinds=kinds, dry_run=False)


class Erase(Removal):
    def __init__(self):
        self.kept, self.changes = names("kept"), dict.fromkeys(names("tenant", kinds=FOLDER_MODES), (1, ABSENT))

    def add_more(self, scene):
        earlier = self._records(scene.stores)
        super().add_more(scene)
        self._secrets = [record[-32:] for _, record in self._records(scene.stores) - earlier]

    def run(self, scene):
        return self.erase(scene, sorted(scene.data.iterdir()))

    def erase(self, scene, folders, dry_run=False):
        return maintenance.erase(scene.location, "tenant", folders, key=scene.key, dry_run=dry_run)

    def check_unfinished(self, scene):
        """A document that could not be removed loses its secrets all the same, but keeps the label with its scope."""
        with scene.afresh() as stores:
            marked = [label.owner.id for label in starmap(label_of, self._records(stores)) if is_tombstone(label)]
        possible = self.possible(finished=False)
        scene.check(
            possible | {name: {NO_RECORD, ABSENT} for name in self.changes if any(name in id_ for id_ in marked)}
        )

    def check_finished(self, scene):
        super().check_finished(scene)
        tree, databases = scene.read()
        stored = [entry.data for entry in tree.values() if entry.data]
        stored += [data for tables in databases for table in tables or () for _, data in table]
        assert not any(secret in data for secret in self._secrets for data in stored), "a record's bytes are left"

    def _records(self, stores):
        return {row for page in pages(records_of(stores.vault).backend, None) for row in page}


class EraseStorage(Erase):
    def run(self, scene):
        return asyncio.run(self.call(scene))

    def call(self, scene):
        return maintenance.erase_storage(self.wrappers(scene), dry_run=False)

    def wrappers(self, scene):
        return [scene.stores.wrapper(name) for name in {kind_of(name): name for name in self.changes}.values()]


class EraseThroughWrappers(ThroughWrappers, EraseStorage):
    def __init__(self):
        modes = ("checkpoint", "session-encrypted", "history", "file-encrypted", "todos")
        self.kept, self.changes = names("kept", 1, modes), dict.fromkeys(names("tenant", 1, modes), (1, ABSENT))


class EraseLeavingTombstones(Erase):
    """Two folders are forgotten. Their secrets go, and their labels stay, so that a later run can find the files."""

    _forgotten = ("sessions", "history")

    def __init__(self):
        reached, self._missed = names("tenant", 1, KINDS[:2]), names("tenant", 1, (*KINDS[2:], "history"))
        self.kept = names("kept")
        self.changes = dict.fromkeys(reached, (1, ABSENT)) | dict.fromkeys(self._missed, (1, NO_RECORD))

    def prepare(self, scene):
        super().prepare(scene)
        self._tombstones = scene.count_records(scope="tenant") - scene.count_records(scope="tenant", kind="checkpoint")
        self._needed += self._tombstones

    def run(self, scene):
        """It has done all that it can once it names both folders, and nothing else."""
        report = self.erase(scene, [scene.data / "checkpoints"])
        assert not report.ok, "it keeps quiet about what it missed"
        is_done = [found.kind for found in report.findings] == ["not-reached"] * len(self._forgotten)
        return SimpleNamespace(ok=is_done and report.tombstones == self._tombstones, report=report)

    def check_unfinished(self, scene):
        super().check_unfinished(scene)
        self._check_later_run(scene)

    def check_finished(self, scene):
        super().check_finished(scene)
        self._check_later_run(scene)

    def _check_later_run(self, scene):
        report = self.erase(scene, [scene.data], dry_run=True)
        assert (report.findings, report.tombstones) == ([], 0), f"a later run would not finish: {report}"
        assert all(any(name in path for path in report.documents) for name in self._missed)


class EraseAfterTombstones(Erase):
    """The later run, which is given every folder."""

    def __init__(self):
        self.kept, self.changes = names("kept"), dict.fromkeys(names("tenant", 1, (*KINDS[2:], "history")), (1, ABSENT))

    def prepare(self, scene):
        super().prepare(scene)
        assert self.erase(scene, [scene.data / "checkpoints"]).tombstones == scene.count_records() - self._needed


class Prune(Removal):
    def __init__(self):
        self.kept, self.changes = names("kept"), dict.fromkeys(names("stale", 2, KINDS[:2]), (1, ABSENT))

    def run(self, scene):
        folder = scene.data / "checkpoints"
        return maintenance.prune(scene.location, folder, key=scene.key, older_than=DAY, dry_run=False)

    def check_finished(self, scene):
        super().check_finished(scene)
        assert not list(scene.data.rglob("*pruned*")), "a journal is left"


class PruneStorage(Prune):
    def run(self, scene):
        wrapper = scene.stores.wrapper("checkpoint")
        return asyncio.run(maintenance.prune_storage(wrapper, "flow", older_than=DAY, dry_run=False))


class PruneConversations(Removal):
    """Those that are kept have an old session and old todos too, and only their history is new."""

    modes = ("", "-encrypted")
    options = MappingProxyType({"older_than": DAY, "kinds": ("session", "history", "todos"), "dry_run": False})

    def __init__(self):
        self.kept = [name for mode in self.modes for name in conversation(f"active{mode}", mode)]
        self.changes = {name: (1, ABSENT) for mode in self.modes for name in conversation(f"idle{mode}", mode)}

    def prepare(self, scene):
        with two_days_ago(scene):
            scene.save((name, 1) for name in self.kept if not name.startswith("history"))
        scene.save((name, 1) for name in self.kept if name.startswith("history"))
        self._needed = scene.count_records()
        with two_days_ago(scene):
            self.add_more(scene)
        assert scene.count_records() > self._needed

    def run(self, scene):
        return maintenance.prune(scene.location, scene.data, key=scene.key, recursive=True, **self.options)

    def check_finished(self, scene):
        super().check_finished(scene)
        assert not list(scene.data.rglob("*pruned*")), "a journal is left"


class PruneConversationsStorage(PruneConversations):
    """With encrypted state, where every save has a record that tells its age."""

    modes = ("-encrypted",)

    def run(self, scene):
        return asyncio.run(self.call(scene))

    def call(self, scene):
        return maintenance.prune_storage(self.wrappers(scene), **self.options)

    def wrappers(self, scene):
        return [scene.stores.wrapper(name) for name in self.kept]


class PruneThroughWrappers(ThroughWrappers, PruneConversationsStorage):
    pass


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
        """It cannot search encrypted state, and says so. That must be all that keeps it from being `ok`."""
        report = maintenance.replace(scene.location, self._old, self._new, key=scene.key, dry_run=False)
        assert (report.ok, report.unsearched) == (False, sum("encrypted" in name for name in self.kept + self._holders))
        return dataclasses.replace(report, unsearched=0)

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

    def run(self, scene):
        return maintenance.copy(scene.location, scene.spare, key=scene.key, scope="tenant", new_key=scene.new_key)

    def check_finished(self, scene):
        super().check_finished(scene)
        possible = {name: {1 if name in self._moved else NO_RECORD} for name in self.kept}
        scene.check(possible, location=scene.spare, key=scene.new_key)


COMMANDS = [
    *(each() for each in (Init, Rotate, RotateToNewKey, AddKey, RemoveKey, Backup, BackupFolders, Copy, CopyScope)),
    *(each() for each in (Expire, Erase, Prune, PruneStorage, Adopt, Replace)),
    *((Gc if kind_of(kind).is_folder else GcStorage)(kind) for kind in EVERY_KIND),
    *(Migrate(kind, encrypt) for kind in EVERY_KIND if kind_of(kind).is_folder for encrypt in (False, True)),
    *(MigrateStorage("checkpoint", encrypt) for encrypt in (False, True)),
    *(each() for each in (EraseStorage, EraseThroughWrappers, EraseLeavingTombstones, EraseAfterTombstones)),
    *(each() for each in (PruneConversations, PruneThroughWrappers, GcTemporaries)),
]
