"""Records that a save must pass over: one that is damaged, and a key that the holder of an old data key has chosen."""

import asyncio
import dataclasses
import json

from checkpoint_vault.maintenance import rotate
from checkpoint_vault.vault import Role, is_current, read_label, records_of, shared_records_of
from checkpoint_vault.vault.key_records import is_still_current
from tests.support.data import MARKER, flipped, records, set_record


def named_by(site, name):
    return json.loads((site.folders[1] / f"{name}.json").read_text())["state"][MARKER]["records"]


def test_a_save_makes_new_records_in_place_of_damaged_ones(site, ledger):
    with site.open() as stores:
        asyncio.run(stores.write("session-one", 2))
        damaged = named_by(site, "session-one")
        for record_id in damaged:
            set_record(site.vault_path, record_id, flipped(records(site.vault_path)[record_id], -1))
        shared = shared_records_of(stores.vault)
        shared._kept.update({name: kept._replace(read_at=float("-inf")) for name, kept in shared._kept.items()})
        asyncio.run(stores.write("session-one", 3))
    assert len(set(named_by(site, "session-one")) - set(damaged)) == 2
    with site.open() as stores:
        assert asyncio.run(stores.read("session-one")) == 3


def test_a_key_that_claims_the_next_data_key_is_not_used_after_the_rotation(site, ledger):
    with site.open() as stores:
        vault, [key_id, _] = records_of(stores.vault), named_by(site, "session-kept0")
        key = vault.read([key_id])[key_id]
        claim = key.plaintext[:48] + (2).to_bytes(4) + key.plaintext[52:]
        vault.write(lambda keys: [dataclasses.replace(key, plaintext=claim)])
        assert rotate(stores.vault).data_key == 2
    with site.open() as stores:
        vault = records_of(stores.vault)
        planted = vault.read([key_id])[key_id]
        assert (is_still_current(planted, vault.header), is_current(planted, vault.keys)) == (True, False)
        asyncio.run(stores.write("session-new", 1))
    [used, _] = named_by(site, "session-new")
    assert (used != key_id, read_label(used, records(site.vault_path)[used]).role) == (True, Role.KEY)
