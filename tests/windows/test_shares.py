"""A share can know this process by another account. It then refuses the local user as a new file's owner."""

import ctypes

import pytest

from checkpoint_vault import Vault, _files
from checkpoint_vault.maintenance import backup
from checkpoint_vault.stores.folder.folder import ID_FILE
from tests.stores.places import Files, github_token
from tests.support.platforms import WINDOWS, is_private, needs_windows

if WINDOWS:
    from checkpoint_vault import _windows

pytestmark = needs_windows


@pytest.fixture
def asked(monkeypatch):
    """Refuse any owner with error 1307, which Wine never does. Gives the access lists that were asked for."""
    lists, real = [], _windows._attributes

    def attributes(sddl):
        lists.append(sddl)
        if sddl.startswith("O:"):
            raise ctypes.WinError(1307)
        return real(sddl)

    monkeypatch.setattr(_windows, "_attributes", attributes)
    return lists


def test_a_vault_its_key_and_its_backup_are_made_on_a_share(asked, tmp_path):
    with Vault(tmp_path / "a" / "vault.db", key=f"file:{tmp_path}/keys/root.key", create=True) as vault:
        backup(vault, tmp_path / "backups" / "vault.db")
    assert asked[1] == "D:P(A;OICI;FA;;;OW)(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)"  # the share does not know the local user
    assert [path for path in tmp_path.rglob("*") if not is_private(path)] == []


@pytest.mark.parametrize("private_files", [True, False])
async def test_a_store_writes_to_a_share(request, vault, asked, private_files):
    async with Files(request).connected() as place:
        store = place.wrap(vault, private_files=private_files)
        for _ in range(2):
            await place.put(store, "one", github_token())
        assert (place.folder / ID_FILE).exists()
    assert any(sddl.startswith("O:") for sddl in asked) == private_files


def test_a_file_that_inherits_asks_for_no_owner_or_list(asked, tmp_path):
    _files.write_new(tmp_path / "file", b"data", inherit=True)
    assert ((tmp_path / "file").read_bytes(), asked) == (b"data", [])


def test_another_refusal_is_not_tried_again(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FileExistsError):
        _windows.create_file(tmp_path / "file")
