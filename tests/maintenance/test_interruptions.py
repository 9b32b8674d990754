"""`replace`, `erase`, `prune` and `gc`, killed at each write and run beside workers and a rotation."""

import itertools
import os
from datetime import timedelta

import pytest
from agent_framework import SecretString

from checkpoint_vault import maintenance
from tests.maintenance.helpers import WRITES, At, Site, chain, days_later, die, exit_codes, forked, hooked, workers
from tests.stores.places import labels
from tests.support.data import checkpoint, records
from tests.support.platforms import needs_fork, needs_posix

OLD, NEW, TARGETS = "the old value", "the new value", ["t1", "t2", "t3"]


class Replace:
    left = TARGETS

    def prepare(self, site):
        for name in TARGETS:  # so that each has a record of its own
            site.store(checkpoint(name, {"k": SecretString(OLD)}))

    def run(self, site, vault):
        return maintenance.replace(vault, OLD, NEW, site.folder, key=site.key, dry_run=False)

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
        assert not finished or self.scope not in {label.place.scope for label in labels(site.vault)}


class Prune(Erase):
    def check(self, site, finished):
        for name in set(TARGETS) & set(site.names()):
            site.assert_loads(name, scope=self.scope)

    def prepare(self, site):
        # Were the run's end removed first, the next attempt would take the run for one that waits.
        site.store(*chain("t1", days=40, paused=True), *chain("t2", "t3", days=40, previous="t1"), scope=self.scope)

    def run(self, site, vault):
        return maintenance.prune(vault, site.folder, key=site.key, older_than=timedelta(days=30), dry_run=False)


class Gc:
    left = ()

    def prepare(self, site):
        site.save(*TARGETS)
        self.doomed = set(map(site.secrets_of, TARGETS))
        for name in TARGETS:
            site.file(name).unlink()
        maintenance.gc(site.vault, site.folder, key=site.key, dry_run=False)

    def run(self, site, vault):
        with days_later(31):
            return maintenance.gc(vault, site.folder, key=site.key, dry_run=False)

    def check(self, site, finished):
        assert not finished or self.doomed.isdisjoint(records(site.vault))


@pytest.fixture(params=[Replace, Erase, Prune, Gc])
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
@pytest.mark.parametrize("name", ["gc", "erase"])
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
            Erase().run(site, backend)
    assert events.index((site.folder.stat().st_ino, False)) < events.index(("delete", "before"))
