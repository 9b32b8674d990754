"""Reads a value for `find` or `replace`. No error repeats the argument, because it may be the value itself."""

import getpass
import os
import sys
from pathlib import Path

import click

from .._text import decode_saved, unquote
from ..errors import raise_detached
from ..keys.passphrase import has_terminal

SOURCES = "env:NAME, file:PATH, or - for standard input"


def read_value(source: str, option: str) -> str | bytes:
    """Read a value from `source`, which is `env:NAME`, `file:PATH` or `-`. Errors refer to it as `option`.

    Text is stripped of surrounding white space, quotes and a byte order mark. Bytes that are not text are unchanged.
    """
    scheme, _, where = source.partition(":")
    try:
        if source == "-" and sys.stdin is not None:
            prompt = f"{option.removeprefix('--').replace('-', ' ').capitalize()}: "
            saved = getpass.getpass(prompt) if has_terminal() else sys.stdin.buffer.read()
        elif scheme == "env":
            saved = os.environ.get(where, "")
        elif scheme == "file":
            saved = Path(os.path.expanduser(where)).read_bytes()
        else:
            raise click.BadParameter(f"Give {SOURCES}, never the value itself.", param_hint=option)
    except (OSError, ValueError, EOFError) as error:
        reason = getattr(error, "strerror", None) or type(error).__name__
        raise_detached(click.BadParameter(f"It cannot be read: {reason}.", param_hint=option))
    try:
        value: str | bytes = unquote(saved if isinstance(saved, str) else decode_saved(saved))
    except UnicodeDecodeError:
        value = saved
    if not value:
        raise click.BadParameter("The value is empty or not set.", param_hint=option)
    return value
