"""Stores a secret as its config name at a save, and reads the name's value at a load."""

import dataclasses
from collections.abc import Collection, Mapping

from .._text import utf8
from ..config.declared import Declared, Loaded
from ..envelope import Pickled, Refusal
from ..errors import ConfigMissingError, raise_detached
from ..options import Settings
from ..vault import Entry, Memory


class ConfigNames:
    """Replaces secrets with their config names in one save, or the names with their present values in one load."""

    def __init__(self, settings: Settings, memory: Memory, scope: str) -> None:
        self._declared = settings.declared
        self._loaded: Loaded = memory.of(scope).loaded_config if self._declared else Loaded()
        self._config_only, self._memory = settings.config_only, memory

    async def for_save(self, secrets: Collection[str | bytes]) -> Mapping[str, str | bytes]:
        """Return the value of each config name that is set. `secrets` are the values of the secrets being saved."""
        if not self._declared:
            return {}
        values = await self._declared.for_save(secrets if self._config_only else ())
        self._memory.declare(values.values())
        return values

    def entries(self, pickled: Pickled, config: Mapping[str, str | bytes]) -> list[Entry]:
        """Return the entry for each slot of a pickle, with a config name in place of a secret that has one.

        A secret is stored as a config name if it was loaded from, or now equals, exactly one such name. With
        `config_only`, any other secret raises `Refusal`.
        """
        today, entries = {name: utf8(value) for name, value in config.items()}, []
        for entry, secret in pickled.secrets.items():
            equal = [name for name, value in today.items() if value == entry.value]
            was = self._declared.loaded_as(entry.value, self._loaded) if self._declared else ()
            if len(names := [name for name in was if name in equal or not equal] or equal) == 1:
                entry = dataclasses.replace(entry, value=b"", config=names[0])
            elif self._config_only:
                raise Refusal.of(secret, _why_unnamed(names))
            entries.append(entry)
        return entries

    async def for_load(self, entries: Collection[Entry]) -> dict[Entry, Entry]:
        """Return each entry that is a config name, mapped to the same entry with the name's present value."""
        named = {entry: entry.config for entry in entries if entry.config is not None}
        values = await (self._declared or Declared(None)).for_load(set(named.values()), self._loaded) if named else {}
        self._memory.declare(values.values())
        for entry, name in named.items():
            try:
                if entry.is_text:
                    utf8(values[name]).decode("utf-8", "surrogatepass")
            except UnicodeDecodeError:
                raise_detached(ConfigMissingError(f"The config name {name!r} must hold text. Set it to UTF-8."))
        return {entry: dataclasses.replace(entry, value=utf8(values[name])) for entry, name in named.items()}


def _why_unnamed(names: list[str]) -> str:
    if names:
        return (
            f"is a secret that equals the config names {' and '.join(names)}, and config_only=True needs exactly one. "
            "Declare only one of them."
        )
    return (
        "is a secret that no config name matches, and config_only=True stores only config names. Declare it in "
        "`config`, or keep it out of the state."
    )
