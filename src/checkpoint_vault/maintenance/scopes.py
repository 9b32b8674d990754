"""The scopes that a command is limited to, by `--scope` and `--scope-prefix`."""

from collections.abc import Iterable
from dataclasses import dataclass

from ..errors import SetupError
from ..vault import application_scope
from .access import one_or_many

Names = str | Iterable[str] | None
"""One name, several, or none."""


@dataclass(frozen=True)
class Scopes:
    """Selects the scopes in `named`, and those that start with one of `prefixes`. If both are empty, it selects all.

    Selecting a scope also selects the scopes that the Foundry providers derive from it by adding a suffix.
    """

    named: frozenset[str] = frozenset()
    prefixes: tuple[str, ...] = ()

    @classmethod
    def of(cls, scope: Names, prefix: Names = None) -> "Scopes":
        if "" in (prefixes := names_in(prefix)):
            raise SetupError("A scope prefix is empty, which would select every scope. Give one such as acme/.")
        return cls(frozenset(names_in(scope)), tuple(prefixes))

    @property
    def is_everything(self) -> bool:
        return not self.named and not self.prefixes

    def __contains__(self, scope: str) -> bool:
        own = application_scope(scope)
        return self.is_everything or scope in self.named or own in self.named or own.startswith(self.prefixes)

    def __str__(self) -> str:
        return " or ".join([*map(repr, sorted(self.named)), *(f"{prefix!r}…" for prefix in self.prefixes)])


def names_in(given: Names) -> list[str]:
    """Return one name, or several, as a list without duplicates. Raises `SetupError` for anything but text."""
    names = one_or_many(given)
    if not all(isinstance(name, str) for name in names):
        raise SetupError("Expected a name as a str, or a list of names.")
    return list(dict.fromkeys(names))
