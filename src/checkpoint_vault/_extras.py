"""Turns a missing optional dependency into an error that says which extra to install."""

import contextlib
from collections.abc import Iterator

from .errors import SetupError


@contextlib.contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Turn an `ImportError` in the `with` block into a `SetupError` that says to install `extra`."""
    try:
        yield
    except ImportError as error:
        raise SetupError(
            f"{feature} needs the '{extra}' extra ({error.name} cannot be imported). "
            f"Install checkpoint-vault[{extra}]: in a clone, pip install '.[{extra}]'."
        ) from error
