"""Masks for logs and traces, which are stored too. What they give out is for operators, never for a tenant."""

import contextlib
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from .detect import MASK, WITHHELD, Detector, hint_of
from .errors import SetupError
from .vault import Vault

__all__ = ["LogFilter", "SpanExporter"]

_STANDARD_FIELDS = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}
_DEEPEST = 16


class LogFilter(logging.Filter):
    """Masks a log record's message, arguments, traceback and `extra` fields. Add it to each handler.

    On a logger, a filter sees only that logger's own records. It changes the record itself, so handlers that come later
    get it masked too. A record that cannot be masked goes on with its text withheld.
    """

    def __init__(self, vault: Vault) -> None:
        super().__init__()
        self._mask = _mask_of(vault)

    def filter(self, record: logging.LogRecord) -> bool:
        try:
            self._mask_message(record)
            self._mask_traceback(record)
        except Exception:
            record.msg, record.args = WITHHELD, ()
            record.exc_info = record.exc_text = record.stack_info = None
        fields = vars(record)
        fields |= {name: _masked(fields[name], self._mask, name) for name in fields.keys() - _STANDARD_FIELDS}
        if "message" in fields:  # an earlier handler has formatted it
            record.message = record.getMessage()
        return True

    def _mask_message(self, record: logging.LogRecord) -> None:
        """Keep the arguments apart if that gives the masked text, since formatters such as uvicorn's unpack them."""
        masked = self._mask(record.getMessage())
        record.msg, record.args = _masked(record.msg, self._mask), _masked(record.args, self._mask)
        with contextlib.suppress(Exception):
            if self._mask(text := record.getMessage()) == text and text.count(MASK) >= masked.count(MASK):
                return
        record.msg, record.args = masked, ()

    def _mask_traceback(self, record: logging.LogRecord) -> None:
        """A traceback that holds a credential goes on as masked text, without the exception object."""
        text = logging.Formatter().formatException(record.exc_info) if record.exc_info else record.exc_text
        if text and (masked := self._mask(text)) != text:
            record.exc_info, record.exc_text = None, masked
        record.stack_info = record.stack_info and self._mask(record.stack_info)


class SpanExporter:
    """An OpenTelemetry span exporter that gives `exporter` masked copies: name, attributes, events, links and status.

    A value that cannot be masked is withheld, and a span that cannot be copied is dropped.
    """

    def __init__(self, exporter: Any, vault: Vault) -> None:
        if not callable(getattr(exporter, "export", None)):
            raise SetupError("The first argument must be a span exporter. Pass it first and the vault second.")
        self._exporter, self._mask = exporter, _mask_of(vault)

    def export(self, spans: Sequence[Any]) -> Any:
        copies = []
        for span in spans:
            with contextlib.suppress(Exception):
                copies.append(self._copy(span))
        return self._exporter.export(copies)

    def shutdown(self) -> None:
        self._exporter.shutdown()

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        return bool(self._exporter.force_flush(timeout_millis))

    def _copy(self, span: Any) -> object:
        from opentelemetry.sdk.trace import Event, ReadableSpan  # whoever has a span to export has the SDK
        from opentelemetry.trace import Link, Status

        def masked(value: object) -> Any:
            return _masked(value, self._mask)

        return ReadableSpan(
            name=masked(span.name),
            context=span.context,
            parent=span.parent,
            resource=span.resource,
            attributes=masked(span.attributes),
            events=[Event(masked(each.name), masked(each.attributes), each.timestamp) for each in span.events],
            links=[Link(each.context, masked(each.attributes)) for each in span.links],
            kind=span.kind,
            status=Status(span.status.status_code, masked(span.status.description)),
            start_time=span.start_time,
            end_time=span.end_time,
            instrumentation_scope=span.instrumentation_scope,
        )


def _mask_of(vault: Vault) -> Callable[[str], str]:
    if not callable(getattr(vault, "mask", None)):
        raise SetupError(f"Expected a Vault, not a {type(vault).__name__}. Open one with Vault(location, key=...).")
    return lambda text: vault.mask(text)


def _masked(value: Any, mask: Callable[[str], str], name: object = None, depth: int = 0) -> Any:
    """Return a masked copy of plain data. Any other object stays, unless its text holds a credential."""
    try:
        if value is None or isinstance(value, bool | int | float):
            return value
        if isinstance(value, str):
            return MASK if _is_named_credential(value, name) else mask(value)
        if depth > _DEEPEST:
            return WITHHELD
        if isinstance(value, Mapping):
            return {_masked(key, mask): _masked(item, mask, key, depth + 1) for key, item in value.items()}
        if type(value) in (list, tuple):
            return type(value)(_masked(item, mask, name, depth + 1) for item in value)
        texts = (str(value), repr(value))
        return value if all(mask(text) == text for text in texts) else mask(texts[0])
    except Exception:
        return WITHHELD


def _is_named_credential(value: str, name: object) -> bool:
    return bool(hint := hint_of(name)) and any(each.kind == "named-value" for each in Detector().findings(value, hint))
