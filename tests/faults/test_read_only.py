"""Folders that cannot be written, as an ordinary user meets them."""

import asyncio
import contextlib
import os
import tempfile
from pathlib import Path

import pytest

from checkpoint_vault import SetupError, StorageError, VaultError, VaultUnavailableError
from checkpoint_vault.maintenance import add_key, backup, gc, migrate, rotate, verify
from tests.faults.children import in_child
from tests.faults.ledger import OldFolder, Site, names

NOBODY = 65534


@pytest.fixture
def site():
    """Not under `tmp_path`, whose parents only their owner may enter."""
    with tempfile.TemporaryDirectory() as root:
        yield Site(Path(root))


def as_ordinary_user(site, scenario):
    def work():
        if os.geteuid() == 0:
            for path in (site.root, *site.root.rglob("*")):
                os.chown(path, NOBODY, NOBODY)
            os.setgroups([])
            os.setgid(NOBODY)
            os.setuid(NOBODY)
        scenario()

    in_child(work)


@contextlib.contextmanager
def read_only(*paths):
    modes = {path: path.stat().st_mode for path in paths}
    for path, mode in modes.items():
        path.chmod(mode & ~0o222)
    try:
        yield
    finally:
        for path, mode in modes.items():
            path.chmod(mode)


def refuse_writes(ledger, stores, error, match):
    for name in (*names("kept"), *names("new")):
        with pytest.raises(error, match=match):
            asyncio.run(ledger.write(stores, name))


def test_a_read_only_vault_loads_and_refuses_to_change(site, ledger):
    def scenario():
        with read_only(site.vault_path.parent, *site.vault_path.parent.iterdir()), site.open() as stores:
            refuse_writes(ledger, stores, VaultUnavailableError, "writable")
            with pytest.raises(VaultUnavailableError, match="writable"):
                rotate(stores.vault)
            assert verify(stores.vault).ok
            assert backup(stores.vault, site.root / "copy.db").ok
            ledger.check_afresh()
        ledger.check_afresh(location=site.root / "copy.db")

    as_ordinary_user(site, scenario)


def test_saves_resume_once_the_vault_file_is_writable(site, ledger):
    def scenario():
        with contextlib.ExitStack() as stack:
            with read_only(site.vault_path):
                stores = stack.enter_context(site.open())
                refuse_writes(ledger, stores, VaultUnavailableError, "writable")
                with pytest.raises(VaultUnavailableError, match="writable"):
                    asyncio.run(stores.vault.check())
            asyncio.run(stores.vault.check())
            asyncio.run(ledger.write_all(stores, names("new")))
        ledger.check_afresh()

    as_ordinary_user(site, scenario)


def test_a_vault_folder_with_no_room_for_a_journal(site, ledger):
    Path(f"{site.vault_path}-journal").unlink(missing_ok=True)

    def scenario():
        with site.open() as stores:
            with read_only(site.vault_path.parent):
                refuse_writes(ledger, stores, VaultUnavailableError, "writable")
                ledger.check_afresh()
            asyncio.run(ledger.write_all(stores, names("new")))
        ledger.check_afresh()

    as_ordinary_user(site, scenario)


def test_read_only_checkpoint_and_session_folders(site, ledger):
    def scenario():
        with site.open() as stores:
            with read_only(*site.folders):
                refuse_writes(ledger, stores, StorageError, "Permission denied")
                for name in names("kept"):
                    with pytest.raises(StorageError, match="Permission denied"):
                        asyncio.run(ledger.write(stores, name, delete=True))
                for folder in site.folders:
                    assert gc(stores.vault, folder, dry_run=False).ok
                ledger.check_afresh(private_files=False)
            assert set(map(min, (ledger.possible[name] for name in names("kept")))) == {2, 4, 6, 8}
            asyncio.run(ledger.write_all(stores, names("new")))
        ledger.check_afresh()

    as_ordinary_user(site, scenario)


def test_nothing_is_created_in_a_read_only_folder(site, ledger):
    def scenario():
        before = sorted(site.root.rglob("*"))
        with read_only(site.root):
            with pytest.raises(VaultError, match="writable"), site.open(site.root / "new.db", create=True):
                pass
            with pytest.raises(VaultError, match=r"writable|cannot be written"):
                backup(site.vault_path, site.root / "copy.db")
            with pytest.raises(SetupError, match="cannot be created"):
                add_key(site.vault_path, key=site.key, new_key=f"file:{site.root / 'new.key'}")
        assert sorted(site.root.rglob("*")) == before
        ledger.check_afresh()

    as_ordinary_user(site, scenario)


def test_migrate_names_the_files_that_it_cannot_replace(site, ledger):
    old = OldFolder(site.root / "old", 2)

    def scenario():
        with site.open() as stores:
            with read_only(*old.path.iterdir()):
                report = migrate(stores.vault, old.path, dry_run=False)
            assert (len(report.failed), old.check(stores.vault)) == (4, 4)
            assert all("Permission denied" in problem.detail for problem in report.failed)
            assert migrate(stores.vault, old.path, dry_run=False).ok
            assert old.check(stores.vault) == 0

    as_ordinary_user(site, scenario)
