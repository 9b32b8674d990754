"""A disk that fills up at each point of an operation: a clear error, nothing lost, and work again once it has room."""

import asyncio
import contextlib
import os
import resource
import shutil
import subprocess
from datetime import timedelta

import pytest

from checkpoint_vault import VaultError
from checkpoint_vault.maintenance import backup, migrate, prune, rotate
from tests.faults.children import in_child
from tests.faults.commands import days_ago
from tests.faults.ledger import ABSENT, KINDS, Ledger, OldFolder, Site, cleartext_in, made_key, names, scale

PAGE = 4096


class SmallDisk:
    """A real file system, so writes fail with ENOSPC."""

    step = PAGE

    def __init__(self, folder):
        self._filler = folder / "filler"

    @contextlib.contextmanager
    def leaving(self, room):
        # Between saves the journal keeps its size, which would be room to write in.
        for journal in self._filler.parent.glob("*-journal"):
            os.truncate(journal, 0)
        free = shutil.disk_usage(self._filler.parent).free
        self._filler.write_bytes(bytes(max(0, free - room)))
        try:
            yield
        finally:
            self._filler.unlink()


class SizeLimit:
    """Needs no privilege. No file of the process can be written past `room` bytes."""

    step = 512

    @contextlib.contextmanager
    def leaving(self, room):
        before = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, before[1]))
        try:
            yield
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)


def disks(*folders):
    """The short run fills only the first, since test_writes.py fails the same writes."""
    return pytest.mark.parametrize("disk", scale(folders[:1], [*folders, "limit"]), indirect=True)


@pytest.fixture
def disk(request, site):
    """The parameter is the folder that fills up. Where nothing can be mounted, and for "limit", all of them do."""
    folder = site.root / request.param
    folder.mkdir(0o700)
    mount = ["mount", "-t", "tmpfs", "-o", "size=1m,mode=700", "tmpfs", folder]
    if request.param == "limit" or not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        yield SizeLimit()
    else:
        yield SmallDisk(folder)
        subprocess.run(["umount", folder], check=True)


def squeeze(disk, work, check):
    """Give `work` more and more room until it succeeds."""
    room = 0
    while True:
        try:
            with disk.leaving(room):
                done = work()
        except VaultError as error:
            done, message = False, str(error)
        else:
            message = None
        assert message is None or any(word in message for word in ("disk", "space", "too large")), message
        check()
        if done:
            assert room > 0, "the disk was never too full"
            return
        room += max(disk.step, room // scale(2, 16))
        assert room < 2**20, "it still fails with room to spare"


@disks("vault", "data")
def test_save(disk, site):
    kinds = (*KINDS, "history", "msgpack")

    def scenario():
        ledger = Ledger(site, names("kept", kinds=kinds))
        with site.open() as stores:
            for name in (f"{kind}-{label}0" for kind in kinds for label in scale(["kept"], ["kept", "new"])):

                def save_until_it_needs_room(name=name):
                    """A file's last page may have room for a few turns of a history."""
                    for _ in range(3 if name.startswith(kinds[-2:]) else 1):
                        asyncio.run(ledger.write(stores, name))
                    return True

                squeeze(disk, save_until_it_needs_room, ledger.check_afresh)

    in_child(scenario)


@disks("data")
def test_a_delete_needs_no_room(disk, site):
    def scenario():
        ledger = Ledger(site, names("kept"))
        with site.open() as stores:
            for name in names("kept"):
                with disk.leaving(0):
                    asyncio.run(ledger.write(stores, name, delete=True))
        ledger.check_afresh()

    in_child(scenario)


@pytest.mark.parametrize("new_root_key", [False, True])
@disks("vault")
def test_rotate(disk, site, new_root_key):
    new_key = made_key(f"file:{site.root / 'new.key'}") if new_root_key else None
    either = [site.key, new_key or site.key]

    def scenario():
        ledger = Ledger(site, names("kept", 3))
        squeeze(
            disk,
            lambda: rotate(site.vault_path, key=site.key, new_key=new_key).ok,
            lambda: ledger.check_afresh(key=either),
        )
        ledger.check_afresh(key=either[1])

    in_child(scenario)


@pytest.mark.parametrize("disk", ["shared"], indirect=True)
def test_prune_frees_space_on_a_disk_that_the_vault_shares(disk, site):
    site = Site(site.root / "shared")
    folder, stale = site.folders[0], names("stale", 12, KINDS[:2])

    def scenario():
        with days_ago(2):
            ledger = Ledger(site, stale)
        ledger.possible = {name: {ABSENT} for name in stale} | Ledger(site, names("kept")).possible
        staying = sorted(path for path in folder.iterdir() if "stale" not in path.name)
        with disk.leaving(0):
            assert prune(site.vault_path, folder, key=site.key, older_than=timedelta(days=1), dry_run=False).ok
            assert sorted(folder.iterdir()) == staying, "no space was freed"
        ledger.check_afresh()

    in_child(scenario)


@disks("backups")
def test_backup(disk, site):
    target = site.root / "backups" / "copy.db"

    def scenario():
        def check():
            assert os.listdir(target.parent) in ([], [target.name]), "a partial backup was left"
            ledger.check_afresh(location=target if target.exists() else None)

        ledger = Ledger(site, names("kept", 3))
        squeeze(disk, lambda: backup(site.vault_path, target).ok, check)
        assert target.exists()

    in_child(scenario)


@pytest.mark.parametrize("encrypt_state", [False, True])
@disks("vault", "old")
def test_migrate(disk, site, encrypt_state):
    def scenario():
        Ledger(site)
        old = OldFolder(site.root / "old", 2)
        with site.open() as stores:
            squeeze(
                disk,
                lambda: migrate(stores.vault, old.path, encrypt_state=encrypt_state, dry_run=False).ok,
                lambda: old.check(stores.vault),
            )
        assert cleartext_in(site.root) == []

    in_child(scenario)


@disks("vault")
def test_a_vault_is_created_whole_or_not_at_all(disk, site):
    def check():
        assert set(site.vault_path.parent.glob(".checkpoint-vault-tmp-*")) == set()
        if site.vault_path.exists():
            Ledger(site, names("new")).check_afresh()

    in_child(squeeze, disk, lambda: bool(Ledger(site)), check)
