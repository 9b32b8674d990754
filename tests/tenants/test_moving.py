"""`copy --scope` gives a tenant a vault and a root key of its own."""

import asyncio
import shlex
import shutil
from contextvars import ContextVar
from datetime import timedelta

import pytest
from agent_framework import FileCheckpointStorage

from checkpoint_vault import (
    Protection,
    RecordMissingError,
    RootKeyError,
    ScopedVaults,
    SetupError,
    Vault,
    VaultedCheckpointStorage,
    WrongKeyError,
    maintenance,
)
from checkpoint_vault.cli.main import main
from tests.maintenance.conftest import wait_for_workers  # noqa: F401
from tests.maintenance.helpers import NOW, Site, check_loads, holding, kinds_of
from tests.servers.hashicorp import HashiCorpServer
from tests.stores.places import PLACES, github_token, labels
from tests.stores.test_upkeep import CANNOT_LIST
from tests.support.data import TOKEN, assert_no_cleartext, flipped, records, set_record, sql


@pytest.fixture
def site(tmp_path):
    made = Site(tmp_path)
    made.own = tmp_path / "acme.db"
    for name, scope in {"a": "acme", "user": "acme/ann", "near": "acme2", "g": "globex"}.items():
        made.save(name, scope=scope)
    return made


def move(site, **options):
    options = {"to": site.own, "key": site.key, "scope": "acme", "new_key": site.new_key} | options
    return maintenance.copy(site.vault, **options)


@pytest.mark.parametrize("place_type", PLACES)
async def test_a_store_needs_no_change(place_type, encrypt_state, vault, tmp_path, request):
    own, own_key, text = tmp_path / "own.db", f"file:{tmp_path / 'own.key'}", f"use {github_token()}"
    async with place_type(request).connected() as place:
        for scope in ("acme", "globex"):
            await place.put(place.wrap(vault, scope=scope, encrypt_state=encrypt_state), scope, text)
        assert maintenance.copy(vault, own, scope="acme", new_key=own_key).records == 1
        assert maintenance.erase(vault, "acme", vault_only=True, dry_run=False).ok
        with Vault(own, key=own_key) as moved:
            assert await place.get(place.wrap(moved, scope="acme", encrypt_state=encrypt_state), "acme") == text
        assert await place.get(place.wrap(vault, scope="globex", encrypt_state=encrypt_state), "globex") == text


@pytest.mark.parametrize("place_type", PLACES)
async def test_upkeep_of_a_shared_store_leaves_out_tenants_of_other_vaults(place_type, vaults, request):
    text = f"use {github_token()}"
    async with place_type(request).connected() as place:
        ids = [("user", id_) if place.kind == "snapshot" else id_ for id_ in "ag"]
        options = {"ids": lambda _: ids} if place_type in CANNOT_LIST else {}
        acme, globex = (place.wrap(vaults, scope=lambda its=its: its, **options) for its in ("acme", "globex"))
        await place.put(acme, "a", text)
        await place.put(globex, "g", text)
        assert (await maintenance.verify_storage(acme)).findings == []
        erased = await maintenance.erase_storage(acme, dry_run=False)
        assert {problem.kind for problem in erased.findings} <= {"not-removed"}
        assert await place.get(globex, "g") == text


async def test_a_tenants_own_missing_record_is_still_reported(vaults, tmp_path):
    bare = FileCheckpointStorage(tmp_path / "shared")
    acme, globex = (
        VaultedCheckpointStorage(bare, vaults, scope=s.lower, encrypt_state=True) for s in ("acme", "globex")
    )
    await acme.save(holding("a"))
    await globex.save(holding("g"))
    sql(tmp_path / "acme.db", "DELETE FROM vault_records")
    report = await maintenance.verify_storage(acme)
    assert [(problem.kind, problem.subject) for problem in report.findings] == [
        ("missing-record", str(tmp_path / "shared" / "a.json"))
    ]


