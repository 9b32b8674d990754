"""Numbers the distinct values of one record, and replaces values by config names."""

import dataclasses
from collections.abc import Mapping

from .._text import utf8
from .entries import COPIES, Entry, copy_entry, secret_entry
from .matcher import Matcher
from .references import reference_prefix
from .refusal import Refusal
from .secret_types import is_secret, reveal

MAX_SECRETS = 100_000


class Slots:
    """Hands out references to one record. `matcher` tells which plain values are copies of a secret."""

    def __init__(self, record_id: str, matcher: Matcher, *, config_only: bool = False) -> None:
        self.prefix = reference_prefix(record_id)
        self.matcher = matcher
        self.originals: dict[str, object] = {}
        self._numbers: dict[Entry, int] = {}
        self._secrets = 0
        self._config_only = config_only

    def number(self, entry: Entry, original: object) -> int:
        number = self._numbers.get(entry)
        if number is None:
            if self._config_only and entry.kind in COPIES:
                raise refuse_copy(Matcher([], [entry.value]))
            number = self._numbers[entry] = len(self._numbers)
            self.originals[f"{self.prefix}{number}"] = original
            self._secrets += entry.is_secret
            if self._secrets > MAX_SECRETS:
                raise Refusal.of(original, f"is past the limit of {MAX_SECRETS:,} distinct secrets. Split the state.")
        elif entry.subclass and type(original) is not type(self.originals[f"{self.prefix}{number}"]):
            raise Refusal.of(original, "has a class with the same name as another secret's class. Rename one.")
        return number

    def require_copies_allowed(self, holder: object) -> None:
        if self._config_only:
            raise Refusal.of(
                holder, "has a codec that unwraps its secret, and config_only=True stores no secret. Keep it wrapped."
            )

    def add(self, entry: Entry, original: object) -> str:
        return f"{self.prefix}{self.number(entry, original)}"

    def reference_for(self, value: object) -> str | None:
        """Return the reference that stands for a secret or a copy of one, and `None` for any other value."""
        if type(value) is str or type(value) is bytes:
            return self.add(copy_entry(value), value) if self.matcher.search(utf8(value)) else None
        return self.add(secret_entry(value), value) if is_secret(value) else None

    def entries(self, config: Mapping[str, str | bytes]) -> list[Entry]:
        """Return the entries in slot order. A secret that equals exactly one config value is kept as that name."""
        names: dict[bytes, list[str]] = {}
        for name, value in config.items():
            names.setdefault(utf8(value), []).append(name)
        entries = []
        for entry in self._numbers:
            matches = names.get(entry.value, []) if entry.is_secret else []
            if len(matches) == 1:
                entry = dataclasses.replace(entry, value=b"", config=matches[0])
            elif self._config_only and entry.is_secret:
                raise _refuse_secret(entry.value, matches)
            entries.append(entry)
        return entries


def refuse_copy(matcher: Matcher) -> Refusal:
    return Refusal(
        "is a plain str or bytes that contains a secret, and config_only=True stores no secret. Keep the secret "
        "wrapped in the state, and build this value where it is used.",
        lambda value: isinstance(value, str | bytes) and matcher.search(utf8(value)),
    )


def _refuse_secret(data: bytes, matches: list[str]) -> Refusal:
    reason = (
        f"is a secret that equals the config names {' and '.join(matches)}, and config_only=True needs exactly one. "
        "Declare one of them."
        if matches
        else "is a secret that no config name matches, and config_only=True stores no other. Declare it in `config`, "
        "or keep it out of the state."
    )
    return Refusal(reason, lambda value: is_secret(value) and utf8(reveal(value)) == data)
