"""The masks for OpenTelemetry. They subclass the SDK's exporters, as `configure_otel_providers` ignores other types."""

import contextlib
import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

from opentelemetry.sdk._logs import ReadableLogRecord
from opentelemetry.sdk._logs import export as logs
from opentelemetry.sdk.trace import Event, ReadableSpan
from opentelemetry.sdk.trace import export as spans
from opentelemetry.trace import Link, Status

from ..errors import SetupError
from ..vault import Vaults, indexes_of
from .data import DataMasker

_COUNTS = ("dropped_attributes", "dropped_events", "dropped_links")
_LOG_FIELDS = ("body", "attributes", "event_name", "exception")


class _Exporter:
    def __init__(self, exporter: Any, vault: Vaults) -> None:
        if not callable(getattr(exporter, "export", None)):
            raise SetupError("The first argument must be an exporter. Pass it first and the vault second.")
        indexes_of(vault)
        self._exporter, self._vault = exporter, vault

    def shutdown(self, *arguments: Any, **options: Any) -> None:  # later releases of the SDK pass a time-out
        self._exporter.shutdown(*arguments, **options)

    def force_flush(self, timeout_millis: int = 30_000) -> bool:
        flush = getattr(self._exporter, "force_flush", None)  # the log exporters of older SDKs have none
        return flush is None or bool(flush(timeout_millis))

    def _export(self, batch: Sequence[Any], masked: Callable[[Any], object]) -> Any:
        copies = []
        for item in batch:
            with contextlib.suppress(Exception):
                copies.append(masked(item))
        return self._exporter.export(copies)


class SpanExporter(_Exporter, spans.SpanExporter):
    """An OpenTelemetry span exporter that masks secrets in each span and passes the result to `exporter`.

    It masks the name, attributes, events, links and status, and leaves the original span unchanged. A text that cannot
    be masked is withheld, and a span that cannot be rebuilt is dropped.
    """

    def export(self, spans: Sequence[ReadableSpan]) -> Any:
        return self._export(spans, self._masked)

    def _masked(self, span: ReadableSpan) -> object:
        texts = [span.name, span.status.description, *(each.name for each in span.events)]
        attributes = [each.attributes for each in span.events] + [each.attributes for each in span.links]
        mask = DataMasker(indexes_of(self._vault), [*texts, span.attributes, *attributes]).value
        return _like(
            span,
            ReadableSpan,
            name=mask(span.name),
            context=span.context,
            parent=span.parent,
            resource=span.resource,
            attributes=mask(span.attributes),
            events=[_like(each, Event, mask(each.name), mask(each.attributes), each.timestamp) for each in span.events],
            links=[_like(each, Link, each.context, mask(each.attributes)) for each in span.links],
            kind=span.kind,
            status=Status(span.status.status_code, mask(span.status.description)),
            start_time=span.start_time,
            end_time=span.end_time,
            instrumentation_scope=span.instrumentation_scope,
        )


class LogExporter(_Exporter, logs.LogRecordExporter):
    """An OpenTelemetry log exporter that masks secrets in each log event and passes the result to `exporter`.

    With sensitive telemetry on, the framework emits each message as such an event, which no logging filter sees. This
    masks the body, attributes and name, and leaves the original unchanged. A text that cannot be masked is withheld,
    and an event that cannot be rebuilt is dropped.
    """

    def export(self, batch: Sequence[ReadableLogRecord]) -> Any:
        return self._export(batch, self._masked)

    def _masked(self, event: ReadableLogRecord) -> object:
        record = copy.copy(event.log_record)
        fields = {name: getattr(record, name) for name in _LOG_FIELDS if hasattr(record, name)}
        mask = DataMasker(indexes_of(self._vault), list(fields.values())).value
        for name, value in fields.items():
            setattr(record, name, mask(value))
        return _like(event, ReadableLogRecord, record, event.resource, event.instrumentation_scope, event.limits)


def _like(original: object, cls: type, /, *arguments: object, **options: object) -> object:
    """Build a `cls`, and copy onto it the counts of dropped items in `original`, which no SDK constructor accepts."""
    made = _with_counts(cls)(*arguments, **options)
    vars(made).update({name: getattr(original, name) for name in _COUNTS if hasattr(original, name)})
    return made


@functools.cache
def _with_counts(cls: type) -> type:
    return type(cls.__name__, (cls,), {name: 0 for name in _COUNTS if hasattr(cls, name)})
