"""The vault is put back to a backup, while the stores stay as they are."""

import pytest

from checkpoint_vault import maintenance
from tests.faults.kinds import ABSENT, kind_of
from tests.faults.ledger import EVERY_MODE, names
from tests.faults.scene import BACK_ENDS, NO_RECORD


@pytest.mark.parametrize("back_end", BACK_ENDS)
def test_every_document_loads_unless_it_needs_a_newer_key_or_secret(scene):
    changing = [mode for mode in EVERY_MODE if kind_of(mode).overwrites]
    untouched, same_secret, new_secret = (
        names(label, kinds=kinds) for label, kinds in (("kept", EVERY_MODE), ("same", changing), ("other", changing))
    )
    new_id, new_scope, after_rotation = (names(label, kinds=EVERY_MODE) for label in ("new", "tenant", "late"))
    maintenance.init(scene.location, key=scene.key)
    scene.save((name, 2) for name in (*untouched, *same_secret, *new_secret))
    files, tables = scene.read()

    scene.save((name, 3) for name in same_secret)
    scene.save((name, 4) for name in (*new_secret, *new_id, *new_scope))
    assert maintenance.rotate(scene.stores.vault).ok
    scene.save((name, 4) for name in after_rotation)
    scene.close()
    stores = {path: entry for path, entry in scene.read()[0].items() if path.startswith(str(scene.data))}
    scene.write((files | stores, tables))

    expected = dict.fromkeys(untouched, 2) | dict.fromkeys(same_secret, 3)
    expected |= {name: NO_RECORD if kind_of(name).wraps_secrets else 4 for name in (*new_secret, *new_id)}
    expected |= dict.fromkeys((*new_scope, *after_rotation), NO_RECORD)
    scene.check({name: {version} for name, version in expected.items()})

    # What is lost can be deleted and saved anew.
    lost = [name for name, version in expected.items() if version == NO_RECORD and kind_of(name).deletes]
    scene.save((name, version) for name in lost for version in (ABSENT, 6))
    scene.check({name: {version} for name, version in (expected | dict.fromkeys(lost, 6)).items()})
