"""Helpers that the commands share: auditing, opening the vault, and reading its records in pages.

A command takes an open `Vault` or a vault's location. Only `init` creates a vault.
"""

import contextlib
import functools
import inspect
import os
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar, cast

from .._audit import Event
from ..errors import SetupError
from ..stores import Protector, protector_of
from ..vault import (
    TRUST_SECONDS,
    Address,
    CheckedBackend,
    Keys,
    Records,
    Vault,
    records_of,
    resolve_keys,
    shared_records_of,
)

Target = Vault | Address
Progress = Callable[[float], object]
Page = list[tuple[str, bytes]]
"""A batch of encrypted records, as (record id, record) pairs."""

LONGEST_SAVE = 3600
"""The longest that a save is assumed to take, in seconds. An unfinished save that is older counts as killed."""
_SLACK = 0.25

F = TypeVar("F", bound=Callable[..., Any])


def command(action: str, *, count: str = "") -> Callable[[F], F]:
    """Return a decorator that reports each call of a command to the audit log.

    Args:
        action: The command's name in the audit log.
        count: The field of the command's report whose value, or length, is logged as the count.
    """

    def decorate(function: F) -> F:
        signature = inspect.signature(function)

        def begin(event: Event, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
            given = kwargs | signature.bind(*args, **kwargs).arguments
            has_wrapper = "wrapper" in given and "storage" not in given  # `migrate_storage` also takes a bare storage
            scopes = [each.scope for each in protectors_of(given["wrapper"])] if has_wrapper else []
            for name, ending in (("scope", ""), ("scope_prefix", "*")):
                names = given.get(name)
                scopes += (
                    f"{each}{ending}" for each in (names if isinstance(names, list | tuple) else [names]) if each
                )
            event.scope = ", ".join(dict.fromkeys(scopes))

        def end(event: Event, report: Any) -> Any:
            value = getattr(report, count) if count else 0
            event.count = value if isinstance(value, int) else len(value)
            event.dry_run = getattr(report, "dry_run", False)
            return report

        def run(*args: Any, **kwargs: Any) -> Any:
            with Event(action) as event:
                begin(event, args, kwargs)
                try:
                    return end(event, function(*args, **kwargs))
                finally:  # so that this process sees a change at once, and not after five seconds
                    for vault in (each for each in (*args, *kwargs.values()) if isinstance(each, Vault)):
                        shared_records_of(vault).forget()

        async def run_async(*args: Any, **kwargs: Any) -> Any:
            with Event(action) as event:
                begin(event, args, kwargs)
                return end(event, await function(*args, **kwargs))

        return cast(F, functools.wraps(function)(run_async if inspect.iscoroutinefunction(function) else run))

    return decorate


def one_or_many(given: Any) -> list[Any]:
    """Return an argument that may be one value, several values or `None`, as a list."""
    if given is None:
        return []
    return list(given) if isinstance(given, Iterable) and not isinstance(given, str | os.PathLike) else [given]


def protectors_of(wrappers: object) -> list[Protector[Any]]:
    """Return the `Protector` of a wrapper, or of each wrapper in a list, bound to its current scope."""
    given = wrappers if isinstance(wrappers, list | tuple) else [wrappers]
    return [protector_of(each) for each in {id(each): each for each in given}.values()]


async def opened_protectors(wrappers: object) -> list[Protector[Any]]:
    """Return the wrappers' protectors, with their vault opened.

    Raises `SetupError` unless they all use the same vault.
    """
    protectors = protectors_of(wrappers)
    for protector in protectors:
        await protector.open()
    if len({records_of(protector.vault).header.vault_id for protector in protectors}) != 1:
        raise SetupError("Give a wrapper, or a list of wrappers that use the same vault.")
    return protectors


@contextlib.contextmanager
def backend_of(vault: Target) -> Iterator[CheckedBackend]:
    """Yield the vault's back end, which needs no key. If it is opened here, it is closed afterwards."""
    if isinstance(vault, Vault):
        yield records_of(vault).backend
    else:
        with contextlib.closing(CheckedBackend(vault)) as backend:
            yield backend


@contextlib.contextmanager
def unlocked(vault: Target, key: Keys | None) -> Iterator[Records]:
    """Yield the vault's `Records`, unlocked with `key`. Without `key`, an open `Vault` is used as it is."""
    if isinstance(vault, Vault) and key is None:
        yield records_of(vault)
    else:
        providers = resolve_keys(key)
        with backend_of(vault) as backend:
            yield Records(backend, providers, create=False)


@contextlib.contextmanager
def opened_vault(vault: Target, key: Keys | None) -> Iterator[Vault]:
    """Yield the `Vault`. If it is opened here, it is closed afterwards."""
    if isinstance(vault, Vault):
        yield vault
    else:
        with Vault(vault, key=key) as opened:
            yield opened


def wait_for_workers() -> None:
    """Sleep until every worker's cached records have expired, so that all workers see the changes made so far."""
    time.sleep(TRUST_SECONDS + _SLACK)


def pages(backend: CheckedBackend, progress: Progress | None) -> Iterator[Page]:
    """Yield the vault's records a page at a time, and report progress after each page.

    Record ids are random and come in order, so a page's last id shows the progress without counting the records.
    """
    for page in backend.pages():
        yield page
        if progress is not None:
            with contextlib.suppress(ValueError):
                progress(int(page[-1][0][:4], 16) / 0x10000)
    if progress is not None:
        progress(1.0)


def ago(age: timedelta, name: str) -> float:
    """Return the Unix time `age` ago. Raises `SetupError` for an invalid age; `name` is the argument's name in it."""
    if not isinstance(age, timedelta) or age < timedelta(0):
        raise SetupError(f"`{name}` must be a timedelta that is not negative.")
    return time.time() - age.total_seconds()


def describe_age(age: timedelta, before: float) -> str:
    """Return a sentence that spells out an age and its cut-off time, so that an operator notices a wrong unit."""
    return f"Older than {' '.join(age_in_words(int(age.total_seconds())))} means before {iso(max(before, 0))}."


def age_in_words(seconds: int) -> list[str]:
    """Return an age as words for each unit, largest first, such as `["3 days", "12 hours"]`."""
    words = []
    for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60), ("second", 1)):
        count, seconds = divmod(seconds, length)
        words += [counted(count, unit)] if count else []
    return words or ["0 seconds"]


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
