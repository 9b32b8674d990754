"""Writes the command's output, with control characters escaped."""

import json
import logging
import shlex
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from .._text import printable
from ..maintenance.records import RecordRow

_BAR = 30


def row_line(row: RecordRow) -> str:
    """Return a row's fields as one line, quoted so that a shell would split it into the same fields."""
    return "  ".join(map(shlex.quote, vars(row).values()))


class Console(logging.Handler):
    """Writes reports to standard output, and errors, warnings and progress to standard error."""

    def __init__(self, *, as_json: bool) -> None:
        super().__init__(logging.WARNING)
        self.as_json = as_json
        self._has_rows = False
        self._percent: int | None = None

    def show(self, lines: Iterable[str]) -> None:
        self._write(sys.stdout, lines)

    def show_json(self, document: dict[str, object]) -> None:
        """Write the report or the error as JSON. If `show_rows` has begun the JSON object, this completes it."""
        if self._has_rows:
            rest = {name: value for name, value in document.items() if name != "records"}
            self.show(["  ],", *json.dumps(rest, indent=2).splitlines()[1:]])
        else:
            self.show(json.dumps(document, indent=2).splitlines())

    def show_rows(self, rows: Sequence[RecordRow]) -> None:
        """Write a report's `records` as they are found."""
        if not self.as_json:
            self.show(map(row_line, rows))
        elif rows:
            lines = [f"    {json.dumps(vars(row))}" for row in rows]
            opening = ["    ,"] if self._has_rows else ["{", '  "records": [']
            self.show([*opening, *(f"{line}," for line in lines[:-1]), lines[-1]])
            self._has_rows = True

    def complain(self, *lines: str) -> None:
        self._write(sys.stderr, lines)

    def emit(self, record: logging.LogRecord) -> None:
        # Show only this package's warnings. Service clients log requests and sign-in errors, which may hold secrets.
        if record.name.partition(".")[0] == "checkpoint_vault" and record.name != "checkpoint_vault.audit":
            self.complain(f"Warning: {record.getMessage()}")

    def progress(self, share: float) -> None:
        """Draw a progress bar if standard error is a terminal. `share` is from 0 to 1.

        Nothing is drawn before the first call, so the bar never covers a passphrase prompt. `click.progressbar` cannot
        be erased, so the rows and warnings that come meanwhile would start in the middle of its line.
        """
        percent = int(share * 100)
        if percent != self._percent and sys.stderr is not None and sys.stderr.isatty():
            self._percent = percent
            print(f"\r[{'#' * int(share * _BAR):<{_BAR}}] {percent:3}%", end="", file=sys.stderr, flush=True)

    def _write(self, stream: TextIO | None, lines: Iterable[str]) -> None:
        if self._percent is not None:
            self._percent = None
            print(f"\r{'':{_BAR + 7}}\r", end="", file=sys.stderr, flush=True)
        if stream is not None:
            encoding = stream.encoding or "utf-8"
            text = "".join(f"{printable(line)}\n" for line in lines)
            stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
            stream.flush()
