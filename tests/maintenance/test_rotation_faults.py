"""Rotation that is stopped at each write, or overtaken at each step."""

import asyncio
import contextlib
import itertools
import signal
import sqlite3
import threading

import pytest

from checkpoint_vault import VaultError, VaultUnavailableError, WrongKeyError, maintenance
from tests.maintenance.helpers import (
    FORK,
    WRITES,
    At,
    Site,
    die,
    exit_codes,
    fail,
    forked,
    holding,
    hooked,
    made_key,
    workers,
)
from tests.support.data import assert_no_cleartext, records, sql
from tests.support.platforms import needs_fork, tighten

pytestmark = pytest.mark.usefixtures("small_pages")
EVERY_CALL = (*WRITES, "read_header", "page")


def sites(root, count=3):
    for number in itertools.count():
        (folder := root / str(number)).mkdir()
        tighten(folder)  # or Wine would copy its access list into that of the store's folder
        site = Site(folder, count=count)
        made_key(site.new_key)
        yield number, site


def assert_recovers(site, new_key):
    site.assert_loads(key=[site.key, site.new_key])
    assert maintenance.rotate(site.vault, key=site.key, new_key=new_key).ok
    site.assert_loads(key=new_key or site.key)
    assert list(site.data_keys().values()) == [len(site.ids) + 1]
    assert [key.name for key in maintenance.list_keys(site.vault).root_keys] == [new_key or site.key]
    assert_no_cleartext(site.root)


@pytest.mark.parametrize("replace_root", [False, True])
def test_a_fault_before_and_after_each_write(tmp_path, replace_root):
    fired = []
    for number, site in sites(tmp_path):
        new_key, hook = site.new_key if replace_root else None, At(fail, number)
        with hooked(site.vault, hook) as backend, contextlib.suppress(VaultUnavailableError):
            maintenance.rotate(backend, key=site.key, new_key=new_key)
            assert not hook.fired
            break
        fired.append(hook.fired)
        assert_recovers(site, new_key)
    methods = ["swap_header", "replace", "replace", "swap_header", "compact"]
    assert fired == list(itertools.product(methods, ["before", "after"]))


def kill_at_back_end_write(site, hook):
    with hooked(site.vault, hook) as backend:
        maintenance.rotate(backend, key=site.key, new_key=site.new_key)


def kill_inside_transaction(site, hook):
    connect = sqlite3.connect

    def traced(*arguments, **options):
        db = connect(*arguments, **options)
        db.set_trace_callback(lambda statement: statement.startswith(("UPDATE", "COMMIT")) and hook("put", "before"))
        return db

    sqlite3.connect = traced
    maintenance.rotate(site.vault, key=site.key, new_key=site.new_key)


@pytest.mark.parametrize(("run", "least"), [(kill_at_back_end_write, 10), (kill_inside_transaction, 9)])
@needs_fork
def test_kill_9_at_each_write(tmp_path, run, least):
    for number, site in sites(tmp_path):
        with forked(lambda site=site, number=number: run(site, At(die, number))) as processes:
            [code] = exit_codes(processes)
        assert code in (0, -signal.SIGKILL)
        assert_recovers(site, site.new_key)
        if code == 0:
            break
    assert number >= least


@pytest.mark.parametrize("second", ["same command", "data key only", "another root key"])
def test_a_whole_second_rotation_at_each_step_of_the_first(tmp_path, second):
    for number, site in sites(tmp_path):
        third = made_key(f"file:{site.root / 'third.key'}")
        new_key = {"same command": site.new_key, "data key only": None, "another root key": third}[second]
        old = site.key if second == "same command" else [site.key, site.new_key]
        hook = At(
            lambda s=site, o=old, n=new_key: maintenance.rotate(s.vault, key=o, new_key=n),
            number,
            EVERY_CALL,
            ["after"],
        )
        allowed = [WrongKeyError] if second == "another root key" else []
        with hooked(site.vault, hook) as backend, contextlib.suppress(*allowed):
            assert maintenance.rotate(backend, key=site.key, new_key=site.new_key).ok
        if not hook.fired:
            break
        site.assert_loads(key=third if allowed else site.new_key)
        assert list(site.data_keys().values()) == [4]
    assert number > 10


