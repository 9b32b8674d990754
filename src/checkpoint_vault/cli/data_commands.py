"""The commands that inspect stored data, replace a secret, erase a scope, prune documents and adopt a folder."""

from datetime import timedelta
from typing import Any

import click

from .. import maintenance
from ..keys.passphrase import has_terminal
from ..maintenance.access import ago, describe_age
from ..maintenance.kinds import KINDS, PRUNABLE
from ..maintenance.stored.reach import App
from .console import Console
from .key_commands import Addresses
from .options import (
    USUAL,
    app_option,
    app_scope_option,
    count,
    duration,
    examples,
    folder_argument,
    folders_argument,
    json_option,
    key_option,
    name,
    recursive_option,
    unused_recursive_option,
    vault_option,
    yes_option,
)
from .values import SOURCES, read_value

value_option = click.option("--value", required=True, metavar="SOURCE", help=f"Where to read the value: {SOURCES}.")


@click.command("list", epilog=examples(f"list {USUAL}", f"list --scope acme --older-than 30d --json {USUAL}"))
@vault_option
@key_option
@click.option("--scope", help="Only this scope, with its Foundry scopes.")
@click.option("--workflow", help="Only this workflow's checkpoints.")
@click.option("--kind", help=f"Only one of: {', '.join(KINDS)}.")
@click.option("--older-than", type=duration, help="Only records saved longer ago than this, such as 30d.")
@json_option
@click.pass_obj
def list_records(
    console: Console,
    vault: str,
    key: Addresses,
    scope: str | None,
    workflow: str | None,
    kind: str | None,
    older_than: timedelta | None,
) -> object:
    """List records by their labels.

    The columns are the record, kind, scope, workflow, id and time saved.
    """
    if older_than is not None:
        console.complain(describe_age(older_than, ago(older_than, "older_than")))
    return maintenance.list_records(
        vault,
        key=key,
        scope=scope,
        workflow=workflow,
        kind=kind,
        older_than=older_than,
        emit=console.show_rows,
        progress=console.progress,
    )


@click.command(epilog=examples(f"show checkpoints/paused.json {USUAL}"))
@click.argument("file", type=name)
@vault_option
@key_option
@json_option
def show(file: str, vault: str, key: Addresses) -> object:
    """Print a stored file as a tree, without its credentials.

    Encrypted state is decrypted and included. Nothing is unpickled, and no option reveals the withheld values. A
    credential that has no known shape and is in no record is still printed, so treat the output as sensitive.
    """
    return maintenance.show(vault, file, key=key)


@click.command(epilog=examples(f"find --value env:LEAKED {USUAL}", f"find checkpoints sessions --value - {USUAL}"))
@folders_argument
@unused_recursive_option
@value_option
@app_option
@click.option("--scope", help="Only in this scope, with its Foundry scopes.")
@vault_option
@key_option
@json_option
@click.pass_obj
def find(
    console: Console,
    folders: tuple[str, ...],
    value: str,
    app: App | None,
    scope: str | None,
    vault: str,
    key: Addresses,
) -> object:
    """List the records that hold a value.

    The value is found as a secret or inside a plain-text copy, even in encoded form. Encrypted state is searched only
    in each FOLDER, and in the stores of --app.
    """
    sought = read_value(value, "--value")
    return maintenance.find(
        vault, sought, folders, key=key, app=app, scope=scope, emit=console.show_rows, progress=console.progress
    )


@click.command(epilog=examples(f"replace --value env:LEAKED --new-value file:token.txt --yes {USUAL}"))
@value_option
@click.option("--new-value", required=True, metavar="SOURCE", help="Where to read the new value, as for --value.")
@click.option("--scope", help="Only in this scope, with its Foundry scopes.")
@vault_option
@key_option
@yes_option
@json_option
@click.pass_obj
def replace(
    console: Console, value: str, new_value: str, scope: str | None, vault: str, key: Addresses, yes: bool
) -> object:
    """Replace a wrapped secret with a new value.

    Only the vault changes, and workers may keep running. Plain-text copies of the old value are reported, but never
    rewritten.
    """
    if value == new_value == "-" and not has_terminal():
        raise click.BadParameter("A pipe can give only one of the values. Use env: or file:.", param_hint="--new-value")
    old, new = read_value(value, "--value"), read_value(new_value, "--new-value")
    return maintenance.replace(vault, old, new, key=key, scope=scope, dry_run=not yes, progress=console.progress)


@click.command(
    epilog=examples(f"erase checkpoints sessions --scope acme {USUAL}", f"erase --app app:stores --scope acme {USUAL}")
)
@folders_argument
@unused_recursive_option
@click.option("--scope", required=True, help="The scope to erase, with its Foundry scopes.")
@app_option
@vault_option
@key_option
@yes_option
@json_option
@click.pass_obj
def erase(
    console: Console, folders: tuple[str, ...], scope: str, app: App | None, vault: str, key: Addresses, yes: bool
) -> object:
    """Remove one scope's documents, and destroy its secrets.

    Documents are removed from each FOLDER, and from the stores of --app. If the scope has documents in another store,
    the report says so and the exit code is 1: run the command again with that store. With no FOLDER and no --app, only
    the vault changes.
    """
    return maintenance.erase(vault, scope, folders, key=key, app=app, dry_run=not yes, progress=console.progress)


@click.command(
    epilog=examples(
        f"prune checkpoints --recursive --keep 3 --yes {USUAL}",
        f"prune --app app:stores --older-than 30d --kind history --kind session --kind todos {USUAL}",
    )
)
@folder_argument
@click.option("--keep", type=count, metavar="N", help="Keep only the last N checkpoints of each run.")
@click.option("--older-than", type=duration, help="Remove what has been unused for this long, such as 30d.")
@click.option("--include-paused", is_flag=True, help="With --older-than, also remove runs that wait for a reply.")
@click.option(
    "--kind",
    "kinds",
    multiple=True,
    metavar="KIND",
    help=f"One of: {', '.join(PRUNABLE)}. Can be repeated. The default is checkpoint.",
)
@recursive_option
@app_option
@app_scope_option
@vault_option
@key_option
@yes_option
@json_option
@click.pass_obj
def prune(
    console: Console, /, folder: tuple[str, ...], kinds: tuple[str, ...], vault: str, yes: bool, **options: Any
) -> object:
    """Remove old checkpoints or idle conversations.

    A run is a chain of checkpoints linked by previous_checkpoint_id. A conversation is all the documents with the same
    scope and session id, and is removed only if none of them is newer than --older-than. A document that cannot be read
    or dated is kept and reported.
    """
    kinds = kinds or ("checkpoint",)
    return maintenance.prune(vault, folder, kinds=kinds, dry_run=not yes, progress=console.progress, **options)


@click.command(epilog=examples(f"adopt checkpoints {USUAL}", f"adopt data --recursive --yes {USUAL}"))
@click.argument("folder", type=name)
@recursive_option
@vault_option
@key_option
@yes_option
@json_option
@click.pass_obj
def adopt(console: Console, folder: str, recursive: bool, vault: str, key: Addresses, yes: bool) -> object:
    """Make a restored folder the owner of the original's records.

    This declares that FOLDER replaces the original. Never adopt a folder whose original is still in use: `gc` on FOLDER
    would then remove records that the original needs.
    """
    return maintenance.adopt(vault, folder, key=key, recursive=recursive, dry_run=not yes, progress=console.progress)
