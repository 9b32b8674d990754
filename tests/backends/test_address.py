import subprocess
import sys
from pathlib import Path

import pytest

from checkpoint_vault.backends import SQLiteBackend
from checkpoint_vault.backends.address import resolve_backend
from checkpoint_vault.errors import SetupError
from tests.backends.checks import everything_in
from tests.servers.common import need_module


@pytest.mark.parametrize("name", ["vault.db", "a b/vault.db", "data/user=1/vault.db", "./user=1", "me@home.db"])
@pytest.mark.parametrize("spell", [str, Path, ' "{}"\r\n'.format, "\ufeff'{}'".format])
def test_a_path_is_a_sqlite_file(tmp_path, monkeypatch, name, spell):
    monkeypatch.chdir(tmp_path)
    backend = resolve_backend(tmp_path / name if spell is Path else spell(name))
    assert isinstance(backend, SQLiteBackend)
    assert str(backend) == str((tmp_path / name).resolve())
    assert list(tmp_path.iterdir()) == []


def test_memory_and_back_ends():
    backend = resolve_backend(":memory:")
    assert str(backend) == ":memory:"
    assert resolve_backend(backend) is backend


@pytest.mark.parametrize(
    "location",
    [
        "",
        " \r\n",
        '""',
        "vault\0.db",
        "mysql://me:hunter2@127.0.0.1/db",
        "jdbc:postgresql://127.0.0.1/db?password=hunter2",
        "DATABASE_URL=postgresql://me:hunter2@127.0.0.1/db",
        '"postgresql://me:hunter2@127.0.0.1/db',
        "postgresql:/me:hunter2@127.0.0.1/db",
        Path("postgresql://me:hunter2@127.0.0.1/db"),
        Path("mysql://me:hunter2@127.0.0.1/db"),
        "me:hunter2@127.0.0.1/db",
        "host=127.0.0.1 password=hunter2",
        "sslmode=require password = hunter2",
        "AccountEndpoint=https://127.0.0.1/;AccountKey=hunter2",
        "Server=127.0.0.1;User Id=me;Password=hunter2",
        "sqlite:///vault.db",
        "keyring:my-app",
        b"postgresql://me:hunter2@127.0.0.1/db",
        None,
        SQLiteBackend,
    ],
    ids=repr,
)
def test_anything_else_is_refused_unquoted(location):
    with pytest.raises(SetupError, match="Give a file path") as caught:
        resolve_backend(location)
    assert "hunter2" not in everything_in(caught.value)


@pytest.mark.parametrize(
    ("module", "url", "extra"),
    [("psycopg", "postgresql://127.0.0.1/db", "postgres"), ("azure.cosmos", "cosmos://127.0.0.1/db/c", "azure")],
)
def test_a_missing_extra_is_named(monkeypatch, module, url, extra):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(SetupError, match=rf"checkpoint-vault\[{extra}\]"):
        resolve_backend(url)


def test_no_client_is_imported_before_it_is_used():
    clients = "{'psycopg', 'azure.cosmos', 'azure.identity'}"
    code = f"import sys, checkpoint_vault.backends.address; print({clients} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("driver", ["psycopg", "asyncpg"])
def test_a_url_may_name_sqlalchemys_driver(driver):
    need_module("psycopg")
    assert str(resolve_backend(f"postgresql+{driver}://me:hunter2@127.0.0.1/db")) == "postgresql://me@127.0.0.1/db"
