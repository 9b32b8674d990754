"""The Azure Cosmos DB back end: one container, with an item for the header and one for each record."""

import base64
import contextlib
import secrets
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from ..errors import SetupError
from .cosmos_connection import PARTITION_PATH, CosmosConnection, is_transient
from .protocol import PAGE_BYTES

# An item's partition is the first character of its id: a hex digit for a record, "h" for the header.
_HEADER = "header"
_RECORD_PARTITIONS = "0123456789abcdef"
_ONE = "SELECT * FROM c WHERE c.part = @part AND c.id = @id"
_MANY = "SELECT c.id, c.data FROM c WHERE c.part = @part AND ARRAY_CONTAINS(@ids, c.id)"
_PAGE = "SELECT c.id, c.data FROM c WHERE c.part = @part AND c.id > @after AND c.id < @before ORDER BY c.id"
_FENCES = 16


class CosmosBackend(CosmosConnection):
    """Keeps a vault in a container of its own. `account` is the account's endpoint, or your own synchronous client.

    With an endpoint, `credential` is the account key or a token credential. The default is `DefaultAzureCredential`. A
    call gives up after `timeout` seconds. A batch gives up when none of its items has finished for that long.
    """

    max_record_size = 1_490_000
    """The largest record, in bytes. In base64 and with its other fields, an item then fits Cosmos DB's 2 MB limit."""
    _exists = False

    def read_header(self) -> bytes | None:
        return self._run(lambda: _data(self._header()))

    def swap_header(self, expected: bytes | None, new: bytes) -> bool:
        sent: set[str] = set()
        if expected is None:
            return self._run(lambda: self._create(new, sent))
        return self._run(lambda: self._header() is not None and self._swap(_HEADER, expected, new, sent))

    def put(self, records: Mapping[str, bytes]) -> None:
        self._run_each(lambda record: self._call("upsert_item", _item(*record)), list(records.items()))

    def get(self, record_id: str) -> bytes | None:
        def read() -> bytes | None:
            if (record := _data(self._read(record_id))) is None:
                self._confirm_vault()
            return record

        return self._run(read)

    def get_many(self, record_ids: Sequence[str]) -> dict[str, bytes]:
        def read(part: str) -> dict[str, bytes]:
            ids = [record_id for record_id in record_ids if record_id[0] == part]
            items = self._query(_MANY, part, self._fence(part), len(ids), ids=ids)
            return {item["id"]: _data(item) or b"" for item in items}

        parts = self._run_each(read, list({record_id[0] for record_id in record_ids}))
        records = {record_id: record for part in parts for record_id, record in part.items()}
        if len(records) < len(set(record_ids)):
            self._run(self._confirm_vault)
        return records

    def replace(self, changes: Sequence[tuple[str, bytes, bytes]]) -> int:
        sent: set[str] = set()
        return sum(self._run_each(lambda change: self._swap(*change, sent), changes))

    def delete(self, record_ids: Sequence[str]) -> None:
        def delete(record_id: str) -> None:
            if not self._succeeds("delete_item", record_id, record_id[0], or_else=(404,)):
                self._confirm_vault()

        self._run_each(delete, record_ids)

    def page(self, after: str, limit: int) -> list[tuple[str, bytes]]:
        def read(part: str) -> list[tuple[str, bytes]]:
            rows, size = [], 0
            for item in self._query(_PAGE, part, self._fence(part), limit, after=max(after, part), before=part + "g"):
                rows.append((item["id"], data := _data(item) or b""))
                size += len(data)
                if len(rows) >= limit or size >= PAGE_BYTES:
                    break
            return rows

        for part in _RECORD_PARTITIONS:
            if part >= after[:1] and (rows := self._run_each(read, [part])[0]):
                return rows
        self._run(self._confirm_vault)
        return []

    def _header(self) -> Any:
        if not self._exists:
            if not self._has_container():
                return None
            # Check for a vault by replacing the item that `_create` writes first. Unlike a read, a replace is answered
            # by the primary replica. Unlike `_fence`, it creates nothing.
            first = _fence_item("h", 0)
            if self._needs_fence and not self._succeeds("replace_item", first["id"], first, or_else=(404,)):
                return None
        header = self._read(_HEADER)
        self._exists = bool(header)
        return header or None

    def _has_container(self) -> bool:
        from azure.cosmos.exceptions import CosmosResourceNotFoundError

        try:
            found = self._call("read")
        except CosmosResourceNotFoundError as error:
            if is_transient(error):
                raise
            return False
        if (
            found.get("partitionKey", {}).get("paths") != [PARTITION_PATH]
            or found.get("indexingPolicy", {}).get("indexingMode", "consistent").lower() != "consistent"
        ):
            raise SetupError(
                f"The container at {self} cannot hold a vault. Give the vault a container of its own, with the "
                f"partition key {PARTITION_PATH} and the default, consistent indexing."
            )
        return True

    def _confirm_vault(self) -> None:
        """Raise `SetupError` if the vault's header is gone.

        Call this before reporting a record as absent, because the container may have been emptied, dropped or
        recreated.
        """
        if self._header() is None:
            raise self._gone()

    def _read(self, item_id: str, *, fenced: bool = True) -> Any:
        # A query, unlike a point read, has different answers for a missing item and a missing container.
        token = self._fence(item_id[0]) if fenced else None
        return next(self._query(_ONE, item_id[0], token, 1, id=item_id), None)

    def _query(self, query: str, part: str, token: str | None, limit: int, **values: object) -> Iterator[Any]:
        parameters = [{"name": f"@{name}", "value": value} for name, value in (values | {"part": part}).items()]
        options = {"partition_key": part, "session_token": token, "max_item_count": limit}
        yield from self._call("query_items", query, parameters=parameters, **options)

    def _fence(self, part: str) -> str | None:
        """Return a session token with which a read of the partition sees every finished write, from any machine.

        Session consistency promises that only for the client's own writes. But a partition's writes are in one order,
        so this writes a dummy item (a fence), whose token covers all earlier writes. The stronger consistency levels
        need no fence, and get `None`.
        """
        if not self._needs_fence:
            return None
        written = self._call("upsert_item", _fence_item(part, secrets.randbelow(_FENCES)))
        token: str | None = written.get_response_headers().get("x-ms-session-token")
        return token

    def _swap(self, item_id: str, expected: bytes, new: bytes, sent: set[str]) -> bool:
        """Store `new` in the item if it still holds `expected`. Return True if it was stored.

        `sent` collects the ids that the current operation has tried to write. A write may succeed and its response be
        lost, so on a retry, such an item that already holds `new` counts as stored.
        """
        from azure.core import MatchConditions

        # The first read skips the fence. If it is stale, the etag check fails the write, and the item is read again.
        item, is_current = self._read(item_id, fenced=False), False
        while True:
            if item and _data(item) == expected:
                condition = {"etag": item["_etag"], "match_condition": MatchConditions.IfNotModified}
                sent.add(item_id)
                if self._succeeds("replace_item", item_id, _item(item_id, new), or_else=(404, 412), **condition):
                    return True
            elif is_current:
                if not item:
                    self._confirm_vault()
                return item_id in sent and _data(item) == new
            item, is_current = self._read(item_id), True

    def _create(self, header: bytes, sent: set[str]) -> bool:
        from azure.cosmos import PartitionKey
        from azure.cosmos.exceptions import CosmosResourceExistsError

        if not self._has_container():
            with contextlib.suppress(CosmosResourceExistsError):
                self._client.create_database_if_not_exists(self._database_name)
            with contextlib.suppress(CosmosResourceExistsError):
                self._client.get_database_client(self._database_name).create_container(
                    self._container_name,
                    PartitionKey(PARTITION_PATH),
                    indexing_policy={"includedPaths": [{"path": "/*"}], "excludedPaths": [{"path": "/data/?"}]},
                )
        self._call("upsert_item", _fence_item("h", 0))
        is_repeat = _HEADER in sent
        sent.add(_HEADER)
        created = self._succeeds("create_item", _item(_HEADER, header), or_else=(409,))
        return created or (is_repeat and _data(self._read(_HEADER)) == header)


def _item(item_id: str, data: bytes) -> dict[str, object]:
    # A ttl of -1 overrides the container's default time to live.
    return {"id": item_id, "part": item_id[0], "data": base64.b64encode(data).decode(), "ttl": -1}


def _data(item: Any) -> bytes | None:
    try:
        return base64.b64decode(item["data"], validate=True) if item else None
    except (KeyError, TypeError, ValueError):
        # An empty value fails authentication like any other damage, and does not hold up the rest of a page.
        return b""


def _fence_item(part: str, number: int) -> dict[str, object]:
    return {"id": f"x{part}{number}", "part": part, "ttl": -1}
