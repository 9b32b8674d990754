"""The commands that copy the vault, and `migrate`."""

from typing import Any

import click

from .. import maintenance
from ..keys.protocol import KeyProvider
from . import options
from .console import Console
from .options import USUAL, examples, location, name, new_key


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
    help="Copy this folder first, into PATH.folders. Can be repeated.",
)
@options.keyless
@click.pass_obj
def backup(console: Console, path: str, folders: tuple[str, ...], vault: str) -> object:
    """Back up the vault to a new file. Needs no key.

    Use it right after you have copied the stores. The backup is a SQLite vault that stays encrypted, and opens with the
    current root keys. Workers may keep running.
    """
    return maintenance.backup(vault, path, folders=folders, progress=console.progress)


@click.command(
    epilog=examples(
        f"copy --to postgresql://app@db.example/vault {USUAL}",
        f"copy --scope acme --to acme.db --new-key file:acme.key {USUAL}",
    )
)
@click.option("--to", required=True, type=location, metavar="LOCATION", help="A location that has no vault.")
@options.scopes
@click.option(
    "--new-key",
    multiple=True,
    type=new_key,
    metavar="ADDRESS",
    help="With --scope: a root key of the new vault. Can be repeated.",
)
@options.common
def copy(console: Console, /, vault: str, new_key: tuple[KeyProvider, ...], **given: Any) -> object:
    """Copy the vault, or some scopes of it, and verify the result.

    Use it to restore a backup, to move to another back end, or to give a tenant a vault of its own. The source is not
    changed. Run it again to finish after an interruption, or to add what workers have saved since.
    """
    return maintenance.copy(vault, new_key=new_key or None, progress=console.progress, **given)


@click.command(
    epilog=examples(f"migrate checkpoints --import app.models {USUAL}", f"migrate --app app:stores --yes {USUAL}")
)
@options.folder
@options.unused_recursive
@options.stores
@click.option("--stopped", is_flag=True, help="No worker is running. Stores other than folders and Redis need this.")
@click.option(
    "--encrypt-state/--no-encrypt-state", default=None, help="Whether FOLDER's wrapper encrypts, as it does by default."
)
@click.option(
    "--import",
    "imports",
    multiple=True,
    type=name,
    metavar="MODULE",
    help="A module whose classes may be unpickled from FOLDER. Can be repeated.",
)
@click.option("--files", is_flag=True, help="FOLDER is the root of an agent's file store: rewrite its text files.")
@options.yes
@options.common
def migrate(console: Console, /, vault: str, **given: Any) -> object:
    """Rewrite each document as its wrapper would write it now.

    Use it to encrypt what was stored before the wrapper, to upgrade from 0.3, to move to the current key, or to leave
    the library. It can be killed and run again. A FOLDER's unprotected documents get the one --scope that is given.
    """
    return maintenance.migrate(vault, progress=console.progress, **given)
