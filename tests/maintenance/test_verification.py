import base64
import json
import os
import pickle
import shutil
from datetime import timedelta

import pytest
from agent_framework import FileCheckpointStorage

from checkpoint_vault import VaultedCheckpointStorage, maintenance
from tests.maintenance.helpers import Site, kinds_of, workers
from tests.support.data import checkpoint, edit, flipped, records, set_record, sql
from tests.support.platforms import tighten, widen


def findings(site, folder=None, **options):
    report = maintenance.verify(site.vault, folder, key=site.key, **options)
    assert report.ok == (not report.findings)
    return sorted((problem.kind, os.path.basename(problem.subject)) for problem in report.findings)


def test_a_sound_site_has_no_findings_and_is_not_written_to(site):
    (site.folder / "notes.json").write_text("[1]")
    before = site.snapshot()
    report = maintenance.verify(site.vault, site.folder, key=site.key)
    assert (report.ok, report.records, report.files, site.snapshot()) == (True, 6, 5, before)
    assert report.forms == {"encrypted": 5}


def test_each_kind_of_finding(site):
    damaged, missing = site.secrets_of("c0"), site.secrets_of("c1")
    set_record(site.vault, damaged, flipped(records(site.vault)[damaged], -1))
    sql(site.vault, "DELETE FROM vault_records WHERE id = ?", missing)
    site.file("c2").unlink()
    site.file("c3").write_text("{")
    tighten(shutil.copy(site.file("c4"), site.file("copied")))
    for path in (site.file("c4"), site.folder, site.root / "vault.db"):
        widen(path)
    assert findings(site) == [("damaged-record", damaged), ("wide-mode", "vault.db")]
    assert findings(site, site.folder) == [
        ("damaged-file", "c0.json"),
        ("damaged-file", "c3.json"),
        ("damaged-record", damaged),
        ("foreign-record", "copied.json"),
        ("missing-record", "c1.json"),
        ("wide-mode", "c4.json"),
        ("wide-mode", "checkpoints"),
        ("wide-mode", "vault.db"),
    ]
    assert ("wide-mode", "c4.json") not in findings(site, site.folder, grace=timedelta(minutes=5))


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
    assert findings(site, site.folder) == [("damaged-file", "c0.json")]
    assert maintenance.verify(site.vault, site.folder, key=site.key).forms["unprotected"] == 1
    assert maintenance.gc(site.vault, site.folder, key=site.key, grace=timedelta(0)).marked == 1
    assert not (site.root / "unpickled").exists()


def test_verify_and_gc_beside_workers(site):
    with workers(site, site.key, count=2) as advance:
        for _ in range(5):
            assert findings(site, site.folder) == []
            assert maintenance.gc(site.vault, site.folder, key=site.key, dry_run=False).removable == 0
            advance()
    site.assert_loads()


def through_app(site, **options):
    def app(vault, scope):
        return VaultedCheckpointStorage(FileCheckpointStorage(site.folder), vault, scope=scope, **options)

    return app


@pytest.mark.parametrize("pattern", ["*.json", "*"], ids=["its documents", "its id file too"])
@pytest.mark.parametrize("given", ["folder", "app"])
def test_a_store_that_has_lost_everything_is_a_finding(site, pattern, given):
    for path in site.folder.glob(pattern):
        path.unlink()
    stores = {"folder": site.folder} if given == "folder" else {"app": through_app(site)}
    assert findings(site, **stores) == [("empty-store", "checkpoints")]


def test_an_empty_store_beside_a_full_one_and_a_store_that_was_not_given_get_a_line(site):
    site.set_sessions("chat")
    [note] = maintenance.verify(site.vault, site.folder, key=site.key).notes
    assert ("were not given" in note, "session store" in note) == (True, True)
    (site.sessions / "chat.json").unlink()
    [note] = maintenance.verify(site.vault, [site.folder, site.sessions], key=site.key).notes
    assert ("a key and no document" in note, "session store" in note) == (True, True)


def test_the_wrong_vault_is_a_finding_through_the_app_too(empty):
    empty.save("a1", scope="acme/ann")
    wrong, app = Site(empty.root / "wrong"), through_app(empty)
    assert findings(wrong, app=app) == findings(wrong, app=app, scope="acme/ann") == [("missing-record", "a1.json")]
    assert kinds_of(maintenance.verify(wrong.vault, key=wrong.key, app=app, scope_prefix="acme/")) == ["not-reached"]


def test_what_is_not_encrypted_is_a_finding_if_the_wrapper_would_refuse_it(site):
    site.store(checkpoint("readable"), checkpoint("plain", {"no": "secret"}), encrypt_state=False)
    report = maintenance.verify(site.vault, site.folder, key=site.key)
    assert (report.ok, report.forms) == (True, {"encrypted": 5, "readable": 1, "unprotected": 1})
    assert findings(site, app=through_app(site)) == [("not-encrypted", "checkpoints")]
    assert findings(site, app=through_app(site, encrypt_state=False)) == []


@pytest.mark.parametrize("change", [{"graph_signature_hash": "other"}, {"workflow_name": "other"}])
def test_a_changed_routing_field_is_found(site, change):
    edit(site.file("c0"), lambda document: document.update(change))
    assert findings(site, site.folder) == [("damaged-file", "c0.json")]
