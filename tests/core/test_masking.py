"""Masks for logs and traces."""

import base64
import io
import json
import logging
import subprocess
import sys
from urllib.parse import quote

import pytest
from agent_framework import InMemoryCheckpointStorage, SecretString
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.trace import Link, StatusCode

from checkpoint_vault import SetupError, Vault, VaultedCheckpointStorage
from checkpoint_vault.detect import Detector, KnownValues
from checkpoint_vault.masking import LogFilter, SpanExporter
from tests.core.models import Box
from tests.detect.test_known import PEM, SPELLINGS, K
from tests.stores.places import github_token
from tests.support.data import files_holding, round_trip
from tests.support.pages import ROOT

PLAIN = "purple-walrus-dishwasher"


@pytest.fixture
def log(vault):
    vault.mark_secret(PLAIN)
    logger, handler = logging.Logger("app"), logging.StreamHandler(io.StringIO())
    handler.addFilter(LogFilter(vault))
    logger.addHandler(handler)
    logger.handler, logger.text = handler, handler.stream.getvalue
    return logger


def test_only_the_credential_is_replaced(vault):
    vault.mark_secret(PLAIN)
    text = f"é {PLAIN}, {github_token()} and --password hunter2!x, twice: {PLAIN}."
    assert vault.mask(text) == "é [REDACTED], [REDACTED] and --password [REDACTED], twice: [REDACTED]."
    assert vault.mask(vault.mask(text)) == vault.mask(text)


@pytest.mark.parametrize("secret", [K, PLAIN, PEM], ids=["symbols", "plain", "lines"])
@pytest.mark.parametrize("spelling", [name for name in SPELLINGS if name != "bytes"])
def test_an_encoded_copy_goes_with_its_run(vault, secret, spelling):
    vault.mark_secret(secret)
    masked = vault.mask(f"before: {SPELLINGS[spelling](secret)} :after")
    known = KnownValues()
    known.add_secrets([secret])
    assert (masked.startswith("before: "), masked.endswith(" :after"), known.holds(masked)) == (True, True, False)


def test_a_finding_is_masked_inside_json_and_between_colour_codes(vault):
    assert (
        vault.mask(json.dumps({"password": 'ab"cd\\12345', "user": "ann"}))
        == '{"password": "[REDACTED]", "user": "ann"}'
    )
    token = github_token()
    assert token[10:] not in vault.mask(f"got {token[:10]}\x1b[0m{token[10:]} back")


def test_overlapping_values_leave_no_end_and_short_ones_are_left(vault):
    for value in ("abcdefgh-1234", "1234-ijklmnop", "short"):
        vault.mark_secret(value)
    assert vault.mask("a short abcdefgh-1234-ijklmnop") == "a short [REDACTED]"


async def test_every_scopes_values_are_masked(vault, vault_path, key, encrypt_state):
    inner = InMemoryCheckpointStorage()
    state = [SecretString(PLAIN), f"please use {PLAIN} today"]
    await round_trip(VaultedCheckpointStorage(inner, vault, scope="acme", encrypt_state=encrypt_state), state)
    with Vault(vault_path, key=key) as restarted:
        await VaultedCheckpointStorage(inner, restarted, scope="acme", encrypt_state=encrypt_state).load("c1")
        assert vault.mask(state[1]) == restarted.mask(state[1]) == "please use [REDACTED] today"


def test_arguments_extras_and_tracebacks(log):
    log.handler.setFormatter(logging.Formatter("%(message)s %(detail)s", defaults={"detail": ""}))
    log.info("%s and %r, %d%%", PLAIN, ValueError(quote(PLAIN + "/")), 5)
    log.info("%(one)s", {"one": [PLAIN]}, extra={"detail": {"password": "hunter2!x", "n": PLAIN}})
    log.info("password=%s or %s%s", "hunter2!x", PLAIN[:9], PLAIN[9:])
    log.info(RuntimeError(PLAIN))
    try:
        raise KeyError("outer") from ValueError(base64.b64encode(PLAIN.encode()))
    except KeyError:
        log.exception("failed", stack_info=True)
    assert ("walrus" in log.text(), "hunter2" in log.text(), "cHVycGxl" in log.text()) == (False, False, False)
    assert all(word in log.text() for word in ("5%", "KeyError: 'outer'", "ValueError", "Stack (most recent"))


