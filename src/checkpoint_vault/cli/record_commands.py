"""The commands that check, remove, copy and protect stored data."""

import contextlib
from datetime import timedelta

import click

from .. import maintenance
from ..errors import SetupError
from ..vault import Vault
from .console import Console
from .key_commands import Addresses
from .options import (
    USUAL,
    duration,
    examples,
    json_option,
    key_option,
    location,
    name,
    unused_key_option,
    vault_option,
    yes_option,
)


@click.command(epilog=examples(f"verify {USUAL}", f"verify checkpoints --grace 5m {USUAL}"))
@click.argument("folder", required=False, type=name)
@vault_option
@key_option
@click.option("--grace", default="0s", show_default=True, type=duration, help="Do not call a younger record an orphan.")
@json_option
@click.pass_obj
def verify(console: Console, folder: str | None, vault: str, key: Addresses, grace: timedelta) -> object:
    """Authenticate every record, and check a folder.

    With a store's FOLDER, also report missing records, orphaned records, damaged files and wide
    file modes. Nothing is unpickled.
    """
    return maintenance.verify(vault, folder, key=key, grace=grace, progress=console.progress)


@click.command(epilog=examples(f"gc checkpoints {USUAL}", f"gc checkpoints --grace 1d --yes {USUAL}"))
@click.argument("folder", type=name)
@vault_option
@key_option
@click.option("--grace", default="1h", show_default=True, type=duration, help="Keep whatever is younger than this.")
@yes_option
@json_option
@click.pass_obj
def gc(console: Console, folder: str, vault: str, key: Addresses, grace: timedelta, yes: bool) -> object:
    """Remove the records that a folder no longer needs.

    A record goes only if it was written for this very FOLDER, and no file under it names the record any more.
    """
    return maintenance.gc(vault, folder, key=key, grace=grace, dry_run=not yes, progress=console.progress)


@click.command(epilog=examples(f"expire --older-than 30d {USUAL}"))
@vault_option
@key_option
@click.option("--older-than", required=True, type=duration, help="An age, such as 30d or 12h.")
@yes_option
@json_option
@click.pass_obj
def expire(console: Console, vault: str, key: Addresses, older_than: timedelta, yes: bool) -> object:
    """Remove every record past an age.

    It is for storages that drop checkpoints by themselves. The checkpoints and sessions concerned will no longer load.
    """
    return maintenance.expire(vault, older_than, key=key, dry_run=not yes, progress=console.progress)


@click.command(
    epilog=examples("backup backups/monday.db --vault vault.db", "backup monday.db --folder sessions --vault vault.db")
)
@click.argument("path", type=name)
@click.option(
    "--folder",
    "folders",
    multiple=True,
    type=name,
    metavar="FOLDER",
    help="Also copy this folder, into PATH.folders, each file with its records. Can be repeated.",
)
@vault_option
@unused_key_option
@json_option
@click.pass_obj
def backup(console: Console, path: str, folders: tuple[str, ...], vault: str) -> object:
    """Write an encrypted copy to a new file. Needs no key.

    The copy is a SQLite vault that opens with today's root keys. Workers may keep running.
    """
    return maintenance.backup(vault, path, folders=folders, progress=console.progress)


@click.command(epilog=examples(f"copy --to postgresql://app@db.example/vault {USUAL}"))
@vault_option
@key_option
@click.option("--to", required=True, type=location, metavar="LOCATION", help="A location that has no vault.")
@json_option
@click.pass_obj
def copy(console: Console, vault: str, key: Addresses, to: str) -> object:
    """Copy the vault to another back end, and verify it.

    The source is not changed. Run it again to finish, or to add what workers have saved since.
    """
    return maintenance.copy(vault, to, key=key, progress=console.progress)


@click.command(epilog=examples("scan checkpoints sessions", f"scan checkpoints {USUAL}"))
@click.argument("paths", nargs=-1, required=True, type=name, metavar="PATH...")
@click.option(
    "--vault",
    type=location,
    metavar="LOCATION",
    help="Also look for this vault's own values. CHECKPOINT_VAULT_URL is not read.",
)
@key_option
@json_option
def scan(paths: tuple[str, ...], vault: str | None, key: Addresses) -> object:
    """Find cleartext in what an agent has stored.

    It needs no vault and no key, runs no pickle, and never prints a value.
    """
    if key and vault is None:
        raise SetupError("--key needs --vault: without that, the vault's own values are not looked for.")
    with contextlib.nullcontext() if vault is None else Vault(vault, key=key, create=False) as opened:
        return maintenance.scan(paths, vault=opened)


@click.command(
    epilog=examples(f"migrate checkpoints {USUAL}", f"migrate checkpoints --import app.models --yes {USUAL}")
)
@click.argument("folder", type=name)
@vault_option
@key_option
@yes_option
@click.option("--encrypt-state", is_flag=True, help="Encrypt each whole state, as encrypt_state=True does.")
@click.option(
    "--import",
    "imports",
    multiple=True,
    type=name,
    metavar="MODULE",
    help="A module whose classes may be unpickled. Can be repeated.",
)
@click.option("--scope", default="", help="The scope of the wrapper that will load the folder.")
@click.option("--files", is_flag=True, help="FOLDER is the root of an agent's file store: rewrite its text files.")
@json_option
@click.pass_obj
def migrate(
    console: Console,
    folder: str,
    vault: str,
    key: Addresses,
    yes: bool,
    encrypt_state: bool,
    imports: tuple[str, ...],
    scope: str,
    files: bool,
) -> object:
    """Protect an existing folder in place.

    What `scan` finds moves into the vault, and file modes are tightened. It can be stopped and run again.
    """
    return maintenance.migrate(
        vault,
        folder,
        key=key,
        encrypt_state=encrypt_state,
        imports=imports,
        scope=scope,
        files=files,
        dry_run=not yes,
        progress=console.progress,
    )
