"""Options and argument types that commands share. No error here repeats what was typed."""

import os
import re
from datetime import timedelta

import click

from ..keys.address import resolve_key
from ..keys.passphrase import PassphraseKey
from ..keys.protocol import KeyProvider
from ..keys.text import looks_like_key

USUAL = "--vault vault.db --key file:root.key"
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 7 * 86400}
_CREDENTIAL = re.compile(r"://|:[^/\\]*@|(password|pwd|accountkey)\s*=|^(env|file|keyring|passphrase):", re.IGNORECASE)


def duration(text: str) -> timedelta:
    found = re.fullmatch(r"([0-9]{1,7})([smhdw])", "0s" if text == "0" else text.strip())
    if not found:
        raise click.BadParameter(
            "Give one whole number and one lower-case unit: s, m (minutes), h, d or w, as in 90m or 30d."
        )
    return timedelta(seconds=int(found[1]) * _SECONDS[found[2]])


def count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise click.BadParameter("Give a whole number of at least 1.")
    return int(text)


def location(text: str) -> str:
    """A path is printed in errors and becomes a file's name, so a key pasted in its place stops here."""
    if looks_like_key(text) and not os.path.lexists(text):
        raise click.BadParameter("It looks like a key, and is not shown. Start a path of that shape with ./")
    return text


def name(text: str) -> str:
    """A path or a module: never a URL or a key address, which could hold a password."""
    if not text:
        raise click.BadParameter("It is empty.")
    if _CREDENTIAL.search(text) and not os.path.lexists(text):
        raise click.BadParameter("It looks like a URL or a key address, and is not shown. Use --vault or --key.")
    return location(text)


def new_key(address: str) -> KeyProvider:
    provider = resolve_key(address)
    return PassphraseKey(prompt="New passphrase") if provider.name == "passphrase:" else provider


vault_option = click.option(
    "--vault",
    required=True,
    envvar="CHECKPOINT_VAULT_URL",
    show_envvar=True,
    type=location,
    metavar="LOCATION",
    help="A SQLite path, or a postgresql:// or cosmos:// URL.",
)
key_option = click.option(
    "--key",
    multiple=True,
    metavar="ADDRESS",
    callback=lambda _context, _parameter, addresses: addresses or None,
    help="A root key, such as file:PATH, env:NAME, keyring:NAME or passphrase:. Can be repeated. "
    "The default is CHECKPOINT_VAULT_KEY, else the OS keyring.",
)
unused_key_option = click.option(
    "--key", multiple=True, metavar="ADDRESS", expose_value=False, help="Accepted and not used: no key is needed."
)
json_option = click.option(
    "--json",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _parameter, given: setattr(context.obj, "as_json", given),
    help="Print the report, or the error, as JSON.",
)
yes_option = click.option("--yes", is_flag=True, help="Do it. Without this, only report what would be done.")


def examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  checkpoint-vault {line}" for line in lines)
