"""Checks a wrapper's `config` option, and reads the values of the config names that it declares."""

import asyncio
import contextlib
import weakref
from collections import OrderedDict
from collections.abc import Collection, Iterable, Mapping

from .._text import utf8
from ..errors import ConfigMissingError, SetupError
from .source import Cache, ConfigSource, ConfigValue, Reader, plain_value
from .sources import EnvSource, from_env

Config = Iterable[str] | Mapping[str, ConfigValue | Reader | ConfigSource]

Loaded = OrderedDict[tuple[object, str, bytes], None]
"""The config values that one scope's loads have returned, as (source, name, value) keys, oldest first.

A later save looks a value up here, so that it can store the config name again even if the source has changed since.
"""

_MAX_LOADED = 1024
_caches: "weakref.WeakKeyDictionary[Reader, Cache]" = weakref.WeakKeyDictionary()


def declare(config: Config | None) -> Mapping[str, ConfigValue | Reader | ConfigSource]:
    """Check a `config` argument and return it as a mapping from config names to their sources or values."""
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
    """Reads the values of the config names that one wrapper declares."""

    def __init__(self, config: Config | None) -> None:
        self._config = declare(config)
        self._own_caches: dict[str, Cache] = {}
        for name, source in self._config.items():
            if not callable(source) and not isinstance(source, ConfigSource):
                plain_value(name, source)

    async def for_save(self, required: Collection[str | bytes] = ()) -> dict[str, str | bytes]:
        """Return the value of each config name that is set, from the cache where possible.

        If one of the `required` values is not among them, the sources are read again without the cache.
        """
        values = await self._read(list(self._config), fresh=False, or_last=True)
        if not set(map(utf8, required)).issubset(map(utf8, values.values())):
            values = await self._read(list(self._config), fresh=True, or_last=True)
        return values

    async def for_load(self, names: Collection[str], loaded: Loaded) -> dict[str, str | bytes]:
        """Read `names` without the cache. Raises `ConfigMissingError` if one is undeclared, unset or unreadable."""
        if undeclared := sorted(name for name in names if name not in self._config):
            raise ConfigMissingError(
                f"A secret is kept as the config name {undeclared[0]!r}, which this wrapper does not declare. "
                "Add it to `config`."
            )
        values = await self._read(list(names), fresh=True, or_last=False)
        if unset := sorted(name for name in names if name not in values):
            raise ConfigMissingError(f"The config name {unset[0]!r} is unset or empty. Set it, and load again.")
        for name, value in values.items():
            loaded.pop(key := (self._origin(name), name, utf8(value)), None)
            loaded[key] = None
        while len(loaded) > _MAX_LOADED:
            loaded.popitem(last=False)
        return values

    def loaded_as(self, value: bytes, loaded: Loaded) -> list[str]:
        """Return the config names for which an earlier load read `value`."""
        return [name for name in self._config if (self._origin(name), name, value) in loaded]

    def _origin(self, name: str) -> object:
        """Return an object that identifies the source of `name`. Wrappers with the same source get the same one."""
        if isinstance(source := self._config[name], ConfigSource):
            return EnvSource if isinstance(source, EnvSource) else source
        return self._cache(name)

    def _cache(self, name: str) -> Cache:
        if callable(source := self._config[name]):
            with contextlib.suppress(TypeError):  # not hashable, or takes no weak reference
                return _caches.setdefault(source, Cache())
        return self._own_caches.setdefault(name, Cache())

    async def _read(self, names: list[str], *, fresh: bool, or_last: bool) -> dict[str, str | bytes]:
        values = await asyncio.gather(*(self._value(name, fresh, or_last) for name in names))
        return {name: value for name, value in zip(names, values, strict=True) if value is not None}

    async def _value(self, name: str, fresh: bool, or_last: bool) -> str | bytes | None:
        source = self._config[name]
        if callable(source):
            source = ConfigSource(source, self._cache(name))
        if not isinstance(source, ConfigSource):
            return plain_value(name, source)
        try:
            return await source.value(name, fresh=fresh)
        except ConfigMissingError as error:
            if not or_last:
                raise
            return source.last_value(error)
