"""The commands that look into stored data, replace a secret, and erase or prune."""

from datetime import timedelta

import click

from .. import maintenance
from ..keys.passphrase import has_terminal
from ..maintenance.inspect.list import KINDS
from .console import Console
from .key_commands import Addresses
from .options import USUAL, count, duration, examples, json_option, key_option, name, vault_option, yes_option
from .values import SOURCES, read_value

folders_argument = click.argument("folders", nargs=-1, type=name, metavar="[FOLDER]...")
value_option = click.option("--value", required=True, metavar="SOURCE", help=f"Where the value is: {SOURCES}.")


@click.command("list", epilog=examples(f"list {USUAL}", f"list --scope acme --older-than 30d --json {USUAL}"))
@vault_option
@key_option
@click.option("--scope", help="Only this scope, with its Foundry scopes.")
@click.option("--workflow", help="Only this workflow's checkpoints.")
@click.option("--kind", help=f"Only one of: {', '.join(KINDS)}.")
@click.option("--older-than", type=duration, help="Only what was saved before this age, such as 30d.")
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

    Encrypted state is included. Nothing is unpickled, and no option reveals what is withheld. A credential
    of no known shape that no record holds is printed, so treat the output as sensitive.
    """
    return maintenance.show(vault, file, key=key)


@click.command(epilog=examples(f"find --value env:LEAKED {USUAL}", f"find checkpoints sessions --value - {USUAL}"))
@folders_argument
@value_option
@vault_option
@key_option
@json_option
@click.pass_obj
def find(console: Console, folders: tuple[str, ...], value: str, vault: str, key: Addresses) -> object:
    """List the records that hold a value.

    It counts as a secret or inside a copy, encoded too. Encrypted state is searched in each FOLDER.
    """
    sought = read_value(value, "--value")
    return maintenance.find(vault, sought, folders, key=key, emit=console.show_rows, progress=console.progress)


@click.command(epilog=examples(f"replace --value env:LEAKED --new-value file:token.txt --yes {USUAL}"))
@value_option
@click.option("--new-value", required=True, metavar="SOURCE", help="Where the new value is.")
@click.option("--scope", help="Only in this scope, with its Foundry scopes.")
@vault_option
@key_option
@yes_option
@json_option
@click.pass_obj
def replace(
    console: Console, value: str, new_value: str, scope: str | None, vault: str, key: Addresses, yes: bool
) -> object:
    """Put a new value in place of a wrapped secret.

    Only the vault changes, and workers may keep running. Plain copies are reported, and never rewritten.
    """
    if value == new_value == "-" and not has_terminal():
        raise click.BadParameter("A pipe can give only one of the values. Use env: or file:.", param_hint="--new-value")
    old, new = read_value(value, "--value"), read_value(new_value, "--new-value")
    return maintenance.replace(vault, old, new, key=key, scope=scope, dry_run=not yes, progress=console.progress)


@click.command(epilog=examples(f"erase checkpoints sessions --scope acme {USUAL}"))
@folders_argument
@click.option("--scope", required=True, help="The scope to erase, with its Foundry scopes.")
@vault_option
@key_option
@yes_option
@json_option
@click.pass_obj
def erase(console: Console, folders: tuple[str, ...], scope: str, vault: str, key: Addresses, yes: bool) -> object:
    """Remove every record of one scope, and its files.

    The files that name those records are removed from each FOLDER first.
    """
    return maintenance.erase(vault, scope, folders, key=key, dry_run=not yes, progress=console.progress)


@click.command(
    epilog=examples(f"prune checkpoints --older-than 30d {USUAL}", f"prune checkpoints --keep 3 --yes {USUAL}")
)
@click.argument("folder", type=name)
@click.option("--keep", type=count, metavar="N", help="Keep only the last N checkpoints of each run.")
@click.option("--older-than", type=duration, help="Remove the runs whose last checkpoint is older, such as 30d.")
@click.option("--include-paused", is_flag=True, help="With --older-than, also the runs that wait for a reply.")
@vault_option
@key_option
@yes_option
@json_option
@click.pass_obj
def prune(
    console: Console,
    folder: str,
    keep: int | None,
    older_than: timedelta | None,
    include_paused: bool,
    vault: str,
    key: Addresses,
    yes: bool,
) -> object:
    """Remove old checkpoints, then their records.

    A run is a chain of previous_checkpoint_id. A checkpoint that cannot be read is kept and named.
    """
    return maintenance.prune(
        vault,
        folder,
        key=key,
        keep=keep,
        older_than=older_than,
        include_paused=include_paused,
        dry_run=not yes,
        progress=console.progress,
    )


@click.command(epilog=examples(f"adopt checkpoints {USUAL}"))
@click.argument("folder", type=name)
@vault_option
@key_option
@yes_option
@json_option
@click.pass_obj
def adopt(console: Console, folder: str, vault: str, key: Addresses, yes: bool) -> object:
    """Give a restored folder the records of its original.

    This declares that FOLDER replaces the original. Never adopt a copy of a folder that is still in use.
    """
    return maintenance.adopt(vault, folder, key=key, dry_run=not yes, progress=console.progress)
