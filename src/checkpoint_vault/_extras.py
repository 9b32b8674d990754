"""Turns a missing optional dependency into a message that names the extra."""

import contextlib
from collections.abc import Iterator

from .errors import SetupError


@contextlib.contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Wrap the imports of a service client."""
    try:
        yield
    except ImportError as error:
        raise SetupError(
            f"{feature} needs the '{extra}' extra ({error.name} cannot be imported). "
            f"Install checkpoint-vault[{extra}]: in a clone, pip install '.[{extra}]'."
        ) from error
