"""Help, mistakes, terminals and pipes."""

import contextlib
import logging
import os
import signal
import subprocess
import sys
from importlib.metadata import version

import click
import pytest

from checkpoint_vault import maintenance
from checkpoint_vault.cli.main import commands, main
from checkpoint_vault.keys import PassphraseKey
from tests.support.data import TOKEN
from tests.support.platforms import needs_posix

PROGRAM = [sys.executable, "-m", "checkpoint_vault.cli"]
PASTED = {
    "base64": "q83vEjRWeJCrze8SNFZ4kKvN7xI0VniQq83vEjRWeJA=",
    "leading dashes": "--3vEjRWeJCrze8SNFZ4kKvN7xI0VniQq83vEjRWeJA=",
    "hex": "9f3b" * 16,
    "url": "mysql://app:EjRWeJCrze8S@127.0.0.1/vault",
    "connection string": "host=127.0.0.1 password=EjRWeJCrze8S",
}
MISTAKES = [
    "{}",
    "key {}",
    "--key {} status",
    "status USUAL {}",
    "status USUAL --keys={}",
    "status USUAL --json={}",
    "status --vault={}",
    "init --vault={} --key file:root.key",
    "rotate --vault vault.db --key={}",
    "rotate --vault vault.db --key=env:{}",
    "rotate USUAL --new-key={}",
    "key add USUAL -- {}",
    "key remove USUAL -- {}",
    "verify USUAL -- {}",
    "gc checkpoints USUAL --grace={}",
    "backup USUAL -- {}",
    "copy USUAL --to={}",
    "scan -- {}",
    "migrate checkpoints USUAL --import={}",
    "list USUAL --kind={}",
    "show USUAL -- {}",
    "find USUAL --value={}",
    "find USUAL --value=env:{}",
    "find USUAL --value=file:{}",
    "find USUAL --value=env:HOME -- {}",
    "replace USUAL --value=env:HOME --new-value={}",
    "prune checkpoints USUAL --keep={}",
    "backup new.db USUAL --folder={}",
]


def paths(group=commands, *above):
    yield above
    for name, command in group.commands.items():
        yield from paths(command, *above, name) if isinstance(command, click.Group) else [(*above, name)]


@pytest.mark.parametrize("path", list(paths()), ids=" ".join)
def test_every_help_has_an_example(cli, path):
    assert " ".join(["    checkpoint-vault", *path]) in cli(*path, "--help").out.partition("Examples:")[2]


def test_version_and_no_arguments(cli):
    assert cli("--version").out == f"checkpoint-vault {version('checkpoint-vault')}\n"
    assert "Commands:" in cli(code=2).err


@pytest.mark.parametrize("pasted", PASTED)
def test_a_pasted_key_or_password_is_never_echoed_and_never_becomes_a_file_name(cli, site, pasted):
    before = site.snapshot()
    for mistake in MISTAKES:
        words = mistake.replace("USUAL", "--vault vault.db --key file:root.key").split()
        result = cli(*(word.format(PASTED[pasted]) for word in words), code=2)
        assert result.err.startswith("Error: "), mistake
        assert not [part for part in ("EjRWeJCrze8S", "9f3b9f3b") if part in result.out + result.err], mistake
    assert site.snapshot() == before


def test_usage_errors_say_what_to_do_and_honour_json(cli):
    assert "--vault" in cli("status", "--vualt", "x", code=2).err
    assert "after the command's name" in cli("--vault", "x", "status", code=2).err
    assert "rotate, scan" in cli("rotat", code=2).err
    assert "FOLDER" in cli("gc", "--vault", "x", "--json", code=2).json["error"]["message"]


def test_a_bug_and_a_clients_log_show_no_text(site, monkeypatch, capsys):
    secret = "hunter2"

    def broken(_):
        logging.getLogger("some.client").error("password %s", secret)
        raise ValueError(secret)

    monkeypatch.setattr(maintenance, "status", broken)
    assert main(["status", *site.options]) == 2
    text = "".join(capsys.readouterr())
    assert ("ValueError" in text, secret in text) == (True, False)


def test_a_closed_pipe_is_quiet(site):
    reading, writing = os.pipe()
    os.close(reading)
    result = subprocess.run([*PROGRAM, "status", *site.options], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert (result.returncode, result.stderr) == (2, b"")


def test_a_narrow_encoding_escapes_what_it_cannot_show(site):
    maintenance.add_key(site.vault, f"file:{site.root}/\u9375", key=site.key)
    environment = os.environ | {"PYTHONIOENCODING": "ascii"}
    result = subprocess.run([*PROGRAM, "status", *site.options], env=environment, capture_output=True, check=True)
    assert b"\\u9375" in result.stdout


@contextlib.contextmanager
def at_a_terminal(*arguments):
    ours, theirs = os.openpty()
    streams = {"stdin": theirs, "stderr": theirs, "stdout": subprocess.PIPE}
    # A shell starts background jobs with SIGINT ignored, and children inherit that.
    session = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen([*PROGRAM, *arguments], **session, **streams) as process:
        os.close(theirs)

        def read(until=None):
            screen = b""
            with contextlib.suppress(OSError):
                while not (until and screen.endswith(until)) and (more := os.read(ours, 1000)):
                    screen += more
            return screen

        try:
            yield process, read, lambda typed: os.write(ours, typed)
        finally:
            process.kill()
            os.close(ours)


@needs_posix("pseudo-terminal that Python can open")
def test_a_terminal_is_asked_for_the_new_passphrase_and_then_shows_progress(cli, site):
    assert cli("verify", *site.options).err == ""
    with at_a_terminal("rotate", *site.options, "--new-key", "passphrase:") as (process, read, type_):
        for prompt in (b"New passphrase: ", b"to confirm: "):
            assert read(prompt).endswith(prompt)
            type_(b"four random words here\n")
        screen, out = read(), process.stdout.read()
        assert process.wait() == 0
    assert (b"#] 100%" in screen, b"random" in screen + out, b"%" in out) == (True, False, False)
    site.assert_loads(key=PassphraseKey("four random words here"))


@needs_posix("pseudo-terminal that Python can open")
def test_ctrl_c_gives_one_line_and_no_traceback(site):
    before = site.snapshot()
    with at_a_terminal("rotate", *site.options, "--new-key", "passphrase:") as (process, read, _):
        read(b"New passphrase: ")
        process.send_signal(signal.SIGINT)
        assert read().strip() == b"Error: Interrupted. Run the same command again to finish."
        assert process.wait() == 2
    assert site.snapshot() == before


@needs_posix("pseudo-terminal that Python can open")
def test_a_terminal_is_asked_for_both_values_and_shows_neither(site):
    arguments = ["replace", str(site.folder), "--value", "-", "--new-value", "-", "--yes", *site.options]
    with at_a_terminal(*arguments) as (process, read, type_):
        screen = b""
        for prompt, typed in ((b"Value: ", f"{TOKEN}-c0\n"), (b"New value: ", "successor\n")):
            screen += read(prompt)
            type_(typed.encode())
        screen += read() + process.stdout.read()
        assert process.wait() == 0
    assert (TOKEN.encode() in screen, b"successor" in screen) == (False, False)
    assert site.load("c0").state["token"].get_secret_value() == "successor"
