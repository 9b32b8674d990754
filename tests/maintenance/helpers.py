"""A small deployment to operate on, a back end that can be interrupted, and forked workers."""

import asyncio
import contextlib
import itertools
import multiprocessing
import os
import signal
import threading
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from unittest import mock

from agent_framework import AgentSession, FileCheckpointStorage, FileSessionStore, SecretString, WorkflowEvent

from checkpoint_vault import Vault, VaultedCheckpointStorage, VaultedSessionStore, maintenance
from checkpoint_vault.backends.address import resolve_backend
from checkpoint_vault.keys import FileKey
from tests.support.data import TOKEN, checkpoint, marker_of
from tests.support.platforms import WINDOWS

FORK = multiprocessing.get_context("spawn" if WINDOWS else "fork")  # on Windows, only for its events and arrays
WRITES = ("swap_header", "put", "replace", "delete", "compact")
NOW, MONTH = timedelta(0), timedelta(days=30)


def days_later(days):
    """Return a context in which the wall clock is ahead by so many days, or behind for a negative number."""

    def later(real=time.time):
        return real() + days * 86400

    return mock.patch.object(time, "time", later) if days else contextlib.nullcontext()


def kinds_of(report):
    return sorted(problem.kind for problem in report.findings)


def made_key(address):
    """Create the key file at a `file:` address, and return the address."""
    FileKey(address.removeprefix("file:")).create_if_absent()
    return address


def holding(name, **fields):
    return checkpoint(name, {"token": SecretString(f"{TOKEN}-{name}")}, **fields)


def chain(*names, days=0, previous=None, paused=False):
    """One run's checkpoints, all `days` old. With `paused`, the last one waits for a reply."""
    timestamp = (datetime.now(UTC) - timedelta(days=days)).isoformat()
    run = [
        holding(name, previous_checkpoint_id=before, timestamp=timestamp)
        for before, name in itertools.pairwise([previous, *names])
    ]
    if paused:
        run[-1].pending_request_info_events = {"r": WorkflowEvent.request_info("r", "gate", "Go ahead?", str)}
    return run


async def save_in_the_past(storage, *checkpoints):
    """Save each checkpoint on the day of its timestamp, since `prune` goes by the time of the save."""
    for each in checkpoints:
        with days_later(-(datetime.now(UTC) - datetime.fromisoformat(each.timestamp)).days):
            await storage.save(each)


async def check_loads(storage, name):
    assert (await storage.load(name)).state["token"].get_secret_value() == f"{TOKEN}-{name}"


class Site:
    """A vault, its root key and a folder of checkpoints under `root`. No vault stays open between calls."""

    def __init__(self, root, location=None, count=0):
        self.root = Path(root)
        self.root.mkdir(exist_ok=True)
        self.vault = location or str(self.root / "vault.db")
        self.key, self.new_key = f"file:{self.root / 'root.key'}", f"file:{self.root / 'new.key'}"
        self.folder, self.sessions = self.root / "checkpoints", self.root / "sessions"
        self.ids = [f"c{number}" for number in range(count)]
        self.options = ["--vault", self.vault, "--key", self.key]
        maintenance.init(self.vault, key=self.key)
        self.save(*self.ids)

    @contextlib.contextmanager
    def storage(self, key=None, vault=None, folder=None, **options):
        with Vault(vault or self.vault, key=key or self.key) as opened:
            yield VaultedCheckpointStorage(FileCheckpointStorage(folder or self.folder), opened, **options)

    def store(self, *checkpoints, **options):
        with self.storage(**options) as storage:
            asyncio.run(save_in_the_past(storage, *checkpoints))

    def load(self, name, **options):
        with self.storage(**options) as storage:
            return asyncio.run(storage.load(name))

    def owners(self):
        """The ids of the documents that `list` finds in the folder."""
        return sorted(row.id for row in maintenance.list_records(self.vault, self.folder, key=self.key).records)

    def key_of(self, name):
        """The id of a checkpoint's key record."""
        return marker_of(self.file(name))["records"][0]

    def secrets_of(self, name):
        """The id of a checkpoint's secrets record."""
        [record_id] = marker_of(self.file(name))["records"][1:]
        return record_id

    def names(self):
        return sorted(path.stem for path in self.folder.iterdir() if path.name != ".checkpoint-vault-id")

    def save(self, *names, **where):
        self.store(*map(holding, names), **where)

    def assert_loads(self, *names, **where):
        assert names or self.ids
        with self.storage(**where) as storage, asyncio.Runner() as runner:
            for name in names or self.ids:
                runner.run(check_loads(storage, name))

    @contextlib.contextmanager
    def session_store(self, **options):
        with Vault(self.vault, key=self.key) as opened:
            yield VaultedSessionStore(FileSessionStore(self.sessions, **options), opened)

    def set_sessions(self, *names, **options):
        with self.session_store(**options) as store:
            for name in names:
                session = AgentSession(session_id=name)
                session.state["token"] = SecretString(TOKEN)
                asyncio.run(store.set(name, session))

    def file(self, name):
        return self.folder / f"{name}.json"

    def snapshot(self):
        """Every file's content and mode, to show that nothing was written."""
        paths = self.root.rglob("*")
        return {path: (path.is_file() and path.read_bytes(), path.stat().st_mode) for path in paths}

    def data_keys(self):
        return {key.number: key.records for key in maintenance.status(self.vault).data_keys}


