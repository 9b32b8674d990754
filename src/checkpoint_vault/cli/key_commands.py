"""The commands that make, show and change keys."""

from typing import Any

import click

from .. import maintenance
from . import options
from .console import Console
from .options import examples, new_key

Addresses = tuple[str, ...] | None


@click.command(epilog=examples("init --vault vault.db --key file:root.key"))
@options.keyed
def init(vault: str, key: Addresses) -> object:
    """Create a vault.

    Use it once, before the application first starts. A file: or keyring: key is made if it is absent. An existing vault
    is left as it is. No other command creates the vault at --vault.
    """
    return maintenance.init(vault, key=key)


@click.command(epilog=examples("keygen"))
@click.option("--vault", hidden=True, expose_value=False)
@options.unused_key
@options.as_json
def keygen() -> object:
    """Print a new root key.

    Use it when the key is to live in an environment variable or a secret file.
    """
    return maintenance.keygen()


@click.command(epilog=examples("status --vault vault.db"))
@options.keyless
def status(vault: str) -> object:
    """Show the keys and count the records. Needs no key.

    Use it to see how old the data key is, and whether a rotation has finished.
    """
    return maintenance.status(vault)


@click.command(
    epilog=examples(
        "rotate --vault vault.db --key file:root.key",
        "rotate --vault vault.db --key file:old.key --new-key file:new.key",
    )
)
@click.option(
    "--new-key",
    "new_keys",
    multiple=True,
    metavar="ADDRESS",
    help="A root key that the vault has afterwards. It must exist: `key add` and `keygen` make keys. Can be repeated.",
)
@click.option("--dry-run", is_flag=True, help="Say what would happen, and write nothing.")
@click.option(
    "--drop-damaged",
    is_flag=True,
    help="Delete the records that fail authentication, and those over an hour old whose data key was destroyed.",
)
@options.common
def rotate(console: Console, /, vault: str, new_keys: tuple[str, ...], **given: Any) -> object:
    """Re-encrypt every record under a new data key.

    Use it on a schedule, and with --new-key to replace a root key. The old data keys are destroyed. Give every root key
    of the vault, with --key or --new-key. Workers may keep running. If the command is interrupted, run it again to
    finish.
    """
    wanted = [new_key(address) for address in new_keys] or None
    return maintenance.rotate(vault, new_key=wanted, progress=console.progress, **given)


@click.group("key", epilog=examples("key list --vault vault.db", "key add --help"))
def key_group() -> None:
    """Add, remove and list root keys.

    Use it to change which keys open the vault, without encrypting anything again.
    """


@key_group.command(epilog=examples("key add file:recovery.key --vault vault.db --key file:root.key"))
@click.argument("addresses", nargs=-1, metavar="[ADDRESS]")
@click.option("--new-key", "new_keys", multiple=True, metavar="ADDRESS", help="The same as the argument.")
@options.keyed
def add(addresses: tuple[str, ...], vault: str, key: Addresses, new_keys: tuple[str, ...]) -> object:
    """Let another root key open the vault.

    Use it for a recovery key, or before `rotate --new-key`. A file: or keyring: key is made if it is absent.
    """
    given = addresses + new_keys
    if len(given) != 1:
        raise click.BadParameter("Give one key to add, as the argument or with --new-key.", param_hint="ADDRESS")
    return maintenance.add_key(vault, new_key(given[0]), key=key)


@key_group.command(epilog=examples("key remove file:old.key --vault vault.db --key file:new.key"))
@click.argument("id_or_name")
@options.keyed
def remove(id_or_name: str, vault: str, key: Addresses) -> object:
    """Remove a root key, by the id or name that `key list` shows.

    Use it for a key that is lost or no longer wanted. --key must give a root key that is not being removed. Anyone who
    has used the removed key may still know the data keys, until `rotate` replaces them.
    """
    return maintenance.remove_key(vault, id_or_name, key=key)


@key_group.command("list", epilog=examples("key list --vault vault.db"))
@options.keyless
def list_keys(vault: str) -> object:
    """List the root keys. Needs no key.

    Use it to see where the keys that open the vault are kept.
    """
    return maintenance.list_keys(vault)
