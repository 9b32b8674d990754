"""The entry point: runs a command, and turns its report or error into output and an exit code."""

import contextlib
import dataclasses
import errno
import logging
import os
import re
import sys
import traceback
from collections.abc import Sequence

import click

from ..errors import VaultError
from .audit_log import audit_log
from .console import Console
from .inspect_commands import find, list_records, replace, scan, show, verify
from .key_commands import init, key_group, keygen, rotate, status
from .move_commands import backup, copy, migrate
from .options import examples
from .remove_commands import erase, expire, gc, prune
from .reports import lines_of

SUCCESS, FINDINGS, FAILURE = 0, 1, 2


@click.group(
    commands=[
        *(init, key_group, keygen, rotate, status),
        *(find, list_records, replace, scan, show, verify),
        *(erase, expire, gc, prune),
        *(backup, copy, migrate),
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog=examples(
        "init --vault vault.db --key file:root.key",
        "rotate --vault vault.db --key file:root.key --new-key file:new.key",
        "scan checkpoints",
    ),
)
@click.version_option(package_name="checkpoint-vault", message="%(prog)s %(version)s")
def commands() -> None:
    """Manage a vault and its keys, without running the application.

    The exit code is 0 for success, 1 for findings or work left over, and 2 when the command could not run.
    """


def main(arguments: Sequence[str] | None = None) -> int:
    """Run `checkpoint-vault`, and return its exit code."""
    given = list(sys.argv[1:] if arguments is None else arguments)
    console = Console(as_json="--json" in given)  # a usage error can come before the option is parsed
    logging.root.addHandler(console)
    try:
        return _run(given, console)
    except OSError:
        # The output is closed or full. Redirect it to the null device, or Python would try to flush it again at exit
        # and print a traceback.
        with contextlib.suppress(OSError), open(os.devnull, "w") as nowhere:
            os.dup2(nowhere.fileno(), sys.stdout.fileno())
        return FAILURE
    finally:
        logging.root.removeHandler(console)


def _run(arguments: list[str], console: Console) -> int:
    try:
        with commands.make_context("checkpoint-vault", arguments, obj=console) as context, audit_log():
            report = commands.invoke(context)
        if console.as_json:
            console.show_json({"ok": report.ok, **dataclasses.asdict(report)})
        else:
            console.show(lines_of(report))
        return SUCCESS if report.ok else FINDINGS
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        console.complain(*error.format_message().splitlines())
        return FAILURE
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "checkpoint-vault"
        kind, message = "UsageError", f"{_explain_usage(error)} See `{path} --help`."
    except VaultError as error:
        kind, message = type(error).__name__, str(error)
    except KeyboardInterrupt:
        kind, message = "Interrupted", "Interrupted. Run the same command again to finish."
    except BrokenPipeError:
        raise
    except OSError as error:
        if sys.platform == "win32" and error.errno == errno.EINVAL and error.filename is None:
            raise  # Windows reports a closed pipe as EINVAL
        kind, message = "OSError", f"{error.strerror or type(error).__name__}. Check the paths and the disk."
    except Exception as error:
        console.complain(*"".join(traceback.format_tb(error.__traceback__)).splitlines())
        kind = "InternalError"
        message = f"Unexpected {type(error).__name__}, whose text is withheld as it may hold a secret. This is a bug."
    console.complain(f"Error: {message}")
    if console.as_json:
        console.show_json({"ok": False, "error": {"type": kind, "message": message}})
    return FAILURE


def _explain_usage(error: click.UsageError) -> str:
    """Return a message for a usage error that does not repeat the arguments.

    Several of click's own messages quote an argument, which may be a pasted key or a URL with its password.
    """
    group = error.ctx.command if error.ctx and isinstance(error.ctx.command, click.Group) else None
    if isinstance(error, click.NoSuchOption):
        plain = re.fullmatch(r"--[a-z-]{1,20}", error.option_name)
        message = error.format_message().rstrip(".") if plain else "An option is unknown"
        message += "" if message.endswith(("?", ")")) else "."
        return f"{message} Options go after the command's name." if group else message
    if isinstance(error, click.BadParameter | click.BadOptionUsage | click.BadArgumentUsage):
        return error.format_message()
    if group:
        is_adopt = "'adopt'" in str(error)
        gone = " `adopt` is gone: a restored folder needs nothing, and a moved one `gc --store`." if is_adopt else ""
        return f"Give one of these commands: {', '.join(sorted(group.commands))}.{gone}"
    return "There are too many arguments. They are not shown, as one may be a key."