def test_only_the_scope_moves_and_the_old_key_does_not_open_it(site):
    before = records(site.vault)
    assert move(site).ok
    assert records(site.vault) == before
    old, new = maintenance.list_records(site.vault, key=site.key), maintenance.list_records(site.own, key=site.new_key)
    assert [(row.record, row.saved) for row in new.records] == [
        (row.record, row.saved) for row in old.records if row.scope == "acme"
    ]
    assert maintenance.status(site.own).vault_id != maintenance.status(site.vault).vault_id
    with pytest.raises(WrongKeyError):
        Vault(site.own, key=site.key)
    site.save("new", vault=site.own, key=site.new_key, scope="acme")
    assert site.key_of("new") not in before  # whoever has the old vault cannot read new saves
    site.file("a").unlink()
    options = {"key": site.new_key, "grace": NOW, "old_keys": True, "dry_run": False}
    assert maintenance.gc(site.own, site.folder, **options).removable == 2


def test_a_tenant_moves_with_its_users(site):
    report = move(site, scope_prefix="acme/")
    assert (report.ok, {label.place.scope for label in labels(site.own)}) == (True, {"acme", "acme/ann"})
    assert "erase --scope=acme --scope-prefix=acme/ " in report.notes[1]


def test_a_second_run_adds_what_is_new_and_keeps_what_the_tenant_has_saved(site):
    move(site)
    site.save("late", scope="acme")
    site.save("moved", vault=site.own, key=site.new_key, scope="acme")
    assert move(site).records == 3
    site.assert_loads("a", "late", "moved", vault=site.own, key=site.new_key, scope="acme")


def test_a_second_run_reports_a_secret_that_was_replaced_in_between(site):
    move(site)
    assert maintenance.replace(site.vault, f"{TOKEN}-a", "a-fresh-value", site.folder, key=site.key, dry_run=False).ok
    report = move(site)
    assert ([problem.kind for problem in report.findings], report.notes) == (["changed-record"], [])


def test_a_destination_must_have_exactly_the_given_root_keys(site):
    Vault(site.own, key=[site.key, site.new_key], create=True).close()
    with pytest.raises(SetupError, match="Give exactly those"):
        move(site)
    assert records(site.own) == {}
    assert move(site, to=site.root / "other.db").ok
    with pytest.raises(SetupError, match="Give exactly those"):
        move(site, to=site.root / "other.db", new_key=[site.new_key, f"file:{site.root}/recovery.key"])


def test_prune_calls_a_moved_tenants_file_a_missing_record(site):
    with site.storage(scope="acme", encrypt_state=True) as storage:
        asyncio.run(storage.save(holding("sealed")))
    move(site)
    maintenance.erase(site.vault, "acme", key=site.key, vault_only=True, dry_run=False)
    report = maintenance.prune(site.vault, site.folder, key=site.key, older_than=timedelta(0))
    assert kinds_of(report) == ["missing-record"] * 2


def test_a_damaged_record_is_named_and_the_last_step_is_not_offered(site):
    set_record(site.vault, site.secrets_of("a"), flipped(records(site.vault)[site.secrets_of("a")], -1))
    report = move(site)
    assert (report.ok, len(report.findings), report.notes) == (False, 1, [])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"new_key": None}, "needs both"),
        ({"scope": None}, "needs both"),
        ({"scope": " "}, "needs both"),
        ({"scope": "acme/foundry/local"}, "Copy the whole tenant, 'acme'"),
        ({"scope": "amce"}, "No record has the scope 'amce'"),
        ({"scope": ["acme", "globx"]}, "No record has the scope 'globx'"),
        ({"scope_prefix": "amce/"}, "No record has the scope 'amce/'"),
    ],
)
def test_bad_options_make_nothing(site, options, message):
    before = site.snapshot()
    with pytest.raises(SetupError, match=message):
        move(site, **options)
    assert site.snapshot() == before


def test_the_old_key_and_other_vaults_are_refused(site):
    for spelling in (site.key, f"file:{site.root}/checkpoints/../root.key"):
        with pytest.raises(SetupError, match="a key of its own"):
            move(site, new_key=spelling)
    assert not site.own.exists()
    maintenance.copy(site.vault, site.root / "copy.db", key=site.key)
    move(site, to=site.root / "globex.db", scope="globex")
    for other in ("copy.db", "globex.db"):
        with pytest.raises(SetupError, match="holds other scopes, or a copy"):
            move(site, to=site.root / other)


