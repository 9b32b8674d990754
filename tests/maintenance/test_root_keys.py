import asyncio
import contextlib

import pytest

from checkpoint_vault import SetupError, Vault, VaultUnavailableError, WrongKeyError, maintenance
from tests.maintenance.helpers import At, check_loads, fail, holding, hooked
from tests.support.data import records


def names(site):
    return [key.name for key in maintenance.list_keys(site.vault).root_keys]


@pytest.mark.parametrize("by", ["id", "name"])
def test_adding_and_removing_rewrite_the_header_only(site, by):
    before, [old] = records(site.vault), maintenance.list_keys(site.vault).root_keys
    added = maintenance.add_key(site.vault, site.new_key, key=site.key)
    assert [key.name for key in added.added] == added.created_keys == [site.new_key]
    assert maintenance.add_key(site.vault, site.new_key, key=site.key).added == []
    site.assert_loads()
    assert maintenance.remove_key(site.vault, getattr(old, by), key=site.new_key).removed == [old]
    site.assert_loads(key=site.new_key)
    assert records(site.vault) == before
    with pytest.raises(WrongKeyError):
        Vault(site.vault, key=site.key)


def test_nobody_can_lock_themselves_out(site):
    with pytest.raises(SetupError, match="last root key"):
        maintenance.remove_key(site.vault, site.key, key=site.key)
    maintenance.add_key(site.vault, site.new_key, key=site.key)
    with pytest.raises(SetupError, match="a key that stays"):
        maintenance.remove_key(site.vault, site.key, key=site.key)
    with pytest.raises(SetupError, match="No root key has"):
        maintenance.remove_key(site.vault, "file:typo", key=site.key)
    assert names(site) == [site.key, site.new_key]


def test_a_name_that_two_keys_share_is_not_enough(site):
    maintenance.add_key(site.vault, site.new_key, key=site.key)
    (site.root / "new.key").unlink()
    maintenance.add_key(site.vault, site.new_key, key=site.key)
    with pytest.raises(SetupError, match="Several root keys"):
        maintenance.remove_key(site.vault, site.new_key, key=site.key)


@pytest.mark.parametrize("number", [0, 1])
def test_a_fault_around_the_write_of_add_is_mended_by_running_it_again(site, number):
    with hooked(site.vault, At(fail, number)) as backend, pytest.raises(VaultUnavailableError):
        maintenance.add_key(backend, site.new_key, key=site.key)
    site.assert_loads()
    maintenance.add_key(site.vault, site.new_key, key=site.key)
    assert names(site) == [site.key, site.new_key]


@pytest.mark.parametrize("number", range(4))
def test_a_key_added_during_a_rotation_is_not_lost(site, number):
    hook = At(lambda: maintenance.add_key(site.vault, site.new_key, key=site.key), number, ["swap_header"])
    with hooked(site.vault, hook) as backend, contextlib.suppress(SetupError):
        maintenance.rotate(backend, key=site.key)
    for key in (site.key, site.new_key):
        site.assert_loads(key=key)


def test_two_removals_at_once_leave_a_key(site):
    maintenance.add_key(site.vault, site.new_key, key=site.key)
    hook = At(lambda: maintenance.remove_key(site.vault, site.new_key, key=site.key))
    with hooked(site.vault, hook) as backend, pytest.raises(SetupError, match="last root key"):
        maintenance.remove_key(backend, site.key, key=[site.key, site.new_key])
    site.assert_loads()


def test_a_fleet_rolls_over_without_a_failed_save(site):
    with site.storage() as old:
        maintenance.add_key(site.vault, site.new_key, key=site.key)
        with site.storage(site.new_key) as new:
            asyncio.run(old.save(holding("from-old")))
            maintenance.remove_key(site.vault, site.key, key=site.new_key)
            maintenance.rotate(site.vault, key=site.new_key)
            asyncio.run(new.save(holding("from-new")))
            asyncio.run(check_loads(new, "from-old"))
    site.assert_loads("from-new", key=site.new_key)
