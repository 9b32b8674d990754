import json
import os
import shutil

import pytest

from checkpoint_vault import SetupError, maintenance
from tests.support.data import checkpoint, flipped, marker_of, records, set_record
from tests.support.platforms import needs_symlinks


def erase(site, scope="a", dry_run=False):
    return maintenance.erase(site.vault, scope, [site.folder], key=site.key, dry_run=dry_run)


def test_one_scope_goes_with_its_foundry_scopes_and_its_files(site, encrypt_state):
    scopes = {"a1": "a", "a2": "a/foundry/local", "ab": "ab", "below": "a/b", "other": "b/foundry/a"}
    for name, scope in scopes.items():
        site.save(name, scope=scope, encrypt_state=encrypt_state)
    site.save("far", scope="a", folder=site.root / "not given")
    site.store(checkpoint("plain", {"no": "secret"}), scope="a")
    (site.folder / "archive").mkdir()
    shutil.copy(site.file("a1"), site.folder / "archive" / "a1.bak")
    os.truncate(site.file("a2"), site.file("a2").read_bytes().index(b'"record"') + 50)
    ciphertexts = [record[-32:] for record in records(site.vault).values() if b"a1.json" in record]
    before = site.snapshot()
    planned = erase(site, dry_run=True)
    assert (planned.ok, planned.removable, len(planned.documents), site.snapshot()) == (False, 3, 3, before)
    done = erase(site)
    assert (done.ok, done.listed, done.documents) == (True, planned.listed, planned.documents)
    assert site.owners() == sorted(["ab", "below", "other", *site.ids])
    assert site.names() == sorted(["archive", "plain", *site.owners()])
    assert not list((site.folder / "archive").iterdir())
    assert [text in (site.root / "vault.db").read_bytes() for text in ciphertexts] == [False]
    assert ("never had a record" in done.notes[0], "root key is destroyed" in done.notes[1]) == (True, True)


def test_a_file_that_only_mentions_a_record_or_is_shared_stays(site):
    site.save("a1", scope="a")
    marker = marker_of(site.file("a1"))
    site.store(checkpoint("quoting", {"pasted": {"__checkpoint_vault__": marker}}), scope="b")
    (site.folder / "audit.log").write_text(f"load {marker['record']}")
    (site.folder / "export.json").write_text(json.dumps([json.loads(site.file(n).read_text()) for n in ("a1", "c0")]))
    report = erase(site)
    assert site.names() == ["audit", *site.ids, "export", "quoting"]
    assert (report.ok, [problem.kind for problem in report.findings]) == (False, ["shared-file"])


def test_a_log_that_quotes_a_marker_stays_and_half_a_save_goes(empty):
    empty.save("a1", scope="a")
    text = empty.file("a1").read_text()
    (empty.folder / "app.log").write_text(f"the lines of all tenants\nsaved {text}")
    (empty.folder / "events.jsonl").write_text(f'{{"other": 1}}\n{json.dumps({"saved": json.loads(text)})}\n')
    (empty.folder / "killed.tmp").write_text(text[:-3])
    assert ([problem.kind for problem in erase(empty).findings], empty.names()) == (
        ["shared-file"] * 2,
        ["app", "events"],
    )


def test_files_that_outlived_their_records_are_named(site):
    site.save("a1", scope="a")
    maintenance.erase(site.vault, "a", key=site.key, dry_run=False)
    assert [(problem.kind, problem.subject) for problem in erase(site).findings] == [
        ("missing-record", str(site.file("a1")))
    ]


@needs_symlinks
def test_what_cannot_be_told_is_kept_and_named(site):
    site.save("a1", scope="a")
    site.save("linked", scope="a", folder=site.root / "outside")
    (site.folder / "link").symlink_to(site.root / "outside")
    record_id = marker_of(site.file("a1"))["record"]
    set_record(site.vault, record_id, flipped(records(site.vault)[record_id], -1))
    site.file("c0").write_text("{")
    report = erase(site)
    assert [problem.kind for problem in report.findings] == ["damaged-record", "damaged-file", "linked-file"]
    assert (report.documents, report.removable, [info.record for info in report.damaged]) == ([], 1, [record_id])


@pytest.mark.parametrize("scope", ["", " ", None])
def test_an_empty_scope_is_refused(site, scope):
    with pytest.raises(SetupError, match="scope is empty"):
        erase(site, scope)
    site.assert_loads()
