"""Options and argument types that commands share. No error here repeats what was typed."""

import functools
import os
import pkgutil
import re
import sys
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import click

from ..errors import raise_detached
from ..keys.address import resolve_key
from ..keys.passphrase import PassphraseKey
from ..keys.protocol import KeyProvider
from ..keys.text import looks_like_key
from ..maintenance.stored.reach import App
from ..vault import URL_VARIABLE

F = TypeVar("F", bound=Callable[..., Any])

USUAL = "--vault vault.db --key file:root.key"
_SECONDS = {"s": 1, "min": 60, "h": 3600, "d": 86400, "w": 7 * 86400, "mo": 30 * 86400, "y": 365 * 86400}
_AGE_PART = r"([0-9]{1,7})(min|mo|[shdwy])"
_LONGEST_AGE = timedelta.max.days * 86400
_CREDENTIAL = re.compile(r"://|:[^/\\]*@|(password|pwd|accountkey)\s*=|^(env|file|keyring|passphrase):", re.IGNORECASE)


def duration(text: str) -> timedelta:
    """Parse an age such as `30d` or `3d12h`. A month is 30 days, and a year 365.

    An ambiguous age, such as `6m` or `30`, is refused. `pytimeparse2` and `humanfriendly` are not used because they
    read those as minutes and seconds, and `prune` would delete documents on that guess.
    """
    text = "0s" if text == "0" else text.strip()
    seconds = sum(int(number) * _SECONDS[unit] for number, unit in re.findall(_AGE_PART, text))
    if re.search(r"[0-9]m(?![a-z])", text):
        raise click.BadParameter("`m` could mean minutes or months. Write `min` or `mo`.")
    if not re.fullmatch(f"(?:{_AGE_PART} ?){{1,7}}", text) or seconds > _LONGEST_AGE:
        raise click.BadParameter(
            "Give whole numbers, each with a lower-case unit: s, min, h, d, w, mo (months) or y, as in 90min, "
            "30d or 3d12h."
        )
    return timedelta(seconds=seconds)


def application(text: str) -> App:
    """Import `MODULE:FUNCTION`, looking in the working directory first, as uvicorn does."""
    if not re.fullmatch(r"\w+(\.\w+)*:\w+(\.\w+)*", text) or looks_like_key(text.partition(":")[2]):
        raise click.BadParameter("Write MODULE:FUNCTION, such as my_service.stores:wrappers_for.")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        function: App = pkgutil.resolve_name(text)
    except Exception as error:
        missing = f": there is no module {error.name}" if isinstance(error, ModuleNotFoundError) else ""
        raise_detached(
            click.BadParameter(
                f"It cannot be imported ({type(error).__name__}{missing}). Check both names, and run the command in "
                "the application's own environment and folder."
            )
        )
    if not callable(function):
        raise click.BadParameter("It is not a function. Name one that takes (vault, scope), and returns wrappers.")
    return function


def single(context: click.Context, parameter: click.Parameter, given: tuple[str, ...]) -> str | None:
    """Return an option's value, and refuse it if it was given twice. click would silently use the last value."""
    if len(given) > 1:
        raise click.BadParameter("Give it once here.")
    return given[0] if given else None


def count(text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise click.BadParameter("Give a whole number of at least 1.")
    return int(text)


def location(text: str) -> str:
    """Return a path or URL unchanged, but refuse text that looks like a root key and is not an existing path.

    A key that was pasted by mistake would otherwise be printed in errors, or become a file's name.
    """
    if looks_like_key(text) and not os.path.lexists(text):
        raise click.BadParameter("It looks like a key, and is not shown. Start a path of that shape with ./")
    return text


def name(text: str) -> str:
    """Return a path or a module name unchanged. Refuse a URL or a key address, because it could hold a password."""
    if not text:
        raise click.BadParameter("It is empty.")
    if _CREDENTIAL.search(text) and not os.path.lexists(text):
        raise click.BadParameter("It looks like a URL or a key address, and is not shown. Use --vault or --key.")
    return location(text)


def new_key(address: str) -> KeyProvider:
    provider = resolve_key(address)
    return PassphraseKey(prompt="New passphrase") if provider.name == "passphrase:" else provider


_vault = functools.partial(
    click.option, "--vault", envvar=URL_VARIABLE, show_envvar=True, type=location, metavar="LOCATION"
)
vault = _vault(required=True, help="A SQLite path, or a postgresql:// or cosmos:// URL.")
optional_vault = _vault(help="Also look for the values that this vault holds.")
key = click.option(
    "--key",
    multiple=True,
    metavar="ADDRESS",
    callback=lambda _context, _parameter, addresses: addresses or None,
    help="A root key, such as file:PATH, env:NAME, keyring:NAME or passphrase:. Can be repeated. "
    "The default is CHECKPOINT_VAULT_KEY, else the OS keyring.",
)
unused_key = click.option(
    "--key", multiple=True, metavar="ADDRESS", expose_value=False, help="Accepted and not used: no key is needed."
)
as_json = click.option(
    "--json",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _parameter, given: setattr(context.obj, "as_json", given),
    help="Print the report, or the error, as JSON.",
)
folders = click.argument("folders", nargs=-1, type=name, metavar="[FOLDER]...")
folder = click.argument("folder", nargs=-1, type=name, metavar="[FOLDER]...")
recursive = click.option("--recursive", is_flag=True, help="Also work on the stores below FOLDER.")
# The other commands always look below a folder. They accept the flag so that it is not an error there.
unused_recursive = click.option("--recursive", is_flag=True, hidden=True, expose_value=False)
app = click.option(
    "--app",
    type=application,
    metavar="MODULE:FUNCTION",
    help="Also work on the application's stores. FUNCTION(vault, scope) returns that scope's wrappers.",
)
_scope = click.option("--scope", multiple=True, help="Only this scope, with its Foundry scopes. Can be repeated.")
_scope_prefix = click.option(
    "--scope-prefix",
    multiple=True,
    metavar="TEXT",
    help="Only the scopes that start so, such as acme/. Can be repeated.",
)
store = click.option(
    "--store", multiple=True, metavar="IDENTITY", help="A store's identity, as reports show it. Can be repeated."
)
yes = click.option(
    "--yes",
    "dry_run",
    is_flag=True,
    callback=lambda _context, _parameter, given: not given,
    help="Make the changes. Without this, only report them.",
)


def with_options(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Return one decorator that adds these options in this order."""
    return lambda function: functools.reduce(lambda result, each: each(result), reversed(decorators), function)


scopes = with_options(_scope, _scope_prefix)
stores = with_options(app, scopes)
keyed = with_options(vault, key, as_json)
keyless = with_options(vault, unused_key, as_json)
common = with_options(keyed, click.pass_obj)


def examples(*lines: str) -> str:
    return "\b\nExamples:\n" + "\n".join(f"  checkpoint-vault {line}" for line in lines)
