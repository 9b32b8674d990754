"""Reads the value that `find` and `replace` are given. No error repeats what was typed, which may be the value."""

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
    """Text loses the white space, quotes and byte order mark around it. Other bytes are taken as they are."""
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
        raise click.BadParameter("What it names is empty or not set.", param_hint=option)
    return value
