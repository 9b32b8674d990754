"""Masks for a text, and for the standard library's logging."""

import base64
import io
import json
import logging
import random
import subprocess
import sys
import traceback
from urllib.parse import quote

import pytest
from agent_framework import InMemoryCheckpointStorage, SecretString

from checkpoint_vault import SetupError, Vault, VaultedCheckpointStorage
from checkpoint_vault.detect import Detector, KnownValues, named_texts
from checkpoint_vault.masking import LogFilter, SpanExporter, processor
from tests.core.models import Box
from tests.detect.field_cases import CASES, filled
from tests.detect.test_known import PEM, SPELLINGS, K
from tests.stores.places import github_token
from tests.support.data import round_trip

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


@pytest.mark.parametrize("encrypt_state", [True, False])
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


def test_wrong_arguments(vault):
    for make in (lambda: LogFilter("vault.db"), lambda: processor("vault.db"), lambda: SpanExporter(vault, vault)):
        with pytest.raises(SetupError):
            make()


def test_only_the_exporters_need_the_sdk():
    code = """
import sys
sys.modules["opentelemetry.sdk"] = None
from checkpoint_vault import SetupError, Vault, masking
masking.LogFilter(vault := Vault(":memory:")), masking.processor(vault)
try:
    masking.LogExporter
except SetupError as error:
    print(error)
"""
    assert "Install opentelemetry-sdk" in subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.parametrize("kind", CASES)
def test_what_a_save_suspects_is_masked(vault, kind):
    chance, mask_event, suspected = random.Random(1), processor(vault), 0
    for value, credential in (filled(case, chance) for case in CASES[kind] for _ in range(5)):
        texts = dict(sorted(named_texts(value), key=lambda pair: pair[1]))
        if {text for text in texts if credential in text} <= Detector().select(texts).keys():
            assert credential not in str(mask_event({"field": value}, {}))
            suspected += 1
    assert suspected >= 4 * len(CASES[kind])


@pytest.mark.parametrize(
    "template",
    [
        "sign in as admin with password {} and tell me",
        "Kennwort: {}, danke",
        "mysql -u app -p{} orders; mysql -u root -p{} mysql",
        "user=ann&pin={}&next=home",
        "<passcode>{}</passcode>",
        "db.example:5432:app:ann:{}\n",
        "CREATE USER r IDENTIFIED BY '{}';",
        "host,password,port\nweb,{},80\ndb,,5432\n\nThat is all, folks",
    ],
)
def test_the_rest_of_a_suspected_line_is_kept(vault, template):
    masked = vault.mask(template.format("granitemaple", "harborfalcon"))
    assert masked == vault.mask(masked) == template.format("[REDACTED]", "[REDACTED]")


def test_a_long_suspected_value_is_masked_to_its_end(vault):
    assert vault.mask(f"my key is {random.Random(1).randbytes(600).hex()} now") == "my key is [REDACTED] now"


def test_a_suspected_word_is_masked_only_where_it_stands_for_the_value(vault):
    event = {"event": "the level is low", "password": "level", "given": ["level"], "level": "info"}
    assert processor(vault)(event, {}) == event | {"password": "[REDACTED]", "given": ["[REDACTED]"]}


def test_many_credentials_and_their_copies(vault):
    values = [f"hunter{number}!x" for number in range(3000)]
    text = "".join(f"password={each}\n" for each in values) + "." * 200 + " ".join(["", *values, quote(values[7])])
    assert vault.mask(text) == "password=[REDACTED]\n" * 3000 + "." * 200 + " [REDACTED]" * 3001


def test_a_text_that_would_take_too_long_is_withheld(vault):
    assert "withheld" in vault.mask(f"password={'a' * 50_000}1! {'a' * 100_000}")


@pytest.mark.parametrize("secret", [PLAIN, "hunter2!x-ray", 'pass"word-\u00e9-with-escapes'])
def test_a_secret_that_is_cut_off_is_masked(vault, secret):
    vault.mark_secret(secret)
    for whole in (secret, json.dumps(secret)[1:-1]):
        for length in range(10, len(whole)):
            for lead in range(8):
                assert secret[:4] not in vault.mask(f"{'.' * lead} {whole[:length]}")
    assert vault.mask(f"got {secret[:11]}...") == "got [REDACTED]..."


def test_a_harmless_start_of_a_secret_is_kept(vault):
    vault.mark_secret("postgresql://app@db.example/orders")
    for text in ("postgresql", "postgresql://other", "postgresql://app@db is down"):
        assert vault.mask(text) == text


@pytest.mark.parametrize("text", ["clean", PLAIN])
def test_an_argument_is_printed_for_the_message_and_once_more(log, text):
    calls = []

    class Costly:
        def __repr__(self):
            calls.append(1)
            return text

    log.handler.emit = lambda record: None
    log.info("%r", [{"nested": Costly()}])
    assert len(calls) == 2


class QuietError(Exception):
    def __str__(self):
        return "nothing to see"


def noted(text):
    (error := ValueError("plain")).add_note(text)
    return error


def linked(**links):
    error = ValueError("plain")
    for name, value in links.items():
        setattr(error, name, value)
    return error


def looped(text):
    group = ExceptionGroup("both", [member := ValueError(text)])
    member.__context__ = group
    return group


def reachable(error, seen):
    """Return all that any formatter could print: every argument, note, link, member and variable."""
    if error is None or id(error) in seen:
        return []
    seen.add(id(error))
    frames = [(frame.f_locals, frame.f_back) for frame, _ in traceback.walk_tb(error.__traceback__)]
    links = (error.__cause__, error.__context__, *getattr(error, "exceptions", ()))
    return [str(error), error.args, vars(error), frames, *(reachable(each, seen) for each in links)]


@pytest.mark.parametrize(
    "make",
    [
        QuietError,
        noted,
        looped,
        lambda text: OSError(2, "No such file", text),
        lambda text: linked(__cause__=QuietError(text)),
        lambda text: linked(__context__=KeyError(text), __suppress_context__=True),
        lambda text: linked(url=text),
        lambda text: ExceptionGroup("many", [*map(ValueError, range(15)), ValueError(text)]),
        lambda text: BaseExceptionGroup("outer", [KeyboardInterrupt(), ExceptionGroup("inner", [noted(text)])]),
    ],
)
def test_a_stand_in_prints_like_its_exception_and_leads_to_no_secret(log, make):
    def fail(variable):
        raise make(variable)

    records = []
    log.handler.emit = records.append
    try:
        fail(PLAIN)
    except BaseException as error:
        log.exception("failed")
        original = error
    shown, real = ("".join(traceback.format_exception(each)) for each in (records[0].exc_info[1], original))
    assert shown.splitlines() == [
        line.replace(PLAIN, "[REDACTED]") for line in real.splitlines() if line.strip(" |~^") or "^" not in line
    ]
    assert [PLAIN in str(reachable(each, set())) for each in (records[0].exc_info[1], original)] == [False, True]


def test_a_line_of_source_that_holds_a_secret_is_left_out(log):
    try:
        len("purple-walrus-dishwasher") / 0
    except ZeroDivisionError:
        log.exception("failed")
    assert ("walrus" in log.text(), "test_masking.py" in log.text()) == (False, True)
