"""Turns a vault's location into its back end."""

import os
import re
from urllib import parse

from .._text import unquote
from ..errors import SetupError
from .cosmos import CosmosBackend
from .postgres import PostgresBackend
from .postgres_url import SCHEME
from .protocol import VaultBackend
from .sqlite import SQLiteBackend

_CHOICES = 'Give a file path, ":memory:", postgresql://USER@HOST/DATABASE or cosmos://HOST/DATABASE/CONTAINER.'
_COSMOS_OPTIONS = {"key_env": r"[A-Za-z_]\w{0,63}", "timeout": r"[0-9]*\.?[0-9]+", "tls": "on|off"}
# Mistyped URLs and connection strings. Used as a path, one would create a local vault whose file name may hold a
# password.
_NOT_A_PATH = re.compile(
    r"""
      ://
    | ^(postgres|postgresql|cosmos|sqlite|https?|file|env|keyring|passphrase):   # pathlib turns "//" into "/"
    | ^([\w+]{2,}:/)?[^/\\:]+:[^/\\]*@                                           # user:password@host
    | (^|[\s;])(host|hostaddr|port|dbname|service|user|password|pwd|server|accountendpoint|accountkey)\s*=
    """,
    re.IGNORECASE | re.VERBOSE,
)


def resolve_backend(location: str | os.PathLike[str] | VaultBackend) -> VaultBackend:
    """Return the back end for a path, `":memory:"` or a URL, without connecting. A back end is returned as it is."""
    if isinstance(location, str):
        location = unquote(location)
        if re.match(SCHEME, location):
            return PostgresBackend(location)
        if location.lower().startswith("cosmos://"):
            return _cosmos(location)
    elif not isinstance(location, os.PathLike):
        if isinstance(location, VaultBackend) and not isinstance(location, type):
            return location
        raise SetupError(
            f"A vault's location cannot be a {type(location).__name__}. {_CHOICES} "
            "An object needs every method of VaultBackend."
        )
    path = os.fsdecode(location)
    if not path or "\0" in path:
        raise SetupError(f"The vault's location {'holds a NUL character' if path else 'is empty'}. {_CHOICES}")
    if _NOT_A_PATH.search(path):
        raise SetupError(
            "The vault's location looks like a URL or connection string, but not a supported one. It is not shown, "
            f"as it may hold a password. {_CHOICES} Pass a URL as a str; start a file name of that shape with ./"
        )
    return SQLiteBackend(location)


def _cosmos(url: str) -> CosmosBackend:
    found = re.fullmatch(r"(?i:cosmos)://([\w.-]+(?::\d+)?)/([^/?]+)/([^/?]+)/?(?:\?(.*))?", url)
    options = dict(parse.parse_qsl(found[4] or "", keep_blank_values=True)) if found else {}
    if not found or not all(re.fullmatch(_COSMOS_OPTIONS.get(name, "(?!)"), text) for name, text in options.items()):
        raise SetupError(
            "The Cosmos DB address is not valid. It is not shown, as it may hold a key. Write "
            "cosmos://HOST/DATABASE/CONTAINER, with any of ?key_env=VARIABLE_NAME, timeout=SECONDS and tls=off."
        )
    key = None
    if variable := options.get("key_env"):
        key = unquote(os.environ.get(variable, ""))
        if not key:
            raise SetupError(f"The environment variable {variable} is unset or empty. Set it to the account's key.")
    endpoint = f"{'http' if options.get('tls') == 'off' else 'https'}://{found[1]}"
    timeout = float(options.get("timeout", 10))
    return CosmosBackend(endpoint, parse.unquote(found[2]), parse.unquote(found[3]), credential=key, timeout=timeout)