class Hooked:
    """A real back end that calls `hook(method, "before" or "after")` around each call."""

    def __init__(self, location, hook):
        self._backend, self._hook = resolve_backend(location), hook
        for method in (*WRITES, "read_header", "get", "page", "close"):
            if hasattr(self._backend, method):
                setattr(self, method, self._around(method))

    def _around(self, method):
        def call(*arguments):
            self._hook(method, "before")
            result = getattr(self._backend, method)(*arguments)
            self._hook(method, "after")
            return result

        return call


def hooked(location, hook):
    return contextlib.closing(Hooked(location, hook))


class At:
    """A hook that runs `action` once, at event number `number` of those with one of `methods` and `phases`."""

    def __init__(self, action, number=0, methods=WRITES, phases=("before", "after")):
        self._action, self._left, self._methods, self._phases = action, number, methods, phases
        self.fired = None

    def __call__(self, method, phase):
        if method in self._methods and phase in self._phases:
            self._left -= 1
            if self._left == -1:
                self.fired = (method, phase)
                self._action()


def fail():
    raise ConnectionError("injected")


def die():
    os.kill(os.getpid(), signal.SIGKILL)


class _Thread(threading.Thread):
    """Stands in for a forked process on Windows, where locks and sharing go by handle and not by process."""

    exitcode = pid = None

    def run(self):
        code = 1
        try:
            super().run()
            code = 0
        finally:
            self.exitcode = code


@contextlib.contextmanager
def forked(*jobs):
    processes = [(_Thread if WINDOWS else FORK.Process)(target=job, daemon=WINDOWS) for job in jobs]
    try:
        for process in processes:
            process.start()
        yield processes
    finally:
        for process in processes:
            if process.pid is not None:
                process.kill()
                process.join()


def exit_codes(processes):
    for process in processes:
        process.join(120)
    return [process.exitcode for process in processes]


@contextlib.contextmanager
def workers(site, keys, count=3):
    """Processes that save, load and delete. Yields a function that waits until each has done another round.

    Afterwards `site.ids` also has every checkpoint that they saved and did not delete.
    """
    stop, rounds = FORK.Event(), FORK.Array("i", count)

    async def work(worker):
        with site.storage(keys) as storage:
            for number in itertools.count():
                kept, doomed = f"kept-{worker}-{number}", f"doomed-{worker}-{number}"
                for name in (kept, doomed):
                    await storage.save(holding(name))
                for name in (kept, doomed, f"kept-{worker}-{number // 2}"):
                    await check_loads(storage, name)
                assert await storage.delete(doomed)
                rounds[worker] = number + 1
                if stop.wait(0.005):
                    return

    def advance():
        for worker, seen in enumerate(rounds[:]):
            while rounds[worker] == seen:
                processes[worker].join(0.005)
                assert processes[worker].exitcode is None

    with forked(*(lambda worker=worker: asyncio.run(work(worker)) for worker in range(count))) as processes:
        try:
            advance()
            yield advance
        finally:
            stop.set()
        assert exit_codes(processes) == [0] * count
    site.ids += [f"kept-{worker}-{number}" for worker in range(count) for number in range(rounds[worker])]
