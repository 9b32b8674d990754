"""`replace`, `erase`, `prune` and `adopt`, killed at each write and run beside workers and a rotation."""

import itertools
import os
import shutil
from datetime import timedelta

import pytest
from agent_framework import SecretString

from checkpoint_vault import maintenance
from tests.maintenance.helpers import WRITES, At, Site, chain, die, exit_codes, forked, hooked, workers
from tests.support.data import checkpoint
from tests.support.platforms import needs_fork, needs_posix

OLD, NEW, TARGETS = "the old value", "the new value", ["t1", "t2", "t3"]


class Replace:
    left = TARGETS

    def prepare(self, site):
        site.store(*(checkpoint(name, {"k": SecretString(OLD)}) for name in TARGETS))

    def run(self, site, vault):
        return maintenance.replace(vault, OLD, NEW, key=site.key, dry_run=False)

    def check(self, site, finished):
        values = {site.load(name).state["k"].get_secret_value() for name in TARGETS}
        assert values == {NEW} if finished else values <= {OLD, NEW}


class Erase:
    left, scope = (), "gone"

    def prepare(self, site):
        site.store(*chain(*TARGETS, days=40), scope=self.scope)

    def run(self, site, vault):
        return maintenance.erase(vault, self.scope, site.folder, key=site.key, dry_run=False)

    def check(self, site, finished):
        for name in set(TARGETS) & set(site.names()):
            site.assert_loads(name, scope=self.scope)


class Prune(Erase):
    def prepare(self, site):
        # Were the run's end removed first, the next attempt would take the run for one that waits.
        site.store(*chain("t1", days=40, paused=True), *chain("t2", "t3", days=40, previous="t1"), scope=self.scope)

    def run(self, site, vault):
        return maintenance.prune(vault, site.folder, key=site.key, older_than=timedelta(days=30), dry_run=False)


class Adopt:
    left = TARGETS

    def prepare(self, site):
        site.save(*TARGETS)
        shutil.copytree(site.folder.rename(site.root / "original"), site.folder)

    def run(self, site, vault):
        return maintenance.adopt(vault, site.folder, key=site.key, dry_run=False)

    def check(self, site, finished):
        site.assert_loads(*TARGETS)
        assert not (finished and maintenance.verify(site.vault, site.folder, key=site.key).earlier_identity)


@pytest.fixture(params=[Replace, Erase, Prune, Adopt])
def job(request):
    return request.param()


def check_finished(job, site):
    job.check(site, finished=True)
    site.assert_loads()
    assert site.names() == site.owners() == sorted([*site.ids, *job.left])


@needs_fork
def test_killed_at_each_write(job, tmp_path, small_pages):
    for number in itertools.count():
        site = Site(tmp_path / str(number), count=1)
        job.prepare(site)

        def run(site=site, number=number):
            hook = At(die, number, [*WRITES, "file"])
            for name in ("rename", "unlink", "fsync"):
                real = getattr(os, name)
                setattr(os, name, lambda *arguments, real=real: (hook("file", "before"), real(*arguments))[1])
            with hooked(site.vault, hook) as backend:
                job.run(site, backend)

        with forked(run) as processes:
            [code] = exit_codes(processes)
        job.check(site, finished=code == 0)
        assert job.run(site, site.vault).ok
        check_finished(job, site)
        if code != -9:
            break
    assert (code, number >= 4) == (0, True)


def test_beside_workers_and_a_rotation(job, site, small_pages):
    job.prepare(site)
    with (
        workers(site, site.key, count=2) as advance,
        forked(lambda: [maintenance.rotate(site.vault, key=site.key) for _ in range(2)]) as rival,
    ):
        for _ in range(2):
            assert job.run(site, site.vault).ok
            advance()
        assert exit_codes(rival) == [0]
    check_finished(job, site)


@needs_posix("fsync for a folder")
@pytest.mark.parametrize("name", ["gc", "erase", "prune"])
def test_the_folder_is_synced_before_a_record_goes(name, site, monkeypatch):
    site.store(*chain("old", days=40), scope="gone")
    events, fsync = [], os.fsync
    monkeypatch.setattr(
        os, "fsync", lambda fd: (events.append((os.fstat(fd).st_ino, "old" in site.names())), fsync(fd))
    )
    with hooked(site.vault, lambda *event: events.append(event)) as backend:
        if name == "gc":
            site.file("old").unlink()
            maintenance.gc(backend, site.folder, key=site.key, grace=timedelta(0), dry_run=False)
        else:
            {"erase": Erase, "prune": Prune}[name]().run(site, backend)
    assert events.index((site.folder.stat().st_ino, False)) < events.index(("delete", "before"))