def test_a_formatter_still_gets_its_arguments_and_a_clean_exception(log):
    records = []
    log.handler.emit = records.append
    log.error("%s %d", f"/path?q={PLAIN}", 200, exc_info=(error := ValueError("clean")))
    assert (records[0].args, records[0].exc_info[1]) == (("/path?q=[REDACTED]", 200), error)


@pytest.mark.parametrize(
    "value",
    [
        ["mysql", "--password", "hunter2!x"],
        [(b"x-api-key", b"hunter2!x")],
        {"password": b"hunter2!x"},
        [{"name": "DB_PASSWORD", "value": "hunter2!x"}],
        {"http.request.header.authorization": ["Token hunter2!x"]},
    ],
)
def test_names_count_as_in_a_save(log, value):
    log.handler.setFormatter(logging.Formatter("%(message)s %(detail)s"))
    log.info("%s %r", 1, value, extra={"detail": "it was hunter2!x"})
    assert ("hunter2" in log.text(), log.text().count("[REDACTED]")) == (False, 2)


def test_what_other_handlers_read_is_masked_and_keeps_its_shape(log):
    records, loop = [], {}
    loop["a"] = loop["b"] = loop
    log.handler.emit = records.append
    log.info('%s "%s %s" %d', "host", "/a?secret=", "HTTP/1.1", 200)
    log.info("%s %s", 1, loop, extra={"object": Box(PLAIN), "clean": (clean := Box("x"))}, exc_info=KeyError(PLAIN))
    assert (len(records[0].args), records[1].args[1] is loop, records[1].clean is clean) == (4, True, True)
    assert (records[1].exc_info[0].__name__, str(records[1].exc_info[1])) == ("KeyError", "'[REDACTED]'")
    assert PLAIN not in json.dumps(records[1].object, default=vars)


def test_a_long_run_beside_an_encoded_copy_ends(vault):
    assert "Zq81" not in vault.mask(json.dumps({"image": "aB3" * 100_000, "note": vault.mark_secret(K)}))


def test_what_cannot_be_masked_is_withheld(log, vault, monkeypatch):
    log.info("%d", PLAIN)
    monkeypatch.delattr(Detector, "matches")
    log.info("any %s", PLAIN)
    assert (log.text().count("withheld"), "walrus" in log.text(), "withheld" in vault.mask("text")) == (2, False, True)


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


def test_wrong_arguments(vault):
    for make in (lambda: LogFilter("vault.db"), lambda: SpanExporter(vault, InMemorySpanExporter())):
        with pytest.raises(SetupError):
            make()


@pytest.mark.parametrize("is_masked", [True, False])
def test_an_agent_with_sensitive_telemetry_and_debug_logging(tmp_path, is_masked):
    """In a process of its own, since the framework's telemetry can be set up only once."""
    tokens = {"pasted": github_token(), "minted": PLAIN, "folder": str(tmp_path), "is_masked": is_masked}
    command = [sys.executable, "-m", "tests.core.traced_agent"]
    seen = json.loads(subprocess.check_output(command, input=json.dumps(tokens), text=True, cwd=ROOT))

    assert seen["tool"] == [tokens["pasted"]] * 2
    assert [token in seen["model"] for token in (tokens["pasted"], PLAIN)] == [True, True]
    for token in (tokens["pasted"], PLAIN):
        assert {path.name for path in files_holding(tmp_path, token)} == (set() if is_masked else {"spans", "log"})
