"""A vault file that is locked, cut short, deleted or replaced."""

import asyncio
import contextlib
import os
import random
import shutil
import sqlite3
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest

from checkpoint_vault import IntegrityError, RecordMissingError, SetupError, VaultError, VaultUnavailableError
from checkpoint_vault.backends.sqlite import SQLiteBackend
from checkpoint_vault.maintenance import backup, gc, rotate, status, verify
from checkpoint_vault.vault import shared_records_of
from tests.faults.children import in_child
from tests.faults.ledger import Ledger, names, scale

LOCKS = {"exclusive": "BEGIN EXCLUSIVE", "writer": "BEGIN IMMEDIATE", "reader": "BEGIN"}


@contextlib.contextmanager
def locked(path, lock):
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as db:
        db.execute(LOCKS[lock])
        db.execute("SELECT * FROM vault_header").fetchall()
        yield


@pytest.fixture
def impatient(site, ledger):
    with contextlib.closing(SQLiteBackend(site.vault_path, timeout=0.03)) as backend:
        yield backend


@pytest.mark.parametrize("lock", LOCKS)
def test_a_lock_that_outlasts_the_timeout(site, ledger, impatient, lock):
    with site.open(impatient) as stores:
        with locked(site.vault_path, lock):
            for name in names("kept"):
                with pytest.raises(VaultUnavailableError, match="lock"):
                    asyncio.run(ledger.write(stores, name))
            with pytest.raises(VaultUnavailableError, match="lock"):
                rotate(stores.vault)
            if lock != "exclusive":
                asyncio.run(ledger.check(stores))
        asyncio.run(ledger.check(stores))
        asyncio.run(ledger.write_all(stores, names("kept")))
    ledger.check_afresh()


@pytest.mark.parametrize("lock", ["writer", "reader"])
def test_a_save_with_no_new_secret_needs_no_write_lock(site, ledger, impatient, lock):
    with site.open(impatient) as stores, locked(site.vault_path, lock):
        for name in names("kept"):
            asyncio.run(stores.write(name, version := asyncio.run(stores.read(name)) + 1))
            ledger.possible[name] = {version}
    ledger.check_afresh()


def test_a_locked_vault_is_never_taken_for_an_empty_one(site, ledger, impatient):
    with site.open(impatient) as stores, locked(site.vault_path, "exclusive"):
        for name in names("kept"):
            with pytest.raises(VaultUnavailableError, match="lock"):
                asyncio.run(stores.read(name))
        with pytest.raises(VaultUnavailableError, match="lock"):
            asyncio.run(stores.wrapper("checkpoint-readable").get_latest(workflow_name="flow"))
        with pytest.raises(VaultUnavailableError, match="lock"), site.open(impatient, create=True):
            pass
    ledger.check_afresh()


@pytest.mark.parametrize("lock", LOCKS)
def test_a_lock_is_waited_for_while_the_event_loop_runs(site, ledger, lock):
    async def scenario(stores):
        with locked(site.vault_path, lock):
            saves = asyncio.gather(*(ledger.write(stores, name) for name in names("kept")))
            await asyncio.sleep(0.1)
            assert not saves.done()
        await saves

    with site.open() as stores:
        asyncio.run(scenario(stores))
    ledger.check_afresh()


def test_a_call_does_not_wait_for_another_beyond_its_timeout(site, ledger, impatient):
    entered, release = threading.Event(), threading.Event()

    def slow_changes():
        entered.set()
        release.wait(10)
        yield from ()

    with ThreadPoolExecutor(1) as threads:
        threads.submit(impatient.replace, slow_changes())
        entered.wait()
        with pytest.raises(VaultUnavailableError, match=r"held its lock for 0\.03 s"):
            impatient.get("a" * 32)
        release.set()
    assert (impatient.timeout, impatient.get("a" * 32)) == (0.03, None)


def test_another_user_is_told_whose_vault_it_is(site, ledger):
    def as_another_user():
        if os.geteuid() == 0:
            os.setuid(65534)
        with pytest.raises(VaultUnavailableError, match="private to its owner") as caught:
            status(path)
        assert "disk" not in str(caught.value)

    with tempfile.TemporaryDirectory() as folder:
        path = shutil.copy(site.vault_path, folder)
        os.chmod(path, 0)
        for mode in (0o755, 0):
            os.chmod(folder, mode)
            in_child(as_another_user)


def page_size(whole):
    return int.from_bytes(whole[16:18], "big")


