import asyncio
import contextlib
import shutil
import sqlite3
import tracemalloc

import pytest

from checkpoint_vault import (
    IntegrityError,
    KeyMissingError,
    SetupError,
    Vault,
    WrongKeyError,
    maintenance,
)
from checkpoint_vault.keys import FileKey
from checkpoint_vault.keys.text import generate_key_text
from checkpoint_vault.vault import Label, Place, Record, Role, parse_header, records_of
from checkpoint_vault.vault.record import new_record_id
from tests.maintenance.helpers import At, Site, check_loads, holding, hooked, made_key
from tests.support.data import assert_no_cleartext, flipped, records, set_record, sql


def header_of(site):
    return sql(site.vault, "SELECT data FROM vault_header")[0][0]


def test_fifty_old_checkpoints_load_after_the_old_key_is_destroyed(tmp_path):
    site = Site(tmp_path, count=50)
    files = {path: path.read_bytes() for path in site.folder.iterdir()}
    report = maintenance.rotate(site.vault, key=site.key, new_key=made_key(site.new_key))
    assert (report.ok, report.rotated, report.destroyed_data_keys) == (True, 51, [1])
    assert report.root_keys == [site.new_key]
    assert [key.name for key in report.removed_root_keys] == [site.key]
    with pytest.raises(WrongKeyError):
        Vault(site.vault, key=site.key)
    (tmp_path / "root.key").unlink()
    site.assert_loads(key=site.new_key)
    assert site.data_keys() == {2: 51}
    assert files == {path: path.read_bytes() for path in site.folder.iterdir()}
    assert_no_cleartext(tmp_path)


def test_the_same_command_succeeds_again_even_when_the_old_key_is_gone(site):
    for number in (2, 3):
        assert maintenance.rotate(site.vault, key=site.key, new_key=made_key(site.new_key)).data_key == number
        (site.root / "root.key").unlink(missing_ok=True)
    site.assert_loads(key=site.new_key)


def test_no_old_key_and_no_old_ciphertext_stays_in_the_file_or_its_journal(tmp_path):
    site = Site(tmp_path, count=120)
    old_records, headers = records(site.vault), [header_of(site)]
    with Vault(site.vault, key=site.key) as vault:
        records_of(vault).backend.delete(list(old_records)[::3])
        # SQLite now and then leaves old values in free space. Here it certainly has.
        with contextlib.closing(sqlite3.connect(site.vault)) as db:
            db.execute("PRAGMA journal_mode = TRUNCATE")  # Windows cannot delete the journal of an open vault
            db.executescript("PRAGMA secure_delete = OFF; CREATE TABLE t AS SELECT * FROM vault_records; DROP TABLE t")
        with hooked(site.vault, At(lambda: headers.append(header_of(site)), methods=["replace"])) as backend:
            maintenance.rotate(backend, key=site.key, new_key=made_key(site.new_key))
        left = b"".join(path.read_bytes() for path in tmp_path.glob("vault.db*"))
    # The first header holds the old data key wrapped; the one in between holds it in its encrypted tail.
    assert headers[0][headers[0].index(b'"wrapped"') :][11:60] not in left
    assert headers[1][-52:-20] not in left
    assert not [record for record in old_records.values() if record[-32:] in left or record[-250:-218] in left]
    assert all(record[-16:] in left for record in records(site.vault).values())


def test_the_old_root_key_never_wraps(site):
    class OldKey(FileKey):
        def wrap(self, data_key, context):
            pytest.fail("the old root key was asked to wrap")

    maintenance.rotate(site.vault, key=OldKey(site.root / "root.key"), new_key=made_key(site.new_key))
    assert [key.name for key in parse_header(header_of(site)).root_keys] == [site.new_key]


def test_a_new_key_that_does_not_exist_retires_nothing(site):
    before = site.snapshot()
    with pytest.raises(KeyMissingError, match="key add"):
        maintenance.rotate(site.vault, key=site.key, new_key=site.new_key)
    assert site.snapshot() == before


@pytest.mark.parametrize("at", [0, 5, 13, 40, -100, -1])
def test_one_damaged_record_in_a_hundred_is_named_and_its_data_key_kept(tmp_path, at):
    site = Site(tmp_path, count=100 if at == -1 else 4)
    record_id, good = next(iter(records(site.vault).items()))
    set_record(site.vault, record_id, flipped(good, at))
    report = maintenance.rotate(site.vault, key=site.key, new_key=made_key(site.new_key))
    assert (report.ok, report.rotated) == (False, len(site.ids))
    assert ([info.record for info in report.damaged], report.kept_data_keys) == ([record_id], [1])
    set_record(site.vault, record_id, good)
    site.assert_loads(key=site.new_key)
    assert maintenance.rotate(site.vault, key=site.new_key).destroyed_data_keys == [1, 2]


@pytest.mark.parametrize("damage", [b"", b"plain text", "text, not a blob"])
def test_drop_damaged_gives_up_that_record_only(site, damage):
    record_id = next(iter(records(site.vault)))
    set_record(site.vault, record_id, damage)
    report = maintenance.rotate(site.vault, key=site.key, drop_damaged=True)
    assert (report.ok, [info.record for info in report.dropped]) == (True, [record_id])
    assert site.data_keys() == {2: 5}


def test_a_record_put_back_from_a_backup_is_named_as_stranded(site):
    record_id, old = next(iter(records(site.vault).items()))
    maintenance.rotate(site.vault, key=site.key)
    set_record(site.vault, record_id, old)
    assert [info.record for info in maintenance.rotate(site.vault, key=site.key).stranded] == [record_id]
    assert maintenance.status(site.vault).other_records == 1
    assert not maintenance.verify(site.vault, site.folder, key=site.key).ok


