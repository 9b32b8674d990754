"""The config names that one wrapper declares."""

import asyncio
import weakref
from collections.abc import Collection, Iterable, Mapping

from ..detect import utf8
from ..errors import ConfigMissingError, SetupError
from .source import Cache, ConfigValue, Reader, Source, plain_value
from .sources import from_env

Config = Iterable[str] | Mapping[str, ConfigValue | Reader | Source]

_caches: "weakref.WeakKeyDictionary[Reader, Cache]" = weakref.WeakKeyDictionary()


def declare(config: Config | None) -> Mapping[str, ConfigValue | Reader | Source]:
    """Check a `config` argument and return it as a mapping."""
    if isinstance(config, Mapping):
        names = list(config)
    elif isinstance(config, Iterable | None):
        names = [config] if isinstance(config, str) else list(config or ())
    else:
        raise SetupError("`config` is a list of environment variable names, or a mapping from names to sources.")
    if not all(type(name) is str and name for name in names):
        raise SetupError("Each config name must be a non-empty str: the name of a credential, not its value.")
    return config if isinstance(config, Mapping) else from_env(*names)


class Declared:
    def __init__(self, config: Config | None) -> None:
        self._config = declare(config)
        self.names = self._config.keys()
        self._own_caches: dict[str, Cache] = {}
        for name, source in self._config.items():
            if not callable(source) and not isinstance(source, Source):
                plain_value(name, source)

    async def for_save(self, required: Collection[str | bytes] = ()) -> dict[str, str | bytes]:
        """Return the values that are set. The cache is passed over if it lacks one of the `required` values."""
        values = await self._read(list(self._config), fresh=False, or_last=True)
        if not set(map(utf8, required)).issubset(map(utf8, values.values())):
            values = await self._read(list(self._config), fresh=True, or_last=True)
        return values

    async def for_load(self, names: Collection[str]) -> dict[str, str | bytes]:
        if undeclared := sorted(name for name in names if name not in self._config):
            raise ConfigMissingError(
                f"A secret is kept as the config name {undeclared[0]!r}, which this wrapper does not declare. "
                "Add it to `config`."
            )
        values = await self._read(list(names), fresh=True, or_last=False)
        if unset := sorted(name for name in names if name not in values):
            raise ConfigMissingError(f"The config name {unset[0]!r} is unset or empty. Set it, and load again.")
        return values

    async def _read(self, names: list[str], *, fresh: bool, or_last: bool) -> dict[str, str | bytes]:
        values = await asyncio.gather(*(self._value(name, fresh, or_last) for name in names))
        return {name: value for name, value in zip(names, values, strict=True) if value is not None}

    async def _value(self, name: str, fresh: bool, or_last: bool) -> str | bytes | None:
        source = self._config[name]
        if callable(source):
            try:
                cache = _caches.setdefault(source, Cache())
            except TypeError:  # not hashable, or takes no weak reference
                cache = self._own_caches.setdefault(name, Cache())
            source = Source(source, cache)
        if not isinstance(source, Source):
            return plain_value(name, source)
        try:
            return await source.value(name, fresh=fresh)
        except ConfigMissingError as error:
            if not or_last:
                raise
            return source.last_value(error)
