"""The audit log, spans and metrics."""

import dataclasses
import logging
import subprocess
import sys

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import SpanProcessor, TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from checkpoint_vault import UnprotectableError, VaultedCheckpointStorage, _audit
from checkpoint_vault._audit import Event
from tests.support.data import TOKEN, checkpoint

LOGGER = "checkpoint_vault.audit"


def fail():
    with pytest.raises(KeyError), Event("load", kind="session", owner_id="s\n1"):
        raise KeyError("hunter2")


@pytest.fixture
def tracing(monkeypatch):
    provider = TracerProvider(shutdown_on_exit=False)
    monkeypatch.setattr(_audit, "_tracer", provider.get_tracer("test"))
    return provider


def test_each_operation_is_one_log_record(caplog):
    caplog.set_level(logging.INFO, LOGGER)
    with Event("save", kind="checkpoint", scope="a", owner_id="c1") as event:
        event.workflow, event.record_id, event.count = "w", "r1", 2
    fail()
    names = ("levelname", "action", "outcome", "kind", "scope", "workflow", "owner_id", "record_id", "count")
    assert [tuple(getattr(record, name) for name in names) for record in caplog.records] == [
        ("INFO", "save", "ok", "checkpoint", "a", "w", "c1", "r1", 2),
        ("WARNING", "load", "KeyError", "session", "", "", "s\n1", "", 0),
    ]
    assert caplog.messages[1] == r"load KeyError kind='session' owner_id='s\n1'"


def test_failures_alone_can_be_asked_for(caplog):
    caplog.set_level(logging.WARNING, LOGGER)
    with Event("save"):
        fail()
    assert [record.outcome for record in caplog.records] == ["KeyError"]


def test_nothing_is_printed_unasked():
    code = """
import contextlib, logging
from checkpoint_vault._audit import Event
for configure in (lambda: None, logging.basicConfig):
    configure()
    with contextlib.suppress(KeyError), Event("load"):
        raise KeyError
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True)
    assert (done.stdout, done.stderr) == (b"", b"")


def test_spans_nest_and_hold_no_error_text(tracing):
    exporter = InMemorySpanExporter()
    tracing.add_span_processor(SimpleSpanProcessor(exporter))
    with Event("prune"):
        fail()
    inner, outer = exporter.get_finished_spans()
    assert (inner.name, inner.parent.span_id) == ("checkpoint_vault.load", outer.context.span_id)
    assert (inner.status.is_ok, outer.status.is_ok) == (False, True)
    assert inner.attributes["error.type"] == "KeyError"
    assert "hunter2" not in inner.to_json()


def test_the_metric_has_no_ids(monkeypatch):
    reader = InMemoryMetricReader()
    meter = MeterProvider([reader], shutdown_on_exit=False).get_meter("test")
    monkeypatch.setattr(_audit, "_durations", meter.create_histogram("duration"))
    fail()
    fail()
    with _audit.Event("save", scope="acme"):
        pass
    failed, worked = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics[0].data.data_points
    assert failed.count == 2
    assert failed.attributes == {"action": "load", "outcome": "KeyError", "kind": "session", "error.type": "KeyError"}
    assert worked.attributes == {"action": "save", "outcome": "ok", "kind": ""}


@pytest.mark.parametrize("hook", ["on_start", "on_end"])
def test_listeners_that_raise_change_nothing(hook, tracing, caplog, monkeypatch):
    calls = []

    def broken(*_, **__):
        calls.append(1)
        raise RuntimeError

    caplog.set_level(logging.INFO, LOGGER)
    # Some versions of the SDK also log a processor's error.
    monkeypatch.setattr(caplog.handler, "emit", lambda record: record.name == LOGGER and broken())
    tracing.add_span_processor(type("Broken", (SpanProcessor,), {hook: broken})())
    with Event("save"):
        pass
    fail()
    assert len(calls) == 4


async def test_a_wrapper_works_under_a_handler_that_raises(storage, caplog, monkeypatch):
    seen = []

    def broken(record):
        seen.append((record.action, record.outcome, record.workflow, record.record_id, TOKEN in str(vars(record))))
        raise RuntimeError

    caplog.set_level(logging.INFO, LOGGER)
    monkeypatch.setattr(caplog.handler, "emit", broken)
    await storage.save(checkpoint())
    assert (await storage.load("c1")).state["token"].get_secret_value() == TOKEN
    assert await storage.delete("c1")
    used = [(action, "ok", "flow", seen[0][3], False) for action in ("save", "load")]
    assert seen == [*used, ("delete", "ok", "", "", False)]
    assert len(seen[0][3]) == 32


@pytest.mark.parametrize("field", ["checkpoint_id", "workflow_name"])
async def test_a_secret_in_a_refused_saves_id_is_withheld(bare, vault, encrypt_state, caplog, field):
    caplog.set_level(logging.INFO, LOGGER)
    refused = dataclasses.replace(checkpoint(), **{field: f"run-{TOKEN}"})
    with pytest.raises(UnprotectableError):
        await VaultedCheckpointStorage(bare, vault, encrypt_state=encrypt_state).save(refused)
    [logged] = caplog.records
    assert (logged.outcome, logged.workflow, logged.owner_id) == ("UnprotectableError", "<secret>", "<secret>")
    assert TOKEN not in str(vars(logged))
