"""The commands that check, remove, copy and protect stored data."""

import contextlib
import os
from datetime import timedelta
from typing import Any

import click

from .. import maintenance
from ..errors import SetupError
from ..keys.protocol import KeyProvider
from ..maintenance.kinds import EXPIRING, KINDS
from ..maintenance.stored.reach import App
from ..vault import Vault
from .console import Console
from .key_commands import Addresses
from .options import (
    USUAL,
    app_option,
    app_scope_option,
    duration,
    examples,
    folder_argument,
    json_option,
    key_option,
    location,
    name,
    new_key,
    recursive_option,
    unused_key_option,
    unused_recursive_option,
    vault_option,
    yes_option,
)


@click.command(epilog=examples(f"verify {USUAL}", f"verify checkpoints --grace 5m {USUAL}"))
@folder_argument
@recursive_option
@app_option
@app_scope_option
@vault_option
@key_option
@click.option("--grace", default="0s", show_default=True, type=duration, help="Report only orphans older than this.")
@json_option
@click.pass_obj
def verify(console: Console, /, folder: tuple[str, ...], vault: str, **options: Any) -> object:
    """Authenticate every record, and check stores.

    With a store's FOLDER or --app, also report missing records, orphaned records, damaged documents and files that
    other users can access. No file is unpickled.
    """
    return maintenance.verify(vault, folder, progress=console.progress, **options)


@click.command(epilog=examples(f"gc checkpoints {USUAL}", f"gc checkpoints --grace 1d --yes {USUAL}"))
@folder_argument
@recursive_option
@app_option
@app_scope_option
@vault_option
@key_option
@click.option("--grace", default="1h", show_default=True, type=duration, help="Keep whatever is younger than this.")
@yes_option
@json_option
@click.pass_obj
def gc(console: Console, /, folder: tuple[str, ...], vault: str, yes: bool, **options: Any) -> object:
    """Remove the records that a store no longer needs.

    A record is removed only if it was written for that same store, and its document is known to be deleted or
    overwritten.
    """
    return maintenance.gc(vault, folder, dry_run=not yes, progress=console.progress, **options)


@click.command(epilog=examples(f"expire --older-than 30d {USUAL}"))
@vault_option
@key_option
@click.option("--older-than", required=True, type=duration, help="An age, such as 30d or 12h.")
@click.option("--scope", help="Only this scope, with its Foundry scopes.")
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    metavar="KIND",
    help=f"One of: {', '.join(KINDS)}. Can be repeated. The default is {', '.join(EXPIRING)}.",
)
@yes_option
@json_option
@click.pass_obj
def expire(
    console: Console, /, vault: str, older_than: timedelta, kinds: tuple[str, ...], yes: bool, **options: Any
) -> object:
    """Remove records past an age, and leave their documents.

    Use this for stores that drop old documents by themselves. A document whose record is removed will no longer load.
    For histories, use `prune`.
    """
    return maintenance.expire(
        vault, older_than, kinds=kinds or None, dry_run=not yes, progress=console.progress, **options
    )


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
    help="Also back up this folder, into PATH.folders, with the records that its files need. Can be repeated.",
)
@vault_option
@unused_key_option
@json_option
@click.pass_obj
def backup(console: Console, path: str, folders: tuple[str, ...], vault: str) -> object:
    """Back up the vault to a new file. Needs no key.

    The backup is a SQLite vault that stays encrypted, and opens with the current root keys. Workers may keep running.
    """
    return maintenance.backup(vault, path, folders=folders, progress=console.progress)


@click.command(
    epilog=examples(
        f"copy --to postgresql://app@db.example/vault {USUAL}",
        f"copy --scope acme --to acme.db --new-key file:acme.key {USUAL}",
    )
)
@vault_option
@key_option
@click.option("--to", required=True, type=location, metavar="LOCATION", help="A location that has no vault.")
@click.option("--scope", help="Copy only this scope and its Foundry scopes, into a vault of their own.")
@click.option(
    "--new-key",
    multiple=True,
    type=new_key,
    metavar="ADDRESS",
    help="With --scope: a root key of the new vault. Can be repeated.",
)
@json_option
@click.pass_obj
def copy(console: Console, /, vault: str, to: str, new_key: tuple[KeyProvider, ...], **options: Any) -> object:
    """Copy the vault, or one scope of it, and verify the result.

    The source is not changed. Run the command again to finish after an interruption, or to add what workers have saved
    since.
    """
    return maintenance.copy(vault, to, new_key=new_key or None, progress=console.progress, **options)


@click.command(epilog=examples("scan checkpoints sessions", f"scan checkpoints {USUAL}"))
@click.argument("paths", nargs=-1, type=name, metavar="[PATH]...")
@unused_recursive_option
@app_option
@app_scope_option
@click.option(
    "--vault",
    type=location,
    metavar="LOCATION",
    help="Also look for the values that this vault holds. CHECKPOINT_VAULT_URL is used only with --app.",
)
@key_option
@json_option
def scan(paths: tuple[str, ...], app: App | None, scope: str | None, vault: str | None, key: Addresses) -> object:
    """Find cleartext secrets in what an agent has stored.

    Scanning files needs no vault and no key. No file is unpickled, and no value is printed.
    """
    if app is not None and vault is None:
        vault = os.environ.get("CHECKPOINT_VAULT_URL") or None
    if key and vault is None:
        raise SetupError("--key needs --vault: without that, the vault's own values are not looked for.")
    with contextlib.nullcontext() if vault is None else Vault(vault, key=key, create=False) as opened:
        return maintenance.scan(paths, vault=opened, app=app, scope=scope)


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

    The secrets that `scan` would report are moved into the vault, and the files are made private. The command can be
    stopped and run again.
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