def test_records_that_an_earlier_rotation_rewrites_between_page_and_replace_are_not_left_behind(site):
    ready, go = threading.Event(), threading.Event()
    with hooked(site.vault, At(lambda: ready.set() or go.wait(60), methods=["replace"])) as slow:
        earlier = threading.Thread(target=maintenance.rotate, args=[slow], kwargs={"key": site.key})
        earlier.start()
        assert ready.wait(60)
        with hooked(site.vault, At(lambda: go.set() or earlier.join(), methods=["replace"])) as backend:
            assert maintenance.rotate(backend, key=site.key).ok
    assert site.data_keys() == {3: 6}
    site.assert_loads()


def test_rotations_in_several_processes_at_once(tmp_path):
    site, barrier = Site(tmp_path, count=20), FORK.Barrier(3)
    made_key(site.new_key)

    def rotate():
        for _ in range(3):
            barrier.wait(60)
            assert maintenance.rotate(site.vault, key=site.key, new_key=site.new_key).ok

    with forked(rotate, rotate, rotate) as processes:
        assert exit_codes(processes) == [0, 0, 0]
    site.assert_loads(key=site.new_key)
    assert site.data_keys() == {10: 21}


@pytest.mark.parametrize("replace_root", [False, True])
def test_a_put_under_the_old_key_that_lands_at_each_step(tmp_path, replace_root):
    """The worker has encrypted its record when the rotation starts. The last steps come after the key is destroyed."""
    outcomes = set()
    for number, site in sites(tmp_path):
        ready, go, errors = threading.Event(), threading.Event(), []
        new_key = site.new_key if replace_root else None

        def save(site=site, ready=ready, go=go, errors=errors):
            with hooked(site.vault, At(lambda: ready.set() or go.wait(60), methods=["put"])) as backend:
                try:
                    site.save("late", vault=backend)
                except VaultError as error:
                    errors.append(error)

        worker = threading.Thread(target=save)
        worker.start()
        assert ready.wait(60)
        hook = At(lambda go=go, worker=worker: go.set() or worker.join(), number, EVERY_CALL, ["after"])
        with hooked(site.vault, hook) as backend:
            assert maintenance.rotate(backend, key=site.key, new_key=new_key).ok
        go.set()
        worker.join()
        outcomes.update(map(type, errors or [None]))
        assert site.file("late").exists() == (not errors)
        expected = site.ids if errors else [*site.ids, "late"]
        site.assert_loads(*expected, key=new_key)
        assert list(site.data_keys()) == [2]
        assert maintenance.verify(site.vault, site.folder, key=new_key or site.key).findings == []
        if not hook.fired:
            break
    assert outcomes == ({type(None), WrongKeyError} if replace_root else {type(None)})


def test_a_record_deleted_between_page_and_replace_stays_deleted(site):
    hook = At(lambda: sql(site.vault, "DELETE FROM vault_records"), methods=["replace"])
    with hooked(site.vault, hook) as backend:
        assert maintenance.rotate(backend, key=site.key).rotated == 0
    assert hook.fired
    assert records(site.vault) == {}


def test_a_load_that_is_overtaken_by_two_rotations_still_succeeds(site):
    hook = At(lambda: [maintenance.rotate(site.vault, key=site.key) for _ in range(2)], 0, ["get"], ["after"])
    with hooked(site.vault, hook) as backend, site.storage(vault=backend) as worker:
        maintenance.rotate(site.vault, key=site.key)
        assert asyncio.run(worker.load("c0")).state == holding("c0").state
    assert hook.fired


def test_repeated_rotation_beside_workers_loses_nothing(site, monkeypatch):
    monkeypatch.setattr("checkpoint_vault.vault.checked_backend.PAGE_SIZE", 25)
    keys = [site.key, made_key(site.new_key)]
    with workers(site, keys) as advance:
        for number in range(12):
            assert maintenance.rotate(site.vault, key=keys[number % 2], new_key=keys[1 - number % 2]).ok
            advance()
    site.assert_loads()
    assert list(site.data_keys()) == [13]
    assert maintenance.verify(site.vault, site.folder, key=site.key).ok
    assert_no_cleartext(site.root)
