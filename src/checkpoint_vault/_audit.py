"""Reports each operation as a log record, a span and a metric, with only ids, counts and durations."""

import contextlib
import logging
import time
from contextvars import Token
from dataclasses import dataclass, field
from types import TracebackType
from typing import Self

from opentelemetry import context, metrics, trace

LOGGER = logging.getLogger("checkpoint_vault.audit")
_tracer = trace.get_tracer("checkpoint_vault")
_durations = metrics.get_meter("checkpoint_vault").create_histogram(
    "checkpoint_vault.operation.duration",
    unit="s",
    description="How long a save, load, delete or maintenance command took.",
    explicit_bucket_boundaries_advisory=[0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 60],
)
_DETAILS = ("kind", "scope", "workflow", "owner_id", "record_id", "count", "form", "dry_run")
ATTRIBUTES = ("action", "outcome", *_DETAILS, "seconds")


@dataclass(slots=True)
class Event:
    """A context manager that reports one operation when its `with` block ends.

    The block may set fields as it learns them. An exception from a log handler, tracer or meter is ignored. If the
    operation fails, only the error's class name is reported, because its text may hold a secret.
    """

    action: str
    kind: str = ""
    scope: str = ""
    workflow: str = ""
    owner_id: str = ""
    record_id: str | None = ""
    count: int = 0
    form: str = ""
    dry_run: bool = False
    _started: float = field(default=0.0, init=False)
    _span: trace.Span = field(default=trace.INVALID_SPAN, init=False)
    _token: Token[context.Context] | None = field(default=None, init=False)

    def __enter__(self) -> Self:
        with contextlib.suppress(Exception):
            self._span = _tracer.start_span(f"checkpoint_vault.{self.action}")
            if self._span.is_recording():
                self._token = context.attach(trace.set_span_in_context(self._span))
        self._started = time.perf_counter()
        return self

    def __exit__(self, error_type: type[BaseException] | None, error: object, traceback: TracebackType | None) -> None:
        seconds = time.perf_counter() - self._started
        outcome = "ok" if error_type is None else error_type.__name__
        for report in (self._log, self._measure, self._end_span):
            with contextlib.suppress(Exception):
                report(outcome, seconds)

    def _log(self, outcome: str, seconds: float) -> None:
        # Log only if the application asked for audit logs. Otherwise the root logger's default level would let each
        # failure through as a WARNING, although the caller already gets the error.
        if (LOGGER.isEnabledFor(logging.INFO) or LOGGER.level or LOGGER.handlers) and LOGGER.hasHandlers():
            details = self._details()
            text = "".join(f" {name}={value!r}" for name, value in details.items() if value)
            level = logging.INFO if outcome == "ok" else logging.WARNING
            extra = {"action": self.action, "outcome": outcome, "seconds": seconds, **details}
            LOGGER.log(level, "%s %s%s", self.action, outcome, text, extra=extra)

    def _measure(self, outcome: str, seconds: float) -> None:
        # No ids: each distinct set of attributes is a time series of its own.
        attributes = {"action": self.action, "outcome": outcome, "kind": self.kind}
        attributes |= {"form": self.form} if self.form else {}
        _durations.record(seconds, attributes if outcome == "ok" else attributes | {"error.type": outcome})

    def _end_span(self, outcome: str, seconds: float) -> None:
        if self._token is not None:
            context.detach(self._token)
            details = {"action": self.action, "outcome": outcome, **self._details()}
            self._span.set_attributes({f"checkpoint_vault.{name}": value for name, value in details.items()})
            if outcome != "ok":
                self._span.set_status(trace.StatusCode.ERROR)
                self._span.set_attribute("error.type", outcome)
            self._span.end()

    def _details(self) -> dict[str, str | int | bool]:
        return {name: "" if (value := getattr(self, name)) is None else value for name in _DETAILS}