def test_the_command_prints_a_last_step_that_keeps_the_files(site, capsys):
    assert main(["copy", "--scope", "acme", "--to", str(site.own), "--new-key", site.new_key, *site.options]) == 0
    printed = capsys.readouterr().out
    assert "Older backups of the old vault still hold this tenant" in printed
    [last] = (shlex.split(line)[1:] for line in printed.splitlines() if "checkpoint-vault erase" in line)
    assert main([*(str(site.vault) if word == "OLD_VAULT" else word for word in last), "--key", site.key]) == 0
    assert {label.place.scope for label in labels(site.vault)} == {"acme/ann", "acme2", "globex"}
    site.assert_loads("a", vault=site.own, key=site.new_key, scope="acme")


async def test_a_tenant_brings_its_key_revokes_it_and_its_backup_dies(postgres, tmp_path):
    shared, own, tenant = postgres.new_url(), postgres.new_url(), ContextVar("tenant")
    files, recheck, saved = tmp_path / "checkpoints", 0.5, []

    def start_worker(moved):
        vault = Vault(shared, key=our_key, recheck=recheck)
        vaults = ScopedVaults(lambda scope: Vault(own, key=its_key, recheck=recheck) if scope in moved else vault)
        return vaults, Protection(vaults, encrypt_state=True, scope=tenant.get).wrap(FileCheckpointStorage(files))

    async def serve_globex():
        tenant.set("globex")
        while not done.is_set():
            saved.append(await worker.save(holding(f"globex-{len(saved)}")))
            await check_loads(worker, saved[-1])
            await asyncio.sleep(0.02)

    async def globex_is_served():
        count = len(saved)
        while len(saved) <= count + 1:
            assert not others.done(), others.exception()
            await asyncio.sleep(0.01)

    with HashiCorpServer(tmp_path) as server:
        admin, name = server.client(), server.create_key()
        grant = f'path "transit/+/{name}" {{ capabilities = ["update"] }}'
        admin.sys.create_or_update_policy("acme", grant)
        token = admin.auth.token.create(policies=["acme"])["auth"]["client_token"]
        our_key, its_key, done = server.provider(), server.provider(name, token=token), asyncio.Event()
        maintenance.init(shared, key=our_key)
        before, worker = start_worker(moved=())
        others = asyncio.create_task(serve_globex())
        tenant.set("acme")
        await worker.save(holding("acme-paused"))

        report = await asyncio.to_thread(maintenance.copy, shared, own, key=our_key, scope="acme", new_key=its_key)
        assert (report.ok, report.records) == (True, 2)
        old_worker, (after, worker) = worker, start_worker(moved={"acme"})
        assert (await maintenance.verify_storage(worker, "flow")).ok
        options = {"key": our_key, "vault_only": True, "dry_run": False}
        assert (await asyncio.to_thread(maintenance.erase, shared, "acme", **options)).ok
        await check_loads(worker, "acme-paused")
        with pytest.raises(RecordMissingError):
            await old_worker.load("acme-paused")
        await globex_is_served()
        backup = tmp_path / "backup.db"
        kept_files = shutil.copytree(files, tmp_path / "kept", ignore=shutil.ignore_patterns("*globex*", "*tmp*"))
        assert maintenance.backup(own, backup).ok

        admin.sys.delete_policy("acme")  # a transit key has no switch; its owner withdraws the permission
        await asyncio.sleep(recheck)
        for call in (worker.load("acme-paused"), worker.save(holding("acme-new"))):
            with pytest.raises(RootKeyError, match="denied"):
                await call
        await globex_is_served()
        admin.sys.create_or_update_policy("acme", grant)
        await check_loads(worker, "acme-paused")
        with Vault(backup, key=its_key) as restored:
            storage = VaultedCheckpointStorage(FileCheckpointStorage(kept_files), restored, scope="acme")
            await check_loads(storage, "acme-paused")

        admin.secrets.transit.update_key_configuration(name, deletion_allowed=True)
        admin.secrets.transit.delete_key(name)
        for key in (its_key, server.provider(name), our_key):
            with pytest.raises(RootKeyError):
                Vault(backup, key=key)
        assert_no_cleartext(tmp_path)
        await globex_is_served()
        done.set()
        await others
        before.close()
        after.close()
