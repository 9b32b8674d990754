"""Lets every operation take either an open `Vault` or a location. None of them but `init` creates a vault."""

import contextlib
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta

from ..errors import SetupError
from ..keys.protocol import KeyProvider
from ..vault import Address, CheckedBackend, Keys, Records, Vault, records_of, resolve_keys

Target = Vault | Address
Progress = Callable[[float], object]
"""Called now and then with the share of the work that is done, from 0 to 1."""


@contextlib.contextmanager
def backend_of(vault: Target) -> Iterator[CheckedBackend]:
    if isinstance(vault, Vault):
        yield records_of(vault).backend
    else:
        with contextlib.closing(CheckedBackend(vault)) as backend:
            yield backend


def providers_of(vault: Target, key: Keys | None) -> list[KeyProvider]:
    return list(records_of(vault).providers) if isinstance(vault, Vault) and key is None else resolve_keys(key)


@contextlib.contextmanager
def unlocked(vault: Target, key: Keys | None) -> Iterator[Records]:
    if isinstance(vault, Vault) and key is None:
        yield records_of(vault)
    else:
        providers = resolve_keys(key)
        with backend_of(vault) as backend:
            yield Records(backend, providers, create=False)


def pages(backend: CheckedBackend, progress: Progress | None) -> Iterator[list[tuple[str, bytes]]]:
    """Record ids are random, so the last id of a page tells how far the walk has come without a count."""
    for page in backend.pages():
        yield page
        if progress is not None:
            with contextlib.suppress(ValueError):
                progress(int(page[-1][0][:4], 16) / 0x10000)
    if progress is not None:
        progress(1.0)


def ago(age: timedelta, name: str) -> float:
    if not isinstance(age, timedelta) or age < timedelta(0):
        raise SetupError(f"`{name}` must be a timedelta that is not negative.")
    return time.time() - age.total_seconds()


def iso(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")
