"""Every command, on PostgreSQL and on the Cosmos DB stand-in."""

import contextlib
import itertools
import os

import pytest

from checkpoint_vault import VaultUnavailableError, maintenance
from tests.maintenance.helpers import At, Site, die, exit_codes, fail, forked, hooked, workers
from tests.servers.cosmos import cosmos  # noqa: F401
from tests.servers.postgres import postgres  # noqa: F401
from tests.support.data import TOKEN
from tests.support.platforms import needs_fork


@pytest.fixture(params=["postgres", "cosmos"])
def server(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def shared(server, tmp_path):
    return Site(tmp_path, server.new_url(), count=3)


def test_every_command(cli, server, tmp_path):
    url, password = server.new_url(), getattr(server, "password", None) or server.key

    def run(*arguments, key="file:root.key", code=0):
        result = cli(*arguments, "--vault", url, "--key", key, "--json", code=code)
        assert password not in result.out + result.err
        return result.json

    for command in ("status", "rotate", "verify"):
        assert "no vault" in run(command, code=2)["error"]["message"]
    assert run("init")["created"]
    site = Site(tmp_path, url, count=4)
    assert run("status")["records"] == 5
    run("key", "add", "file:spare.key")
    assert len(run("key", "list")["root_keys"]) == 2
    run("key", "remove", "file:spare.key")
    site.file(site.ids.pop()).unlink()
    assert run("gc", "checkpoints", "--grace", "0", "--yes")["removable"] == 1
    for command in ("verify", "scan", "migrate"):
        run(command, "checkpoints")
    run("backup", "backup.db")
    run("copy", "--to", "copy.db")
    run("key", "add", site.new_key)
    assert run("rotate", "--new-key", site.new_key)["rotated"] == 4
    site.assert_loads(key=site.new_key)
    for path in ("backup.db", "copy.db"):
        site.assert_loads(vault=path)
    assert run("expire", "--older-than", "0", "--yes", key=site.new_key, code=1)["removable"] == 0


def test_the_commands_for_stored_data(cli, shared, monkeypatch):
    def run(*arguments, code=0):
        return cli(*arguments, *shared.options, "--json", code=code).json

    shared.save("old", scope="idle")
    shared.save("theirs", scope="a")
    monkeypatch.setenv("OLD", f"{TOKEN}-theirs")
    monkeypatch.setenv("NEW", f"{TOKEN}-new")
    [copy] = run("backup", "backup.db", "--folder", "checkpoints")["folders"]
    shared.folder.rename("lost")
    os.rename(copy, shared.folder)
    assert run("list", "checkpoints")["count"] == 5
    replaced = run("replace", "checkpoints", "--value", "env:OLD", "--new-value", "env:NEW", "--yes")["replaced"]
    found = run("find", "checkpoints", "--value", "env:NEW", code=1)["records"]
    assert [row["id"] for row in found + replaced] == ["theirs", "theirs"]
    assert run("show", shared.file("old"))["document"]["checkpoint_id"] == "old"
    run("erase", "checkpoints", "--scope", "a", "--yes")
    run("prune", "checkpoints", "--older-than", "0", "--scope", "idle", "--yes")
    assert shared.names() == shared.ids
    shared.assert_loads()


def test_a_vault_moves_through_every_back_end(cli, site, postgres, cosmos):  # noqa: F811
    for source, to in itertools.pairwise([site.vault, postgres.new_url(), cosmos.new_url(), "back.db"]):
        for _ in range(2):
            result = cli("copy", "--vault", source, "--to", to, "--key", site.key)
        assert ("Copied 4 records" in result.out, postgres.password in result.out) == (True, False)
        site.assert_loads(vault=to)


def test_a_wrong_database_password_is_not_shown(cli, postgres):  # noqa: F811
    result = cli("status", "--vault", postgres.new_url().replace(postgres.password, "hunter2"), "--json", code=2)
    assert "hunter2" not in result.out + result.err


@pytest.mark.parametrize("action", [fail, pytest.param(die, marks=needs_fork)])
def test_a_rotation_stopped_at_each_write(shared, action):
    old, new = shared.key, shared.new_key
    (shared.root / "new.key").write_text(maintenance.keygen().key)
    for number in range(6):

        def rotate(number=number, old=old, new=new):
            with hooked(shared.vault, At(action, number)) as backend, contextlib.suppress(VaultUnavailableError):
                maintenance.rotate(backend, key=old, new_key=new)
                pytest.fail("the rotation was not stopped")

        with forked(rotate) as processes:
            assert exit_codes(processes) == [0 if action is fail else -9]
        shared.assert_loads(key=[old, new])
        assert maintenance.rotate(shared.vault, key=old, new_key=new).ok
        assert list(shared.data_keys().values()) == [4]
        old, new = new, old


def test_two_rotations_and_a_backup_beside_workers(cli, shared):
    with (
        workers(shared, shared.key, count=2) as advance,
        forked(lambda: [maintenance.rotate(shared.vault, key=shared.key) for _ in range(2)]) as rival,
    ):
        for _ in range(2):
            cli("rotate", *shared.options)
            advance()
        cli("backup", "backup.db", *shared.options)
        assert exit_codes(rival) == [0]
    shared.assert_loads()
    shared.assert_loads("c0", "kept-0-0", "kept-1-0", vault="backup.db")
    assert list(shared.data_keys()) == [5]
    cli("verify", shared.folder, *shared.options)