def lengths(whole):
    size, page = len(whole), page_size(whole)
    edges = {at + near for at in range(0, size + 1, page) for near in scale([0], [-1, 0, 1, 8, 100])}
    chance = random.Random(1)
    anywhere, last_page = (chance.sample(range(start, size), scale(4, 100)) for start in (0, size - page))
    return sorted(length for length in {1, 16, 99, 100, size - 1, *edges, *anywhere, *last_page} if 0 <= length < size)


def use_damaged(site, ledger, stores):
    """Whatever does not raise one of our errors has to be right."""

    async def work():
        for name, possible in ledger.possible.items():
            with contextlib.suppress(VaultError):
                assert {await stores.read(name)} == possible
        try:
            await stores.write("checkpoint-new", 1)
        except VaultError:
            assert "checkpoint-new" not in await stores.wrapper("checkpoint").list_checkpoint_ids(workflow_name="flow")
        else:
            assert await stores.read("checkpoint-new") == 1
            (site.folders[0] / "checkpoint-new.json").unlink()

    asyncio.run(work())
    for command in (
        status,
        verify,
        lambda vault: backup(vault, site.root / "copy.db"),
        lambda vault: gc(vault, site.folders[0], grace=timedelta(0), dry_run=False),
        rotate,
    ):
        with contextlib.suppress(VaultError):
            command(stores.vault)
    (site.root / "copy.db").unlink(missing_ok=True)


def test_a_vault_cut_short_before_it_is_opened(site, ledger):
    whole, refused = site.vault_path.read_bytes(), 0
    for length in lengths(whole):
        site.vault_path.write_bytes(whole[:length])
        with contextlib.ExitStack() as stack:
            try:
                stores = stack.enter_context(site.open(create=True))
            except VaultError:
                refused += 1
                assert site.vault_path.read_bytes() == whole[:length], "the damaged file was changed"
            else:
                assert length > len(whole) - page_size(whole), "a vault that lacks whole pages was opened"
                use_damaged(site, ledger, stores)
    assert refused
    site.vault_path.write_bytes(whole)
    ledger.check_afresh()


def test_a_vault_cut_short_while_it_is_open(site, ledger):
    whole = site.vault_path.read_bytes()
    for length in lengths(whole):
        with site.open() as stores:
            asyncio.run(ledger.check(stores))
            os.truncate(site.vault_path, length)
            shared_records_of(stores.vault).forget()
            use_damaged(site, ledger, stores)
        site.vault_path.write_bytes(whole)
    ledger.check_afresh()


def test_no_save_is_acknowledged_into_a_file_cut_inside_its_last_page(site, ledger):
    """SQLite reads the missing bytes as zeros, and a record stored on such a page can be damaged at once."""
    with site.open() as stores:
        os.truncate(site.vault_path, site.vault_path.stat().st_size - 100)
        with pytest.raises(IntegrityError):
            asyncio.run(stores.write("checkpoint-new", 1))


@pytest.mark.parametrize("fate", ["deleted", "folder deleted", "replaced"])
def test_no_save_is_acknowledged_into_a_file_that_is_gone(site, ledger, fate):
    copy = shutil.copy(site.vault_path, site.root / "copy.db")
    with site.open() as stores:
        asyncio.run(stores.write("history-warm", -1))
        asyncio.run(ledger.write(stores, "checkpoint-warm"))
        asyncio.run(ledger.write(stores, "checkpoint-warm", delete=True))
        site.vault_path.unlink()
        if fate == "folder deleted":
            shutil.rmtree(site.vault_path.parent)
        elif fate == "replaced":
            shutil.copy(copy, site.vault_path)
        with pytest.raises(VaultUnavailableError, match="deleted, moved or replaced"):
            asyncio.run(stores.vault.check())
        shared_records_of(stores.vault).forget()
        for name in (*names("kept"), *names("new")):
            with pytest.raises(VaultUnavailableError, match="deleted, moved or replaced"):
                asyncio.run(ledger.write(stores, name))
            with pytest.raises(VaultUnavailableError, match="deleted, moved or replaced"):
                asyncio.run(stores.write("history-new", -1))  # which needs no new record
        assert site.vault_path.exists() == (fate == "replaced")
    ledger.check_afresh(location=copy)


def test_a_deleted_vault_is_an_error_and_its_backup_brings_all_back(site, ledger):
    backup(site.vault_path, site.root / "copy.db")
    site.vault_path.unlink()
    for command in (verify, rotate):
        with pytest.raises(SetupError, match="no vault"):
            command(site.vault_path, key=site.key)
    assert not site.vault_path.exists()

    Ledger(site)
    with site.open() as stores:
        for name in ledger.possible:
            with pytest.raises(RecordMissingError):
                asyncio.run(stores.read(name))
    os.replace(site.root / "copy.db", site.vault_path)
    ledger.check_afresh()
