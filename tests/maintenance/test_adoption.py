import os
import shutil
import time
from datetime import timedelta

import pytest

from checkpoint_vault import SetupError, maintenance
from tests.support.data import flipped, records, set_record
from tests.support.platforms import needs_posix

ID_FILE = ".checkpoint-vault-id"


def restore(site, **options):
    original = site.folder.rename(site.root / "original")
    shutil.copytree(original, site.folder, **options)


def chown(site):
    time.sleep(0.02)  # a tick of the file system's clock
    os.chown(site.folder / ID_FILE, os.getuid(), os.getgid())


def collect(site):
    return maintenance.gc(site.vault, site.folder, key=site.key, grace=timedelta(0), dry_run=False)


def adopt(site, dry_run=False):
    return maintenance.adopt(site.vault, site.folder, key=site.key, dry_run=dry_run)


@pytest.mark.parametrize("change", [restore, pytest.param(chown, marks=needs_posix("chown"))])
def test_gc_and_verify_name_adopt_which_takes_the_records_over(site, change):
    site.save("elsewhere", folder=site.root / "other")
    change(site)
    site.save("newer")
    site.file("c0").unlink()
    for report in (collect(site), maintenance.verify(site.vault, site.folder, key=site.key)):
        assert (report.earlier_identity, "checkpoint-vault adopt" in report.notes[0]) == (5, True)
    before, rows = site.snapshot(), maintenance.list_records(site.vault, key=site.key).records
    planned = adopt(site, dry_run=True)
    assert (planned.ok, planned.adopted, site.snapshot()) == (False, 5, before)
    assert "replaces the original" in planned.notes[0]
    assert (adopt(site).adopted, adopt(site).adopted) == (5, 0)
    assert maintenance.list_records(site.vault, key=site.key).records == rows
    report = collect(site)
    assert (report.removable, report.earlier_identity, report.notes) == (1, 0, [])
    site.assert_loads("c1", "c4", "newer")
    site.assert_loads("elsewhere", folder=site.root / "other")


def test_without_the_id_file_only_the_records_of_its_own_files_are_adopted(site):
    restore(site, ignore=shutil.ignore_patterns(".*", "c0.json"))
    assert (collect(site).earlier_identity, adopt(site).adopted) == (4, 4)
    site.file("c1").unlink()
    assert collect(site).removable == 1
    site.assert_loads("c0", folder=site.root / "original")


def test_the_saved_time_stays(site, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: 10**18)
        site.save("old")
    restore(site)
    adopt(site)
    [row] = maintenance.list_records(site.vault, key=site.key, older_than=timedelta(days=1)).records
    assert (row.id, row.saved) == ("old", "2001-09-09T01:46:40+00:00")


def test_a_copy_made_of_links_is_refused(site):
    restore(site, copy_function=os.link)
    with pytest.raises(SetupError, match="is a link"):
        adopt(site)


def test_a_damaged_record_is_named_and_not_made_authentic(site):
    restore(site)
    record_id, record = next(iter(records(site.vault).items()))
    set_record(site.vault, record_id, flipped(record, -1))
    report = adopt(site)
    assert (report.ok, report.adopted, [info.record for info in report.damaged]) == (False, 4, [record_id])
    assert records(site.vault)[record_id] == flipped(record, -1)
