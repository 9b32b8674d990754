"""Writes a command's audit log to a file, because on the command line no application sets up logging."""

import contextlib
import json
import logging
import os
from collections.abc import Iterator

from .._audit import ATTRIBUTES, LOGGER
from .._files import open_to_append
from ..errors import SetupError
from ..maintenance.access import iso

_VARIABLE = "CHECKPOINT_VAULT_AUDIT_LOG"


class _JsonLines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return json.dumps({"time": iso(record.created), **{name: getattr(record, name) for name in ATTRIBUTES}})


@contextlib.contextmanager
def audit_log() -> Iterator[None]:
    """Append audit events as JSON lines to the file in `CHECKPOINT_VAULT_AUDIT_LOG`, if that is set.

    If the file has to be created, only its owner has access.
    """
    with contextlib.ExitStack() as stack:
        if path := os.path.expanduser(os.environ.get(_VARIABLE, "")):
            try:
                descriptor = open_to_append(path)
            except OSError as error:
                raise SetupError(f"The file in {_VARIABLE} cannot be written: {error.strerror}. Correct it.") from None
            handler = logging.StreamHandler(stack.enter_context(open(descriptor, "a", encoding="ascii")))
            handler.setFormatter(_JsonLines())
            stack.callback(LOGGER.setLevel, LOGGER.level)
            stack.callback(LOGGER.removeHandler, handler)
            LOGGER.setLevel(logging.INFO)
            LOGGER.addHandler(handler)
        yield
