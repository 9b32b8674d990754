"""`WrapperSource`: reads a store that is not a plain folder, such as a database, through its wrappers."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from ...envelope import Document, Marker, marker_of
from ...errors import FormatVersionError, VaultError
from ...stores import CheckpointStore, Conversation, RedisHistory, Store, storage_errors
from ..records import Problem, describe_store
from .documents import DAMAGED, Part, Stored
from .source import Run, Seen, Source

_CANNOT_LIST = "It cannot be listed. Give its wrapper a function that returns a scope's ids: wrap(store, ids=function)."


class WrapperSource(Source):
    """A store whose documents are read through the store's own methods, and not as files.

    The documents are listed by this package, if it knows how, and by the wrappers' `ids` functions. If a checkpoint
    storage can be listed in neither way, only the checkpoints of `workflows` are read.
    """

    def __init__(self, store: Store[Any], run: Run, workflows: Collection[str] = ()) -> None:
        super().__init__(run)
        self.store, self._workflows = store, workflows
        self.identity, self.name = store.identity, describe_store(store.kind, store.identity)

    def documents(self) -> Iterator[Stored]:
        self.gap, absent = None, set[str]()
        keys = self._listed()
        self.count = len(keys)
        for key in keys:
            if stored := self.read(key):
                yield stored
            elif isinstance(self.store, CheckpointStore):
                absent.add(key)
        # A storage may say "not found" of a checkpoint that it cannot decode. A deleted one is no longer listed.
        for key in (key for key in (self._listed() if absent else ()) if key in absent):
            problem = f"It is listed in {self.name}, which does not load it. Repair it, or delete it and its id."
            yield self.read(key) or Stored(key, self._shown(key), DAMAGED, self._id_of(key), problem=problem)

    def read(self, key: Any) -> Stored | None:
        stored: Stored | None = self.run(self.read_one(key))
        return stored

    def remove(self, seen: Seen, *, dry_run: bool) -> bool | Problem:
        if not self.store.can_remove:
            return Problem("not-removed", seen.shown, f"It is in {self.name}, which cannot delete. Remove it there.")
        try:
            removed: bool | Problem = dry_run or self.run(self._remove(seen))
        except VaultError as error:
            return Problem("not-removed", seen.shown, f"It is in {self.name}. {error}")
        return removed

    async def read_one(self, key: Any) -> Stored | None:
        try:
            return self._described(key, await self.store.read(key))
        except Exception as error:
            if await self.store.is_absent(key, error, None):
                return None
            why = f"It is in {self.name}, which cannot load it ({type(error).__name__}). Check the store."
            problem = str(error) if isinstance(error, FormatVersionError) else why
            return Stored(key, self._shown(key), DAMAGED, self._id_of(key), problem=problem)

    def _described(self, key: Any, documents: list[Document]) -> Stored | None:
        """Summarise the documents that were read under `key` as a `Stored`, or return `None` if there are none."""
        if not documents:
            return None
        parts = [Part(marker_of(each), each.routing | each.body, each.body[each.holder]) for each in documents]
        content = [part.data for part in parts] if self.store.appends else parts[0].data
        stored = Stored(key, self._shown(key), self.store.kind, self._id_of(key), parts, content, raw=documents)
        stored.routing, stored.listed_for = documents[0].authenticated(), self.listed_for.get(stored.id)
        last = parts[-1].marker
        stored.version = len(parts), last.ref if isinstance(last, Marker) else last and last.records, stored.timestamp
        return stored

    async def swap_history(self, store: RedisHistory, seen: Seen, new: Sequence[Document]) -> bool:
        """Replace a Redis history with `new`, keeping its time to live. Return False if it has changed since `seen`."""
        from redis.exceptions import WatchError  # whoever has this store has its client

        name, rows = store.redis_key(seen.key), store.encode(new)
        async with store.client.pipeline(transaction=True) as pipe:
            await pipe.watch(name)
            now = self._described(seen.key, await store.parse(await pipe.lrange(name, 0, -1)))
            if now is None or now.version != seen.version:
                return now is None and not new  # a history that is to be removed may be gone already
            milliseconds = await pipe.pttl(name)
            pipe.multi()
            pipe.delete(name)
            if rows:
                pipe.rpush(name, *rows)
            if rows and milliseconds >= 0:
                pipe.pexpire(name, max(milliseconds, 1))
            try:
                await pipe.execute()
            except WatchError:
                return False
        return True

    def _listed(self) -> Sequence[Any]:
        try:
            keys: Sequence[Any] = self.run(self._keys())
        except VaultError as error:
            self.gap, keys = Problem("not-listed", self.name, str(error)), []
        return keys

    async def _keys(self) -> Sequence[Any]:
        """Return the keys that this package can list itself, together with those from the scopes' `ids` functions.

        Set `gap` if some documents cannot be listed.
        """
        with storage_errors(f"list {self.name}"):
            own = await self.store.keys()
        listed = await self.listed_by_ids()
        place = self.store.redis_key if isinstance(self.store, RedisHistory) else self._shown
        keys = {place(key): key for key in (*(own or ()), *listed.values())}
        if own is None and any(each.settings.ids is None for each in self.protectors.values()):
            if self._workflows and isinstance(self.store, CheckpointStore):
                keys |= {id_: id_ for name in self._workflows for id_ in await self.store.ids(name)}
            else:
                self.gap = Problem("not-listed", self.name, _CANNOT_LIST)
        return list(keys.values())

    async def _remove(self, seen: Seen) -> bool | Problem:
        with storage_errors(f"delete {seen.shown!r}"):
            if isinstance(self.store, RedisHistory):
                return await self.swap_history(self.store, seen, [])
            if (now := await self.read_one(seen.key)) is not None and now.version != seen.version:
                return False
            await self.store.remove(seen.key, None)
        if (left := await self.read_one(seen.key)) is not None and left.version == seen.version:
            return Problem("not-removed", seen.shown, f"It is still in {self.name} after a delete.")
        return True

    def _id_of(self, key: Any) -> str:
        return "" if isinstance(key, Conversation) and key.redis_key and not key.session_id else self.store.id_of(key)

    def _shown(self, key: Any) -> str:
        return getattr(key, "path", None) or self._id_of(key) or key.redis_key
