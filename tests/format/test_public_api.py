"""Pins the public names, arguments, report fields and command flags. A new one is added to public_api.txt."""

import dataclasses
import importlib
import inspect
import typing
from pathlib import Path

import click
import pytest

from checkpoint_vault.cli import main
from tests.servers.common import need_module

MODULES = ["", ".ag_ui", ".backends", ".config", ".foundry", ".keys", ".maintenance", ".masking", ".testing"]
PINNED = (Path(__file__).parent / "public_api.txt").read_text().splitlines()


def describe_function(name, function):
    yield f"{name} {'async ' * inspect.iscoroutinefunction(function)}function"
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        where = f"argument {place}" if each.kind is each.POSITIONAL_OR_KEYWORD else each.kind.description
        if each.name != "self":
            yield f"{name} {where} {each.name}" + ("" if each.default is each.empty else f" = {each.default!r}")


def describe_report(name, hint):
    for part in typing.get_args(hint):
        yield from describe_report(name, part)
    if dataclasses.is_dataclass(hint):
        for field, inner in typing.get_type_hints(hint).items():
            yield f"{name}.{field}"
            yield from describe_report(f"{name}.{field}", inner)


def describe_module(name):
    module = importlib.import_module(name)
    for public in module.__all__:
        value, path = getattr(module, public), f"{name}:{public}"
        if not inspect.isclass(value):
            yield from describe_function(path, value)
            yield from describe_report(f"{path} report", inspect.signature(value).return_annotation)
        elif issubclass(value, Exception):
            yield f"{path} extends {value.__base__.__name__}"
        else:
            yield f"{path} class"
            for member, function in inspect.getmembers(value, inspect.isfunction):
                public_member = not member.startswith(("_", "test_", "after_fork"))
                wanted = public_member or member in ("__init__", "__enter__", "__aenter__")
                if wanted and function.__module__.startswith("checkpoint_vault"):
                    yield from describe_function(f"{path}.{member}", function)


def describe_command(name, command):
    yield f"command:{name}"
    for each in command.params:
        traits = {"required": each.required, "repeats": each.multiple or each.nargs < 0, each.envvar: each.envvar}
        spelling = " ".join(each.opts) if isinstance(each, click.Option) else each.name.upper()
        yield " ".join([f"command:{name} {spelling}", *(trait for trait, holds in traits.items() if holds)])
    for inner, subcommand in getattr(command, "commands", {}).items():
        yield from describe_command(f"{name} {inner}", subcommand)


def still_holds(pinned, today):
    """A pinned argument may have gained a default, or become optional or repeatable. Calls to it work as before."""
    loosened = {pinned, pinned.replace(" required", "")}
    loosened |= {f"{line} repeats" for line in loosened}
    return any(line in loosened or line.startswith(f"{pinned} = ") for line in today)


def check(today, prefix):
    pinned = {line for line in PINNED if line.startswith(prefix)}
    assert today - pinned == set()
    assert [line for line in pinned - today if not still_holds(line, today)] == []


@pytest.mark.parametrize("module", [f"checkpoint_vault{name}" for name in MODULES])
def test_names_and_arguments(module):
    for name, package in {"foundry": "agent_framework_foundry_hosting", "ag_ui": "agent_framework_ag_ui"}.items():
        if module.endswith(name):
            need_module(package)
    check(set(describe_module(module)), f"{module}:")


def test_commands_and_flags():
    check(set(describe_command("checkpoint-vault", main.commands)), "command:")
