"""The mask for the standard library's logging."""

import contextlib
import logging
from collections.abc import Mapping

from ..detect import MASK, WITHHELD
from ..vault import Vaults, indexes_of
from .data import DataMasker

_STANDARD_FIELDS = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}
_TRACE_FIELDS = ("exc_info", "exc_text", "stack_info")


class LogFilter(logging.Filter):
    """A logging filter that masks secrets in a log record's message, arguments, exception and `extra` fields.

    Add it to each handler, because a filter on a logger sees only that logger's own log records. It changes the log
    record in place, so later handlers get the masked one too. If masking fails, the log record is still emitted, with
    its text withheld.
    """

    def __init__(self, vault: Vaults) -> None:
        super().__init__()
        indexes_of(vault)
        self._vault = vault

    def filter(self, record: logging.LogRecord) -> bool:
        fields = vars(record)
        extra = {name: fields[name] for name in fields.keys() - _STANDARD_FIELDS}
        traces = {name: fields[name] for name in _TRACE_FIELDS}
        try:
            message = record.getMessage()
            masker = DataMasker(indexes_of(self._vault), [message, record.msg, record.args, *traces.values()], extra)
            fields |= {name: masker.value(value) for name, value in (extra | traces).items()}
            message = _mask_message(record, message, masker)
        except Exception:
            fields |= dict.fromkeys(extra, WITHHELD) | dict.fromkeys(traces)
            message, record.msg, record.args = WITHHELD, WITHHELD, ()
        if "message" in fields:  # an earlier handler has formatted it
            record.message = message
        return True


def _mask_message(record: logging.LogRecord, message: str, masker: DataMasker) -> str:
    """Mask the message and each argument, and return the masked message.

    The number of arguments is kept, since uvicorn's formatter unpacks them.
    """
    masked: str = masker.text(message)
    template, arguments = record.msg, record.args
    record.msg, record.args = masker.value(template), masker.value(arguments)
    if masked is message and record.msg is template and record.args is arguments:
        return masked
    if isinstance(record.msg, Mapping) and not arguments:  # structlog's and JSON formatters need it to stay a dict
        return record.getMessage()
    with contextlib.suppress(Exception):
        if record.getMessage() == masked:
            return masked
    # A credential spans arguments, or an object was replaced. Use the masked text as the message, and let a `%.0s`
    # consume each argument without printing it.
    arguments = record.args if isinstance(record.args, tuple) else ()
    record.args = tuple(each if not isinstance(each, str) or each in masked else MASK for each in arguments)
    record.msg = masked.replace("%", "%%") + "%.0s" * len(arguments) if arguments else masked
    return masked
