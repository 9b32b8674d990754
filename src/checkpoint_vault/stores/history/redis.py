"""The `Store` for an unmodified `RedisHistoryProvider`, which reads and lists the Redis keys directly."""

import json
import re
from collections.abc import Hashable, Sequence
from typing import Any

from ..._framework import id_in_name, redis_of, replay_window
from ...envelope import Document
from ..slices import in_slices
from .formats import HistoryFormat
from .messages import stored_message
from .store import Conversation, History, defined_by

_SAMPLE = "sample"
_loads = HistoryFormat(is_json=True).loads


class RedisHistory(History):
    """The `Store` for an unmodified `RedisHistoryProvider`. It writes through the provider, which trims the history.

    It reads and lists directly in Redis, because the provider can neither read only a history's end nor list histories.
    """

    reads_end_alone = True

    @property
    def client(self) -> Any:
        return redis_of(self.bare)[0]

    @property
    def address(self) -> Hashable:
        connection = self.client.connection_pool.connection_kwargs
        return self.kind, *(connection.get(name) for name in ("host", "port", "path", "db")), self._prefix

    def redis_key(self, key: Conversation) -> str:
        return key.redis_key or redis_of(self.bare)[1](key.session_id)

    async def keys(self) -> Sequence[Conversation]:
        """Return the histories under the provider's prefix. A session id that shows only as a hash is `None`."""
        pattern, keys = re.sub(r"[\\*?\[\]]", r"\\\g<0>", self._prefix) + "*", []
        for name in sorted({name async for name in self.client.scan_iter(match=pattern, count=1000, _type="list")}):
            end = name.removeprefix(self._prefix)
            keys.append(Conversation(end if self.bare.key_format == "legacy" else id_in_name(end), {}, name))
        return keys

    async def read(self, key: Conversation) -> list[Document]:
        return await self.parse(await self.client.lrange(self.redis_key(key), 0, -1))

    async def read_end(self, key: Conversation, count: int) -> list[Document]:
        return await self.parse(await self.client.lrange(self.redis_key(key), -replay_window(count), -1))

    async def parse(self, rows: Sequence[str]) -> list[Document]:
        return await in_slices(lambda some: map(stored_message, map(_loads, some)), rows)

    def encode(self, documents: Sequence[Document]) -> list[str]:
        return [json.dumps({"type": "message", **document.body}) for document in documents]

    async def _remove(self, key: Conversation) -> bool:
        if key.redis_key and defined_by(self.bare, "clear"):
            return bool(await self.client.delete(key.redis_key))
        return await super()._remove(key)

    @property
    def _prefix(self) -> str:
        return self.redis_key(Conversation(_SAMPLE)).removesuffix(_SAMPLE)
