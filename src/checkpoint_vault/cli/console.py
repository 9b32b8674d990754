"""Everything that the command writes passes through here, with control characters escaped."""

import json
import logging
import sys
from collections.abc import Iterable
from typing import TextIO

from .._text import printable

_BAR = 30


class Console(logging.Handler):
    """Reports go to standard output. Errors, warnings and progress go to standard error."""

    def __init__(self, *, as_json: bool) -> None:
        super().__init__(logging.WARNING)
        self.as_json = as_json
        self._percent: int | None = None

    def show(self, lines: Iterable[str]) -> None:
        self._write(sys.stdout, lines)

    def show_json(self, document: dict[str, object]) -> None:
        self.show(json.dumps(document, indent=2).splitlines())

    def complain(self, *lines: str) -> None:
        self._write(sys.stderr, lines)

    def emit(self, record: logging.LogRecord) -> None:
        # Service clients log requests and credentials' errors, which nobody has checked for secrets.
        if record.name.partition(".")[0] == "checkpoint_vault":
            self.complain(f"Warning: {record.getMessage()}")

    def progress(self, share: float) -> None:
        """The bar starts at the first call, so it never covers a passphrase prompt."""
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
            for line in lines:
                print(printable(line).encode(encoding, "backslashreplace").decode(encoding), file=stream)
            stream.flush()
