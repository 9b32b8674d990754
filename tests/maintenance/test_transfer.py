import contextlib
import itertools
import os

import pytest

from checkpoint_vault import SetupError, VaultUnavailableError, maintenance
from tests.maintenance.helpers import At, Site, die, exit_codes, fail, forked, hooked, kinds_of, made_key, workers
from tests.support.data import TOKEN, assert_no_cleartext, flipped, mode, records, set_record, sql
from tests.support.platforms import needs_fork

pytestmark = pytest.mark.usefixtures("small_pages")


def test_a_backup_is_one_private_file_that_opens_with_the_key_of_its_day(site):
    path, umask = site.root / "backups" / "one.db", os.umask(0)
    try:
        assert maintenance.backup(site.vault, path).records == 6
    finally:
        os.umask(umask)
    assert (list(path.parent.iterdir()), mode(path), mode(path.parent)) == ([path], 0o600, 0o700)
    assert_no_cleartext(path.parent)
    maintenance.rotate(site.vault, key=site.key, new_key=made_key(site.new_key))
    site.assert_loads(vault=path)


@pytest.mark.parametrize("path", ["vault.db", "checkpoints", "root.key/x", ":memory:", "postgresql://u:hunter2@h/d"])
def test_a_backup_replaces_nothing_and_is_never_a_url(site, monkeypatch, path):
    monkeypatch.chdir(site.root)
    before = site.snapshot()
    with pytest.raises((SetupError, VaultUnavailableError)) as caught:
        maintenance.backup(site.vault, path)
    assert "hunter2" not in str(caught.value)
    assert site.snapshot() == before


@needs_fork
def test_a_backup_that_fails_or_is_killed_leaves_no_half_vault(site):
    path = site.root / "backups" / "one.db"
    with hooked(site.vault, At(fail, 2, ["page"])) as backend, pytest.raises(VaultUnavailableError):
        maintenance.backup(backend, path)
    assert list(path.parent.iterdir()) == []
    with hooked(site.vault, At(die, 2, ["page"])) as backend, forked(lambda: maintenance.backup(backend, path)) as job:
        assert exit_codes(job) == [-9]
    assert not path.exists()
    assert maintenance.backup(site.vault, path).ok


def test_a_rotation_at_each_step_of_a_backup(site):
    for number in itertools.count():
        path = site.root / f"backup-{number}.db"
        hook = At(lambda: maintenance.rotate(site.vault, key=site.key), number, ["read_header", "page"], ["after"])
        with hooked(site.vault, hook) as backend:
            maintenance.backup(backend, path)
        site.assert_loads(vault=path)
        if not hook.fired:
            break
    assert number > 5


def test_a_backup_at_each_write_of_a_rotation(site):
    paths = []

    def back_up(method, phase):
        if method in ("swap_header", "replace"):
            paths.append(maintenance.backup(site.vault, site.root / f"backup-{len(paths)}.db").destination)

    with hooked(site.vault, back_up) as backend:
        maintenance.rotate(backend, key=site.key, new_key=made_key(site.new_key))
    assert len(paths) == 10
    for path in paths:
        site.assert_loads(vault=path, key=[site.key, site.new_key])


def test_backups_beside_workers_and_a_rotation_hold_every_earlier_checkpoint(site, monkeypatch):
    monkeypatch.setattr("checkpoint_vault.vault.checked_backend.PAGE_SIZE", 25)
    earlier = {}
    with (
        workers(site, site.key, count=2) as advance,
        forked(lambda: [maintenance.rotate(site.vault, key=site.key) for _ in range(5)]) as rotation,
    ):
        for number in range(4):
            names = [path.stem for path in site.folder.glob("kept-*.json")]
            earlier[maintenance.backup(site.vault, site.root / f"{number}.db").destination] = names
            advance()
        assert exit_codes(rotation) == [0]
    for path, names in earlier.items():
        site.assert_loads(*site.ids[:5], *names, vault=path)


def test_a_copy_is_finished_by_running_it_again_after_a_fault_at_each_write(site):
    for number in itertools.count():
        path = site.root / f"copy-{number}.db"
        with hooked(path, hook := At(fail, number)) as backend, contextlib.suppress(VaultUnavailableError):
            maintenance.copy(site.vault, backend, key=site.key)
        assert maintenance.copy(site.vault, path, key=site.key).ok
        assert records(path) == records(site.vault)
        if not hook.fired:
            break
    assert number == 8


def test_a_copy_never_overwrites_a_vault(site):
    other = Site(site.root / "other", count=1)
    before = site.snapshot()
    for to, message in ((other.vault, "another vault"), (site.vault, "itself"), (":memory:", "gone at once")):
        with pytest.raises(SetupError, match=message):
            maintenance.copy(site.vault, to, key=site.key)
    assert site.snapshot() == before


def test_a_copy_names_what_is_damaged_or_did_not_arrive(site):
    record_id, record = next(iter(records(site.vault).items()))
    set_record(site.vault, record_id, flipped(record, -1))
    report = maintenance.copy(site.vault, site.root / "copy.db", key=site.key)
    assert [(problem.kind, problem.subject) for problem in report.findings] == [("damaged-record", record_id)]
    with hooked(site.root / "small.db", lambda *_: None) as backend:
        backend.max_record_size = 100
        report = maintenance.copy(site.vault, backend, key=site.key)
    assert [problem.kind for problem in report.findings] == ["missing-record"] * 6


def test_a_copy_that_a_rotation_overtakes_is_an_error(site):
    hook = At(lambda: maintenance.rotate(site.vault, key=site.key), 1, ["put"])
    with hooked(site.root / "copy.db", hook) as backend, pytest.raises(VaultUnavailableError, match="changed"):
        maintenance.copy(site.vault, backend, key=site.key)


def test_a_repair_from_a_backup_writes_over_damage_only(site):
    backup = maintenance.backup(site.vault, site.root / "backup.db").destination
    (first, one), (second, other), *_ = (whole := records(site.vault)).items()
    set_record(site.vault, first, flipped(one, -1))
    set_record(backup, second, flipped(other, -1))
    assert maintenance.copy(backup, site.vault, key=site.key).ok
    assert records(site.vault) == whole


def test_a_repair_that_a_rotation_overtakes_loses_nothing(site):
    backup = maintenance.backup(site.vault, site.root / "backup.db").destination
    sql(site.vault, "DELETE FROM vault_records WHERE id = (SELECT min(id) FROM vault_records)")
    hook = At(lambda: maintenance.rotate(site.vault, key=site.key), 0, ["put"])
    with hooked(site.vault, hook) as backend, pytest.raises(VaultUnavailableError, match="changed"):
        maintenance.copy(backup, backend, key=site.key)
    assert maintenance.status(site.vault).data_keys[0].records == 5


def test_a_second_copy_names_a_secret_that_was_replaced_since_the_first(site):
    assert maintenance.copy(site.vault, site.root / "copy.db", key=site.key).ok
    site.file("c1").unlink()
    assert maintenance.gc(site.vault, site.folder, key=site.key, dry_run=False).marked == 1
    assert maintenance.replace(site.vault, f"{TOKEN}-c0", "another", site.folder, key=site.key, dry_run=False).ok
    assert kinds_of(maintenance.copy(site.vault, site.root / "copy.db", key=site.key)) == ["changed-record"]
