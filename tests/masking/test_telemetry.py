"""Masks for OpenTelemetry, and an agent that is set up as docs/masks.md says."""

import json
import logging
import subprocess
import sys

import pytest
from opentelemetry.sdk._logs import LoggerProvider
from opentelemetry.sdk._logs.export import InMemoryLogRecordExporter, SimpleLogRecordProcessor
from opentelemetry.sdk.trace import SpanLimits, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link, StatusCode

from checkpoint_vault.masking import LogExporter, LogFilter, SpanExporter
from tests.servers.common import need_module
from tests.support.pages import ROOT

PLAIN = "purple-walrus-dishwasher"


def test_every_part_of_a_span(vault):
    vault.mark_secret(PLAIN)
    provider, kept = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(SpanExporter(kept, vault)))
    tracer = provider.get_tracer("app")
    link = Link(tracer.start_span("other").get_span_context(), {"why": PLAIN})
    attributes = {"one": f"use {PLAIN}", "many": [PLAIN, "b"], "count": 3, "db.password": "hunter2!x"}
    with pytest.raises(ValueError, match=PLAIN), tracer.start_as_current_span(PLAIN, None, links=[link]) as span:  # noqa: PT012
        span.set_attributes(attributes)
        raise ValueError(PLAIN)
    [masked] = kept.get_finished_spans()
    assert masked.attributes == {
        "one": "use [REDACTED]",
        "many": ("[REDACTED]", "b"),
        "count": 3,
        "db.password": "[REDACTED]",
    }
    assert (masked.status.status_code, len(masked.events), PLAIN in masked.to_json()) == (StatusCode.ERROR, 1, False)
    assert (span.attributes["one"], provider.force_flush()) == (f"use {PLAIN}", True)


def test_a_span_over_its_limits(vault):
    vault.mark_secret(PLAIN)
    limits = SpanLimits(max_attributes=1, max_span_attributes=1, max_events=1, max_links=1, max_attribute_length=20)
    provider, kept = TracerProvider(span_limits=limits), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(SpanExporter(kept, vault)))
    attributes = dict.fromkeys("abc", f"use {PLAIN}")  # releases of the SDK differ in which one they keep
    with provider.get_tracer("app").start_as_current_span("work", attributes=attributes) as span:
        for _ in range(4):
            span.add_event("step", attributes)
            span.add_link(span.get_span_context(), attributes)
    [masked] = kept.get_finished_spans()
    assert (masked.dropped_events, masked.dropped_links) == (3, 3)
    for part in (masked, *masked.events, *masked.links):
        assert (list(part.attributes.values()), part.dropped_attributes) == (["use [REDACTED]"], 2)


@pytest.mark.filterwarnings("ignore:Log record attributes were dropped")
def test_every_part_of_a_log_event(vault, monkeypatch):
    vault.mark_secret(PLAIN)
    monkeypatch.setenv("OTEL_ATTRIBUTE_COUNT_LIMIT", "1")
    provider, kept, unmasked = LoggerProvider(), InMemoryLogRecordExporter(), InMemoryLogRecordExporter()
    for exporter in (LogExporter(kept, vault), unmasked):
        provider.add_log_record_processor(SimpleLogRecordProcessor(exporter))
    body = {"calls": [{"arguments": json.dumps({"given": PLAIN}), "index": 0}]}
    provider.get_logger("app").emit(body=body, attributes={"first": PLAIN, "last": PLAIN}, event_name=f"got {PLAIN}")
    [masked], [original] = kept.get_finished_logs(), unmasked.get_finished_logs()
    assert (original.to_json().count(PLAIN), masked.dropped_attributes, provider.force_flush()) == (3, 1, True)
    assert masked.to_json() == original.to_json().replace(PLAIN, "[REDACTED]")


def test_the_handler_that_exports_the_first_argument_of_an_exception(vault):
    class QuietError(Exception):
        def __str__(self):
            return "nothing to see"

    provider, kept, logger = LoggerProvider(), InMemoryLogRecordExporter(), logging.Logger("app")
    provider.add_log_record_processor(SimpleLogRecordProcessor(kept))
    handler = need_module("opentelemetry.instrumentation.logging.handler").LoggingHandler(logger_provider=provider)
    handler.addFilter(LogFilter(vault))
    logger.addHandler(handler)
    try:
        raise QuietError(vault.mark_secret(PLAIN))
    except QuietError:
        logger.exception("failed")
    [event] = kept.get_finished_logs()
    attributes = event.log_record.attributes
    assert (attributes["exception.type"], attributes["exception.message"]) == ("QuietError", "[REDACTED]")
    assert ("raise QuietError" in attributes["exception.stacktrace"], PLAIN in event.to_json()) == (True, False)


@pytest.mark.parametrize("channels", [["spans", "events", "lines"], ["sentry"]], ids=["telemetry", "sentry"])
def test_a_marked_value_leaves_an_agent_by_no_way(channels):
    """In a process of its own, since telemetry can be set up only once. An unmarked value takes the same path."""
    libraries = [need_module(name).__name__ for name in ("sentry_sdk", "structlog") if "sentry" in channels]
    given = {"marked": PLAIN, "unmarked": "yellow-badger-teapot", "libraries": libraries}
    command = [sys.executable, "-m", "tests.masking.traced_agent"]
    done = subprocess.run(command, input=json.dumps(given), text=True, cwd=ROOT, capture_output=True)
    assert done.returncode == 0, done.stderr
    seen = json.loads(done.stdout) | {"lines": done.stderr}

    assert seen["tool"] == [f"{PLAIN} {given['unmarked']}"] * 2
    assert [name for name in seen if "walrus" in str(seen[name])] == ["tool", "model"]
    for channel in channels:
        for step in ("prompt", "result", "exception") if channel in ("spans", "events") else ("exception",):
            assert f"{step} [REDACTED] {given['unmarked']}" in seen[channel], (channel, step)
