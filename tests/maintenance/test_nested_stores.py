"""Commands on the parent of `checkpoints/<tenant>/`."""

import os
from datetime import timedelta

import pytest

from checkpoint_vault import maintenance
from tests.maintenance.helpers import chain
from tests.support.data import secrets_records

TENANTS = ("acme", "globex")


@pytest.fixture
def site(empty, encrypt_state):
    for tenant in TENANTS:
        run = chain(f"{tenant}-1", f"{tenant}-2")
        empty.store(*run, folder=empty.folder / tenant, scope=tenant, encrypt_state=encrypt_state)
    return empty


def run(command, site, **options):
    return command(site.vault, site.folder, key=site.key, **options)


def subjects(report, kind):
    return sorted(os.path.basename(problem.subject) for problem in report.findings if problem.kind == kind)


@pytest.mark.parametrize(
    ("command", "options"),
    [
        (maintenance.prune, {"keep": 1, "dry_run": False}),
        (maintenance.gc, {"grace": timedelta(0), "dry_run": False}),
        (maintenance.verify, {}),
    ],
)
def test_without_recursive_the_stores_below_are_named_and_left(site, command, options):
    (site.folder / "acme" / "acme-1.json").unlink()
    before = site.snapshot()
    report = run(command, site, **options)
    assert (report.ok, subjects(report, "passed-over"), site.snapshot()) == (False, list(TENANTS), before)


def test_prune_and_gc_reach_each_store(site):
    assert run(maintenance.prune, site, keep=1, recursive=True, dry_run=False).ok
    assert site.owners() == ["acme-2", "globex-2"]
    site.save("acme-3", folder=site.folder / "acme", scope="acme")
    (site.folder / "acme" / "acme-2.json").unlink()
    assert run(maintenance.gc, site, grace=timedelta(0), recursive=True, dry_run=False).ok
    assert (site.owners(), len(secrets_records(site.vault))) == (["acme-3", "globex-2"], 2)


def test_verify_finds_a_damaged_file_below(site):
    (site.folder / "globex" / "globex-1.json").write_text("{")
    assert subjects(run(maintenance.verify, site, recursive=True), "damaged-file") == ["globex-1.json"]
