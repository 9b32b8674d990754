"""On Windows, what holds keys or stored data is open to its owner, SYSTEM and administrators alone."""

import pytest
from agent_framework import AgentSession, FileCheckpointStorage, FileSessionStore, SecretString

from checkpoint_vault import SetupError, Vault, VaultedCheckpointStorage, VaultedSessionStore
from checkpoint_vault.maintenance import backup, migrate, scan, verify
from tests.stores.places import Files, github_token
from tests.support.data import TOKEN, checkpoint, files_holding
from tests.support.platforms import WINDOWS, access_list, is_private, needs_windows, widen

if WINDOWS:
    from checkpoint_vault import _windows

pytestmark = needs_windows


async def test_everything_is_private_inside_a_wide_folder(tmp_path):
    # The storages are not inside it: when a list is replaced, Wine adds the parent's entries even if told not to.
    (wide := tmp_path / "wide").mkdir()
    widen(wide)
    checkpoints, sessions = FileCheckpointStorage(tmp_path / "checkpoints"), FileSessionStore(tmp_path / "sessions")
    for name in ("checkpoints", "sessions"):
        widen(tmp_path / name)
    session = AgentSession()
    session.state["token"] = SecretString(TOKEN)
    with Vault(wide / "vault.db", key=f"file:{wide}/keys/root.key", create=True) as vault:
        await VaultedCheckpointStorage(checkpoints, vault).save(checkpoint())
        await VaultedSessionStore(sessions, vault).set("s", session)
        backup(vault, wide / "backups" / "vault.db")
        assert verify(vault, tmp_path / "checkpoints").findings == []
    paths = list(tmp_path.rglob("*"))
    assert {"vault.db", "vault.db-journal", "root.key", "c1.json", "s.json"} <= {path.name for path in paths}
    assert [path for path in paths if not is_private(path)] == [wide]


async def test_the_journal_of_a_vault_that_was_shared_on_purpose_is_shared_too(storage, vault_path):
    widen(vault_path)
    await storage.save(checkpoint())
    assert access_list(f"{vault_path}-journal") == access_list(vault_path)


async def test_a_replaced_file_keeps_its_list_where_files_are_not_kept_private(request, vault):
    async with Files(request).connected() as place:
        store = place.wrap(vault, private_files=False)
        await place.put(store, "one", github_token())
        widen(path := place.folder / "notes" / "one.md")
        await place.put(store, "one", github_token())
        assert not is_private(path)


async def test_verify_and_scan_name_wide_lists_and_migrate_mends_them(storage, vault, vault_path, folder):
    await storage.save(checkpoint())
    for path in (wide := [folder, folder / "c1.json", vault_path]):
        widen(path)
    findings = verify(vault, folder).findings
    assert sorted((each.kind, each.subject) for each in findings) == [("wide-mode", str(path)) for path in wide]
    assert all("lets in Everyone." in each.detail for each in findings)
    assert [each.kind for each in scan(folder).findings] == ["wide-mode"] * 2
    assert migrate(vault, folder, dry_run=False).ok
    assert (is_private(folder), is_private(folder / "c1.json")) == (True, True)


async def test_another_accounts_files_are_left_to_it(bare, vault, folder, monkeypatch):
    await bare.save(checkpoint(state={"password": TOKEN}))
    widen(folder)
    monkeypatch.setattr(_windows, "is_own", lambda path: False)  # Wine has one account
    with pytest.raises(SetupError, match=r"another user.*private_files=False"):
        VaultedCheckpointStorage(bare, vault)
    failed = {each.subject: each.detail for each in migrate(vault, folder, dry_run=False).failed}
    assert "belongs to another user" in failed[str(folder / "c1.json")]
    assert files_holding(folder, TOKEN) == [folder / "c1.json"]
    assert not is_private(folder)


def test_a_working_directory_that_is_private_already_is_accepted(storage, bare, vault, folder, monkeypatch):
    before = access_list(folder)
    monkeypatch.chdir(folder)
    VaultedCheckpointStorage(bare, vault)
    assert access_list(folder) == before


OWNER, OTHER = "S-1-5-21-1-2-3-1001", "S-1-5-21-1-2-3-1002"


@pytest.mark.parametrize(
    ("entries", "others"),
    [
        (f"D:AI(A;OICIID;FA;;;SY)(A;OICIID;FA;;;BA)(A;OICIID;FA;;;{OWNER})", []),
        ("D:P(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)(A;OICI;FA;;;OW)(A;OICIIO;GA;;;CO)", []),
        ("D:AI(A;ID;FA;;;BA)(A;ID;0x1200a9;;;BU)(A;ID;0x1301bf;;;AU)", ["AU", "BU"]),
        (f"D:(D;;FA;;;WD)(A;;FR;;;{OTHER})", [OTHER]),
        ("D:(A;OICIIO;GR;;;BU)", ["BU"]),
        ('D:(XA;;FR;;;WD;(@User.Title == "x"))', ["WD"]),
        ("D:P", []),
        ("D:NO_ACCESS_CONTROL", ["WD"]),
        ("", ["WD"]),
    ],
)
def test_lists_that_ntfs_has_and_wine_cannot_keep(entries, others):
    assert _windows.others_in(f"O:{OWNER}{entries}") == others


def test_the_list_that_is_asked_for_is_not_inherited_and_is_passed_on():
    """Wine keeps only what fits in a POSIX mode, so the request itself is checked."""
    asked = _windows._sddl(_windows._descriptor(_windows._private_list(folder=True)), 4)
    assert asked == f"D:P(A;OICI;FA;;;{_windows._user()})(A;OICI;FA;;;SY)(A;OICI;FA;;;BA)"
