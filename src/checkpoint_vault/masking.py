"""Masks secrets in logs and traces, which are stored too.

Show the masked output only to operators. What is masked could tell one tenant that it guessed another's secret.
"""

import contextlib
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from .detect import MASK, WITHHELD, Detector, Index, mask, named_texts
from .errors import SetupError
from .vault import Vaults, indexes_of

__all__ = ["LogFilter", "SpanExporter"]

_STANDARD_FIELDS = frozenset(vars(logging.makeLogRecord({}))) | {"message", "asctime"}
_OBJECT_DEPTH = 2
"""How far the attributes of objects in `extra` are searched, since a formatter may write those."""


class LogFilter(logging.Filter):
    """A logging filter that masks secrets in a log record's message, arguments, traceback and `extra` fields.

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
        try:
            message = record.getMessage()
            trace = logging.Formatter().formatException(record.exc_info) if record.exc_info else record.exc_text
            masker = _Masker(indexes_of(self._vault), [[message], [trace], record.args, extra])
            fields |= {name: masker.value(value, _OBJECT_DEPTH) for name, value in extra.items()}
            _mask_message(record, message, masker)
            _mask_traceback(record, trace, masker)
        except Exception:
            fields |= dict.fromkeys(extra, WITHHELD)
            record.msg, record.args = WITHHELD, ()
            record.exc_info = record.exc_text = record.stack_info = None
        if "message" in fields:  # an earlier handler has formatted it
            record.message = record.getMessage()
        return True


def _mask_message(record: logging.LogRecord, message: str, masker: "_Masker") -> None:
    """Mask the message and each argument. The number of arguments is kept, since uvicorn's formatter unpacks them."""
    masked = masker.text(message)
    record.msg, record.args = masker.value(record.msg), masker.value(record.args)
    with contextlib.suppress(Exception):
        if record.getMessage() == masked:
            return
    # A credential spans arguments, or an object was replaced. Use the masked text as the message, and let a `%.0s`
    # consume each argument without printing it.
    arguments = record.args if isinstance(record.args, tuple) else ()
    record.args = tuple(each if not isinstance(each, str) or each in masked else MASK for each in arguments)
    record.msg = masked.replace("%", "%%") + "%.0s" * len(arguments) if arguments else masked


def _mask_traceback(record: logging.LogRecord, trace: str | None, masker: "_Masker") -> None:
    """Mask the log record's traceback and stack.

    If the traceback holds a credential, the exception is replaced by a new one that has the masked traceback as a note.
    """
    if trace and (masked := masker.text(trace)) != trace:
        record.exc_text = masked
        if record.exc_info:
            original = record.exc_info[1]
            stand_in = type(type(original).__name__, (Exception,), {})(masker.text(str(original)))
            stand_in.add_note(masked)
            record.exc_info = type(stand_in), stand_in, None
    record.stack_info = record.stack_info and masker.text(record.stack_info)


class SpanExporter:
    """An OpenTelemetry span exporter that masks secrets in each span and passes the result to `exporter`.

    It masks the name, attributes, events, links and status, and leaves the original span unchanged. A value that cannot
    be masked is withheld, and a span that cannot be rebuilt is dropped.
    """

    def __init__(self, exporter: Any, vault: Vaults) -> None:
        if not callable(getattr(exporter, "export", None)):
            raise SetupError("The first argument must be a span exporter. Pass it first and the vault second.")
        indexes_of(vault)
        self._exporter, self._vault = exporter, vault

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

        attributes = [each.attributes for each in (span, *span.events, *span.links)]
        masked = _Masker(indexes_of(self._vault), attributes).value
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


class _Masker:
    """Masks the parts of one log record or span. A credential that is found anywhere in `parts` is masked in all."""

    def __init__(self, indexes: Sequence[Index], parts: object) -> None:
        detector, texts = Detector(), set(named_texts(_as_data(parts, 0, {})))
        self._indexes = indexes
        self._found = {each.credential for text, hint in texts for each in detector.matches(text, hint)}
        self._texts: dict[str, str] = {}
        self._copies: dict[int, tuple[object, object]] = {}

    def text(self, text: str) -> str:
        if text not in self._texts:
            self._texts[text] = mask(text, self._indexes, self._found)
        return self._texts[text]

    def value(self, value: Any, object_depth: int = 0) -> Any:
        """Return `value` itself if it holds no credential, and otherwise a masked version.

        A mapping, list or tuple is rebuilt with masked items. Any other object is replaced by its masked `str`.
        """
        texts = (str(text) for text, _ in named_texts(_as_data(value, object_depth, {})))
        if all(self.text(text) == text for text in texts):
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = value, "..."  # for data that holds itself
            if isinstance(value, Mapping):
                copy: object = {self.value(key): self.value(item, object_depth) for key, item in value.items()}
            elif type(value) in (list, tuple):
                copy = type(value)(self.value(item, object_depth) for item in value)
            else:
                copy = self.text(value if isinstance(value, str) else str(value))
            self._copies[id(value)] = value, copy
        return self._copies[id(value)][1]


def _as_data(value: Any, object_depth: int, seen: dict[int, object]) -> object:
    """Convert `value` to dicts, lists and texts that can be searched.

    An object becomes its `str`, its `repr` and, for `object_depth` levels, its attributes.
    """
    if value is None or isinstance(value, str | bytes | int | float):
        return value
    if id(value) in seen:
        return None
    seen[id(value)] = value
    if isinstance(value, Mapping):
        return {
            key if isinstance(key, str | bytes) else repr(key): _as_data(item, object_depth, seen)
            for key, item in value.items()
        }
    if type(value) in (list, tuple):
        return [_as_data(item, object_depth, seen) for item in value]
    attributes = getattr(value, "__dict__", None) if object_depth else None
    return [[str(value)], [repr(value)], _as_data(attributes, object_depth - 1, seen)]
