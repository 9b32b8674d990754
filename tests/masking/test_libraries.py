"""Masks with the real structlog, loguru and Sentry."""

import io
import json
import logging
import subprocess
import sys
import traceback

import pytest

from checkpoint_vault import masking
from checkpoint_vault.detect import Detector
from tests.core.models import Box
from tests.servers.common import need_module
from tests.support.pages import ROOT

PLAIN = "purple-walrus-dishwasher"


@pytest.fixture
def mask_event(vault):
    vault.mark_secret(PLAIN)
    return masking.processor(vault)


@pytest.fixture
def structlog():
    return need_module("structlog")


def fail(variable):
    raise ValueError(len(variable))


def test_structlog_by_itself(structlog, mask_event):
    out, nested = io.StringIO(), {"headers": [{"note": PLAIN, "port": 443}], "box": Box(PLAIN), "set": {PLAIN}}
    chain = [structlog.processors.add_log_level, mask_event, structlog.processors.JSONRenderer(default=vars)]
    structlog.wrap_logger(structlog.PrintLogger(out), chain).info(f"sent {PLAIN}", request=nested, count=3)
    line = json.loads(out.getvalue())
    assert (line["event"], line["level"], line["count"]) == ("sent [REDACTED]", "info", 3)
    assert (line["request"]["headers"], PLAIN in out.getvalue()) == ([{"note": "[REDACTED]", "port": 443}], False)
    assert nested["headers"][0]["note"] == PLAIN


@pytest.mark.parametrize("mask", ["processor", "filter"])
def test_structlog_through_its_formatter(structlog, vault, mask_event, mask):
    formatter, handler = structlog.stdlib.ProcessorFormatter, logging.StreamHandler(out := io.StringIO())
    chain = [
        formatter.remove_processors_meta,
        *[mask_event][: mask == "processor"],
        structlog.processors.JSONRenderer(),
    ]
    handler.setFormatter(formatter(processors=chain))
    if mask == "filter":
        handler.addFilter(masking.LogFilter(vault))
    (logger := logging.Logger("app")).addHandler(handler)
    structlog.wrap_logger(logger, [formatter.wrap_for_formatter]).info("sent", to={"a": [PLAIN], "pw": "turkey"})
    logger.info("plain %s", PLAIN)
    assert list(map(json.loads, out.getvalue().splitlines())) == [
        {"event": "sent", "to": {"a": ["[REDACTED]"], "pw": "[REDACTED]"}},
        {"event": "plain [REDACTED]"},
    ]


@pytest.mark.parametrize("is_masked", [True, False])
@pytest.mark.parametrize("renderer", ["dict", "console"])
def test_a_structlog_renderer_that_prints_variables(structlog, mask_event, renderer, is_masked):
    def with_variables(file, info):
        file.writelines(traceback.TracebackException(*info, capture_locals=True).format())

    as_dict = structlog.processors.ExceptionRenderer(structlog.tracebacks.ExceptionDictTransformer(show_locals=True))
    chain = {
        "dict": [as_dict, structlog.processors.JSONRenderer()],
        "console": [structlog.dev.ConsoleRenderer(colors=False, exception_formatter=with_variables)],
    }[renderer]
    log = structlog.wrap_logger(structlog.PrintLogger(out := io.StringIO()), [*[mask_event][:is_masked], *chain])
    try:
        fail(PLAIN)
    except ValueError:
        log.exception("failed")
    assert all(word in out.getvalue() for word in ("ValueError", "test_libraries.py", "fail"))
    assert (PLAIN in out.getvalue()) is not is_masked


def test_an_event_that_cannot_be_masked(mask_event, monkeypatch):
    monkeypatch.delattr(Detector, "matches")
    event = mask_event(None, "error", {"event": PLAIN, "exc_info": ValueError(PLAIN)})
    assert (list(event), "withheld" in event["event"], mask_event({"message": PLAIN}, {})) == (["event"], True, None)


@pytest.mark.parametrize("diagnose", [True, False])
def test_loguru_leaks_only_with_diagnose(vault, diagnose):
    """It shortens the variables that it prints, so that a mask meets only a part of a secret."""
    logger, lines, padded = need_module("loguru").logger, [], "." * 105 + vault.mark_secret(PLAIN)
    sink = logger.add(lambda line: lines.append(vault.mask(line)), diagnose=diagnose)
    try:
        fail(padded)
    except ValueError:
        logger.exception("sent {}", PLAIN)
    finally:
        logger.remove(sink)
    assert ("sent [REDACTED]" in lines[0], "ValueError: 129" in lines[0], "walrus" in lines[0]) == (
        True,
        True,
        diagnose,
    )


_SENTRY = """
import json, sys, sentry_sdk, sentry_sdk.logger
from checkpoint_vault import Vault, masking
from tests.masking.sentry import offline_options

def fail(variable, count):
    raise ExceptionGroup("many", [*map(ValueError, range(15)), KeyError(variable["nested"][0])])

vault, kept = Vault(":memory:"), []
mask = masking.processor(vault)
sentry_sdk.init(before_send=mask, before_send_log=mask, **offline_options(kept))
secret = vault.mark_secret(input())
sentry_sdk.add_breadcrumb(message=f"got {secret}")
try:
    fail({"nested": [secret]}, 3)
except ExceptionGroup:
    sentry_sdk.capture_exception()
sentry_sdk.logger.info("used {what}", what=secret)
sentry_sdk.flush()
print(*kept, sep="\\n")
"""


def test_a_sentry_event_with_variables_and_a_group():
    """In a process of its own, since the SDK patches the standard library."""
    need_module("sentry_sdk")
    sent = subprocess.check_output([sys.executable, "-c", _SENTRY], input=PLAIN, text=True, cwd=ROOT)
    event = json.loads(sent.splitlines()[0])
    assert "used [REDACTED]" in sent
    errors = {each["type"]: each for each in event["exception"]["values"]}
    variables = errors["ExceptionGroup"]["stacktrace"]["frames"][-1]["vars"]
    assert variables == {"variable": {"nested": ["'[REDACTED]'"]}, "count": "3"}
    assert (event["breadcrumbs"]["values"][-1]["message"], len(event["event_id"])) == ("got [REDACTED]", 32)
    assert ("[REDACTED]" in errors["KeyError"]["value"], PLAIN in sent) == (True, False)