def test_a_dry_run_writes_nothing_and_says_what_the_real_one_does(site):
    set_record(site.vault, next(iter(records(site.vault))), b"damaged")
    arguments = {"key": site.key, "new_key": made_key(site.new_key), "drop_damaged": True}
    before = site.snapshot()
    planned = maintenance.rotate(site.vault, dry_run=True, **arguments)
    with pytest.raises(KeyMissingError):
        maintenance.rotate(site.vault, key=site.key, new_key="env:NOT_SET_ANYWHERE", dry_run=True)
    assert site.snapshot() == before
    assert vars(planned) == vars(maintenance.rotate(site.vault, **arguments)) | {"dry_run": True}


def test_a_new_key_that_is_the_old_one_under_another_name_is_refused(site):
    shutil.copy(site.root / "root.key", site.root / "new.key")
    before = site.snapshot()
    with pytest.raises(SetupError, match="same key"):
        maintenance.rotate(site.vault, key=site.key, new_key=made_key(site.new_key))
    assert site.snapshot() == before


@pytest.mark.parametrize("now", ["key", "address"])
def test_a_variable_whose_key_has_changed_is_not_said_to_be_left_out(tmp_path, monkeypatch, now):
    path, old, new = tmp_path / "vault.db", generate_key_text(), generate_key_text()
    monkeypatch.setenv("CHECKPOINT_VAULT_KEY", old)
    monkeypatch.setenv("NEW_KEY", new)
    maintenance.init(path)
    first, _ = maintenance.add_key(path, "env:NEW_KEY").root_keys
    monkeypatch.setenv("CHECKPOINT_VAULT_KEY", new if now == "key" else "env:NEW_KEY")
    with pytest.raises(SetupError, match=f"CHECKPOINT_VAULT_KEY no longer holds.*key remove {first.id}") as caught:
        maintenance.rotate(path)
    assert not any(text in str(caught.value) for text in ("not given", old, new))
    maintenance.remove_key(path, first.id)
    assert maintenance.rotate(path).ok


def test_a_root_key_that_was_not_given_is_never_dropped(site):
    recovery = f"file:{site.root / 'recovery.key'}"
    maintenance.add_key(site.vault, recovery, key=site.key)
    made_key(site.new_key)
    before = site.snapshot()
    for new_key in (None, site.new_key):
        with pytest.raises(SetupError, match=r"recovery\.key.*was not given"):
            maintenance.rotate(site.vault, key=site.key, new_key=new_key)
    assert site.snapshot() == before
    listed = maintenance.list_keys(site.vault).root_keys
    maintenance.rotate(site.vault, key=[site.key, recovery])
    assert maintenance.list_keys(site.vault).root_keys == listed
    maintenance.rotate(site.vault, key=site.key, new_key=[site.new_key, recovery])
    for key in (site.new_key, recovery):
        site.assert_loads(key=key)


async def test_a_worker_from_before_reads_new_records_and_writes_readable_ones(tmp_path):
    site = await asyncio.to_thread(Site, tmp_path, count=1)
    with site.storage() as early:
        maintenance.rotate(site.vault, key=site.key)
        with site.storage() as late:
            await late.save(holding("late"))
            await check_loads(early, "late")
            await early.save(holding("early"))
            maintenance.rotate(site.vault, key=site.key)
            for name in ("c0", "early", "late"):
                await check_loads(late, name)
    assert site.data_keys() == {3: 5}


def test_a_worker_with_only_the_replaced_root_key_fails_loudly(site):
    with site.storage() as stale:
        maintenance.rotate(site.vault, key=site.key, new_key=made_key(site.new_key))
        for call in (stale.save(holding("late")), stale.load("c0")):
            with pytest.raises(WrongKeyError, match=r"new\.key"):
                asyncio.run(call)
    assert not site.file("late").exists()
    assert site.data_keys() == {2: 6}


def test_an_open_vault_can_be_rotated_and_used_on(site):
    with Vault(site.vault, key=site.key) as vault:
        assert maintenance.rotate(vault).rotated == maintenance.verify(vault).records == 6


def test_a_vault_restored_under_a_running_worker_is_an_error(site):
    old = header_of(site)
    maintenance.rotate(site.vault, key=site.key)
    with site.storage() as worker:
        sql(site.vault, "UPDATE vault_header SET data = ?", old)
        with pytest.raises(IntegrityError, match="restart"):
            asyncio.run(worker.save(holding("late")))


def test_memory_does_not_grow_with_the_records(tmp_path, monkeypatch):
    monkeypatch.setattr("checkpoint_vault.vault.checked_backend.PAGE_SIZE", 100)
    site, peaks, shares = Site(tmp_path), [], []
    for count in (500, 4500):
        with Vault(site.vault, key=site.key) as vault:
            label = Label(Role.SECRETS, Place("checkpoint", "", ""), 0)
            made = [Record(new_record_id(), label, bytes(2000)) for _ in range(count)]
            records_of(vault).write(lambda _, made=made: made)
        with contextlib.ExitStack() as stack:
            tracemalloc.start()
            stack.callback(tracemalloc.stop)
            shares.clear()
            maintenance.rotate(site.vault, key=site.key, progress=shares.append)
            peaks.append(tracemalloc.get_traced_memory()[1])
    assert site.data_keys() == {3: 5000}
    assert peaks[1] < 2 * peaks[0]
    assert shares == sorted(shares)
    assert (len(shares), shares[-1]) == (51, 1.0)
