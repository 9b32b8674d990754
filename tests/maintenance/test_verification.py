import base64
import json
import os
import pickle
import shutil
from datetime import timedelta

from checkpoint_vault import maintenance
from tests.maintenance.helpers import workers
from tests.support.data import flipped, records, set_record, sql
from tests.support.platforms import tighten, widen


def findings(site, folder=None, **options):
    report = maintenance.verify(site.vault, folder, key=site.key, **options)
    assert report.ok == (not report.findings)
    return sorted((problem.kind, os.path.basename(problem.subject)) for problem in report.findings)


def record_of(site, name):
    [record_id] = [record_id for record_id in records(site.vault) if record_id in site.file(name).read_text()]
    return record_id


def test_a_sound_site_has_no_findings_and_is_not_written_to(site):
    (site.folder / "notes.json").write_text("[1]")
    before = site.snapshot()
    report = maintenance.verify(site.vault, site.folder, key=site.key)
    assert (report.ok, report.records, report.files, site.snapshot()) == (True, 5, 5, before)


def test_each_kind_of_finding(site):
    damaged, missing, orphaned = (record_of(site, name) for name in ("c0", "c1", "c2"))
    set_record(site.vault, damaged, flipped(records(site.vault)[damaged], -1))
    sql(site.vault, "DELETE FROM vault_records WHERE id = ?", missing)
    site.file("c2").unlink()
    site.file("c3").write_text("{")
    tighten(shutil.copy(site.file("c4"), site.file("copied")))
    for path in (site.file("c4"), site.folder, site.root / "vault.db"):
        widen(path)
    assert findings(site) == [("damaged-record", damaged), ("wide-mode", "vault.db")]
    assert findings(site, site.folder) == [
        ("damaged-file", "c3.json"),
        ("damaged-record", damaged),
        ("foreign-record", "copied.json"),
        ("missing-record", "c1.json"),
        ("orphaned-record", orphaned),
        ("wide-mode", "c4.json"),
        ("wide-mode", "checkpoints"),
        ("wide-mode", "vault.db"),
    ]
    assert ("orphaned-record", orphaned) not in findings(site, site.folder, grace=timedelta(minutes=5))


def test_swapped_records_are_both_found(site):
    (first, one), (second, other), *_ = records(site.vault).items()
    set_record(site.vault, first, other)
    set_record(site.vault, second, one)
    assert findings(site) == [("damaged-record", record_id) for record_id in sorted([first, second])]


def test_nothing_is_unpickled(site):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(site.root / "unpickled"),)

    trap = {"__pickled__": base64.b64encode(pickle.dumps(Trap())).decode(), "__type__": "builtins:dict"}
    for name, field in (("c0", "state"), ("c1", "metadata")):
        site.file(name).write_text(json.dumps(json.loads(site.file(name).read_text()) | {field: trap}))
    assert findings(site, site.folder) == [("damaged-file", "c1.json")]
    assert maintenance.gc(site.vault, site.folder, key=site.key, grace=timedelta(0)).removable == 0
    assert not (site.root / "unpickled").exists()


def test_verify_and_gc_beside_workers(site):
    with workers(site, site.key, count=2) as advance:
        for _ in range(5):
            # The framework writes a file under the umask, and the wrapper tightens it a moment later: no finding.
            assert findings(site, site.folder, grace=timedelta(minutes=5)) == []
            assert maintenance.gc(site.vault, site.folder, key=site.key, dry_run=False).removable == 0
            advance()
    site.assert_loads()
