"""The commands that list, show, search and check what is stored, and `replace`."""

import contextlib
from typing import Any

import click

from .. import maintenance
from ..errors import SetupError
from ..keys.passphrase import has_terminal
from ..maintenance.access import ago, describe_age
from ..maintenance.kinds import KINDS
from ..vault import Vault
from . import options
from .console import Console
from .key_commands import Addresses
from .options import USUAL, duration, examples, name, single
from .values import SOURCES, read_value

value_option = click.option("--value", required=True, metavar="SOURCE", help=f"Where to read the value: {SOURCES}.")


@click.command("list", epilog=examples(f"list checkpoints --paused {USUAL}", f"list --scope acme --json {USUAL}"))
@options.folders
@options.unused_recursive
@options.stores
@click.option("--workflow", help="Only this workflow's checkpoints.")
@click.option("--kind", help=f"Only one of: {', '.join(KINDS)}.")
@click.option("--older-than", type=duration, help="Only what was saved longer ago than this, such as 30d.")
@click.option("--paused", is_flag=True, help="Only the runs that wait for a reply.")
@options.common
def list_records(console: Console, /, vault: str, **given: Any) -> object:
    """List the documents in stores, or the vault's records.

    Use it to see what a tenant has, or which runs wait for a reply. With no FOLDER and no --app it lists records. The
    columns are the record, kind, scope, workflow, id, time saved, age and form.
    """
    if (age := given["older_than"]) is not None:
        console.complain(describe_age(age, ago(age, "older_than")))
    return maintenance.list_records(vault, emit=console.show_rows, progress=console.progress, **given)


@click.command(
    epilog=examples(
        f"show checkpoints/paused.json {USUAL}", f"show --app app:stores --scope acme --kind history chat-1 {USUAL}"
    )
)
@click.argument("file", metavar="FILE_OR_ID")
@options.app
@click.option("--scope", multiple=True, callback=single, help="With --app: the document's scope.")
@click.option("--kind", help=f"With --app: one of {', '.join(KINDS)}.")
@click.option("--text", is_flag=True, help="Also print the application's text, which may hold a credential.")
@options.common
def show(console: Console, /, file: str, vault: str, **given: Any) -> object:
    """Print a stored document's structure, ids, types and sizes.

    Use it to look inside encrypted state while you debug. It runs no stored code. --text still withholds secrets and
    what looks like a credential, but it cannot know every credential, so treat that output as sensitive.
    """
    return maintenance.show(vault, file if given["app"] else name(file), **given)


@click.command(
    epilog=examples(f"find checkpoints sessions --value - {USUAL}", f"find --app app:stores --value env:LEAKED {USUAL}")
)
@options.folders
@options.unused_recursive
@value_option
@options.stores
@options.common
def find(console: Console, /, value: str, vault: str, **given: Any) -> object:
    """Name the documents that hold a value.

    Use it when a credential has leaked. The value is found as a secret or inside other text, even in encoded form, in
    each FOLDER, in the stores of --app and in the vault. A store that was not given is reported.
    """
    sought = read_value(value, "--value")
    return maintenance.find(vault, sought, emit=console.show_rows, progress=console.progress, **given)


@click.command(epilog=examples(f"replace checkpoints --value env:LEAKED --new-value file:token.txt --yes {USUAL}"))
@options.folders
@options.unused_recursive
@value_option
@click.option("--new-value", required=True, metavar="SOURCE", help="Where to read the new value, as for --value.")
@options.stores
@options.yes
@options.common
def replace(console: Console, /, value: str, new_value: str, vault: str, **given: Any) -> object:
    """Replace a wrapped secret with a new value.

    Use it so that paused runs resume with a credential's successor. Only the vault changes, and workers may keep
    running. Copies of the old value in the stores' text are reported, but never rewritten.
    """
    if value == new_value == "-" and not has_terminal():
        raise click.BadParameter("A pipe can give only one of the values. Use env: or file:.", param_hint="--new-value")
    old, new = read_value(value, "--value"), read_value(new_value, "--new-value")
    return maintenance.replace(vault, old, new, progress=console.progress, **given)


@click.command(epilog=examples(f"verify {USUAL}", f"verify checkpoints sessions {USUAL}"))
@options.folder
@options.recursive
@options.stores
@click.option("--grace", default="0s", type=duration, help="Do not check the mode of a file that is younger than this.")
@options.common
def verify(console: Console, /, vault: str, **given: Any) -> object:
    """Check that every record is intact, and every document would load.

    Use it after a restore or a migration, and on a schedule. It counts the documents by form, and also reports files
    that other users can access. It runs no stored code.
    """
    return maintenance.verify(vault, progress=console.progress, **given)


@click.command(epilog=examples("scan checkpoints sessions", f"scan --app app:stores {USUAL}"))
@click.argument("paths", nargs=-1, type=name, metavar="[PATH]...")
@options.unused_recursive
@options.stores
@options.optional_vault
@options.key
@options.as_json
@click.pass_obj
def scan(console: Console, /, vault: str | None, key: Addresses, **given: Any) -> object:
    """Find cleartext secrets in what an agent has stored.

    Use it before you adopt the library, and after `migrate`. Scanning files needs no vault and no key. It runs no
    stored code, and prints no value.
    """
    if key and vault is None:
        raise SetupError("--key needs --vault: without that, the vault's own values are not looked for.")
    with contextlib.nullcontext() if vault is None else Vault(vault, key=key) as opened:
        return maintenance.scan(vault=opened, progress=console.progress, **given)
