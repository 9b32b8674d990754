"""One config name's source, with its cache."""

import asyncio
import inspect
import logging
import time
from collections.abc import Awaitable, Callable

from ..envelope import WrappedSecret
from ..errors import ConfigMissingError, VaultError, raise_detached

logger = logging.getLogger("checkpoint_vault")

ConfigValue = str | bytes | WrappedSecret | None
Reader = Callable[[], ConfigValue | Awaitable[ConfigValue]]

CACHE_SECONDS = 60.0
TIMEOUT_SECONDS = 30.0


class Cache:
    """The value last read from a config source, and when.

    It is kept apart from the wrapper, because a host may create a new wrapper for each request.
    """

    def __init__(self, seconds: float = CACHE_SECONDS) -> None:
        self.seconds = seconds
        self.last: tuple[float, str | bytes | None] | None = None
        self.reading: asyncio.Task[str | bytes | None] | None = None

    def forget_reading(self, task: "asyncio.Task[str | bytes | None]") -> None:
        if self.reading is task:
            self.reading = None


class ConfigSource:
    """Reads one config name's value in a thread. Saves may use the cached value; loads never do."""

    def __init__(self, read: Reader, cache: Cache) -> None:
        self._read = read
        self._cache = cache

    async def value(self, name: str, *, fresh: bool) -> str | bytes | None:
        cache = self._cache
        if fresh or cache.seconds <= 0:
            return await self._fetch(name)
        if (last := cache.last) is not None and time.monotonic() - last[0] < cache.seconds:
            return last[1]
        # Saves that find the cache stale together share one read.
        reading = cache.reading
        if reading is None or reading.get_loop() is not asyncio.get_running_loop():
            reading = cache.reading = asyncio.create_task(self._fetch(name))
            reading.add_done_callback(cache.forget_reading)
        return await asyncio.shield(reading)

    def last_value(self, error: ConfigMissingError) -> str | bytes | None:
        """Return the last value that was read before the source failed with `error`, and log a warning.

        The value is cached again as if it were new. Raises `error` if there is no earlier value.
        """
        if self._cache.last is None or (value := self._cache.last[1]) is None:
            raise error
        self._cache.last = time.monotonic(), value
        logger.warning("A config source failed, so saves use the last value that it returned. %s", error)
        return value

    async def _fetch(self, name: str) -> str | bytes | None:
        now = time.monotonic()
        try:
            async with asyncio.timeout(TIMEOUT_SECONDS):
                answer = await asyncio.to_thread(self._read)
                if inspect.isawaitable(answer):
                    answer = await answer
        except VaultError as error:
            raise_detached(ConfigMissingError(f"The config name {name!r} cannot be read. {error}"))
        except Exception as error:
            raise_detached(
                ConfigMissingError(
                    f"The source of the config name {name!r} raised {type(error).__name__}, whose text is withheld "
                    "because it may hold a secret. Check that source; it returns None for a value that is not set."
                )
            )
        value = plain_value(name, answer)
        self._cache.last = now, value
        return value


def plain_value(name: str, value: object) -> str | bytes | None:
    """Return a config value as plain `str` or `bytes`, or `None` if it is unset or empty."""
    if isinstance(value, WrappedSecret):
        value = value.get_secret_value()
    if value is None or isinstance(value, str | bytes):
        return value or None
    raise ConfigMissingError(f"The config name {name!r} gives a {type(value).__name__}. Give a str, bytes or a secret.")
