"""The tests that every back end must pass."""

import contextlib
import hashlib
import os
from collections.abc import Callable, Iterator, Sequence

import pytest

from ..backends.protocol import MAX_RECORD_SIZE, VaultBackend
from .common import EVERY_BYTE, RACERS, race

_HEADER = b"header" + EVERY_BYTE
_ROUNDS = 8


def _ids(count: int) -> list[str]:
    """Return `count` record ids that are unsorted, and the same in every run."""
    return [hashlib.sha256(b"%d" % number).hexdigest()[:32] for number in range(count)]


def _walk(backend: VaultBackend, limit: int = 1000) -> list[tuple[str, bytes]]:
    rows: list[tuple[str, bytes]] = []
    while page := backend.page(after := rows[-1][0] if rows else "", limit):
        assert len(page) <= limit, "a page is longer than its limit"
        assert min(record_id for record_id, _ in page) > after, "a page holds an id that is not above `after`"
        assert all(type(data) is bytes for _, data in page), "a page holds records that are not bytes"
        rows += page
    return rows


class VaultBackendContract:
    """Tests that a `VaultBackend` does what the protocol requires. Subclass it, and define `open_backend`.

    Time-outs and durability are not tested, because that takes a fault in your storage. Test those yourself.
    """

    @pytest.fixture
    def open_backend(self) -> Callable[[], VaultBackend]:
        """Return a factory. Each call gives a new connection to the same location, which starts with no vault."""
        raise NotImplementedError("Define the fixture `open_backend` in your subclass.")

    @pytest.fixture
    def connections(self, open_backend: Callable[[], VaultBackend]) -> Iterator[list[VaultBackend]]:
        with contextlib.ExitStack() as stack:
            yield [stack.enter_context(contextlib.closing(open_backend())) for _ in range(RACERS)]

    @pytest.fixture
    def backend(self, connections: Sequence[VaultBackend]) -> VaultBackend:
        assert connections[0].swap_header(None, _HEADER) is True, "the location did not start empty"
        return connections[0]

    @pytest.fixture
    def other(self, backend: VaultBackend, connections: Sequence[VaultBackend]) -> VaultBackend:
        return connections[1]

    def test_has_every_method_and_a_location(self, backend: VaultBackend) -> None:
        assert isinstance(backend, VaultBackend)
        assert str(backend).strip()
        assert getattr(backend, "timeout", 1) > 0

    def test_only_a_swap_from_none_creates_a_vault(self, connections: Sequence[VaultBackend]) -> None:
        first, second, *_ = connections
        assert first.read_header() is None
        assert first.swap_header(b"guess", b"new") is False
        assert first.read_header() is None
        assert second.swap_header(None, _HEADER) is True
        assert first.read_header() == _HEADER, "a vault made by another connection is not seen"
        assert type(first.read_header()) is bytes

    def test_header_changes_only_from_the_expected_one(self, backend: VaultBackend, other: VaultBackend) -> None:
        for wrong in (None, b"", _HEADER[:-1], _HEADER + b" ", _HEADER.upper()):
            assert other.swap_header(wrong, b"new") is False
        assert other.read_header() == _HEADER
        large = EVERY_BYTE * 256
        assert backend.swap_header(_HEADER, large) is True
        assert other.swap_header(_HEADER, b"stale") is False
        assert other.read_header() == large

    def test_one_of_many_creators_wins(self, connections: Sequence[VaultBackend]) -> None:
        won = race(lambda racer: connections[racer].swap_header(None, b"%d" % racer))
        assert won.count(True) == 1
        assert {connection.read_header() for connection in connections} == {b"%d" % won.index(True)}

    @pytest.mark.parametrize("shared", [False, True], ids=["own connections", "one connection"])
    def test_one_of_many_swaps_wins(self, backend: VaultBackend, connections: list[VaultBackend], shared: bool) -> None:
        def contest(old: bytes) -> bytes:
            won = race(lambda racer: (backend if shared else connections[racer]).swap_header(old, old + b"%d" % racer))
            assert won.count(True) == 1
            return old + b"%d" % won.index(True)

        header = _HEADER
        for _ in range(_ROUNDS):
            header = contest(header)
            assert backend.read_header() == header

    def test_every_write_is_seen_by_another_connection(self, backend: VaultBackend, other: VaultBackend) -> None:
        one, two = _ids(2)
        assert other.get(one) is None
        backend.put({one: EVERY_BYTE, two: b"\0"})
        assert (other.get(one), other.get(two)) == (EVERY_BYTE, b"\0")
        assert type(other.get(one)) is bytes
        backend.put({one: b"over"})
        assert other.get(one) == b"over"
        backend.delete([one])
        assert (other.get(one), other.get(two)) == (None, b"\0")
        assert other.read_header() == _HEADER

    def test_get_many_agrees_with_get(self, backend: VaultBackend, other: VaultBackend) -> None:
        if (get_many := getattr(other, "get_many", None)) is None:
            return
        ids = _ids(3000)
        assert get_many([]) == get_many(ids) == {}
        records = {record_id: record_id.encode() + EVERY_BYTE for record_id in ids[::100]}
        backend.put(records)
        found = get_many([*ids, ids[0]])
        assert found == records
        assert all(type(record) is bytes for record in found.values())
        assert get_many(ids[:2]) == {ids[0]: records[ids[0]]}, "a record that was not asked for is returned"

    def test_empty_batches_and_absent_records_are_no_error(self, backend: VaultBackend) -> None:
        kept, absent, present = _ids(3)
        assert backend.page("", 10) == [], "a new vault has records; the header is not one"
        backend.put({kept: b"kept", present: b"present"})
        backend.put({})
        backend.delete([])
        backend.delete([absent, present, present])
        assert backend.replace([]) == 0
        assert _walk(backend) == [(kept, b"kept")]

    def test_holds_a_record_of_its_stated_size(self, backend: VaultBackend) -> None:
        """The back end stores, replaces and returns a record of `max_record_size` bytes, or 4 MiB if that is less."""
        size = min(getattr(backend, "max_record_size", MAX_RECORD_SIZE), 4 * 1024 * 1024)
        (record_id,), old, new = _ids(1), os.urandom(size), os.urandom(size)
        backend.put({record_id: old})
        assert backend.replace([(record_id, old, new)]) == 1
        # Digests keep megabytes out of a failure's report.
        stored = [backend.get(record_id) or b"", *(data for _, data in _walk(backend))]
        assert [hashlib.sha256(data).digest() for data in stored] == [hashlib.sha256(new).digest()] * 2

    def test_replace_changes_only_unchanged_records(self, backend: VaultBackend, other: VaultBackend) -> None:
        changed, same, deleted, never, also = _ids(5)
        backend.put(dict.fromkeys([changed, same, deleted, also], b"old"))
        _walk(backend)
        other.put({changed: b"OLD"})
        other.delete([deleted])
        assert backend.replace([(record_id, b"old", b"new") for record_id in _ids(5)]) == 2
        assert dict(_walk(other)) == {changed: b"OLD", same: b"new", also: b"new"}
        assert other.get(never) is None

    def test_each_record_is_replaced_by_one_racer(self, backend: VaultBackend, connections: list[VaultBackend]) -> None:
        ids = _ids(40)
        backend.put(dict.fromkeys(ids, b"old"))
        # Opposite orders provoke a deadlock in a back end that locks records as they come.
        orders = [ids if racer % 2 else ids[::-1] for racer in range(RACERS)]
        counts = race(lambda racer: connections[racer].replace([(i, b"old", b"%d" % racer) for i in orders[racer]]))
        stored = [data for _, data in _walk(backend)]
        assert sum(counts) == len(ids)
        assert counts == [stored.count(b"%d" % racer) for racer in range(RACERS)]

    def test_a_record_deleted_during_replace_stays_gone(self, backend: VaultBackend, other: VaultBackend) -> None:
        ids = _ids(5)
        changes = [(record_id, b"old", b"new") for record_id in ids]
        for _ in range(_ROUNDS):
            backend.put(dict.fromkeys(ids, b"old"))
            race(lambda racer: other.delete(ids[::-1]) if racer == 1 else backend.replace(changes))
            assert _walk(backend) == []

    def test_many_writers_lose_nothing(self, backend: VaultBackend, other: VaultBackend) -> None:
        ids = _ids(RACERS * _ROUNDS)

        def write(racer: int) -> None:
            for record_id in ids[racer::RACERS]:
                (other if racer % 2 else backend).put({record_id: record_id.encode()})
                assert backend.get(record_id) == record_id.encode()

        race(write)
        assert _walk(backend) == [(record_id, record_id.encode()) for record_id in sorted(ids)]

    def test_pages_are_in_byte_order_without_gaps(self, backend: VaultBackend) -> None:
        # Some collations put "aa" last or compare digits as numbers, and some databases read "1e1..." as a number.
        awkward = ["0" * 32, "f" * 32, "a" * 32, "ab" * 16, "1e1".ljust(32, "0"), "2".ljust(32, "a"), "10" + "a" * 30]
        records = {record_id: record_id.encode() for record_id in _ids(120) + awkward}
        backend.put(records)
        for limit in (7, 1000):
            assert _walk(backend, limit) == sorted(records.items())
        assert backend.page("", 1) == [("0" * 32, b"0" * 32)]

    def test_paging_goes_on_from_a_deleted_record(self, backend: VaultBackend, other: VaultBackend) -> None:
        ids = sorted(_ids(6))
        backend.put(dict.fromkeys(ids, b"record"))
        backend.page("", 3)
        other.delete(ids[:3])
        assert backend.page(ids[2], 1) == [(ids[3], b"record")]

    def test_paging_starts_from_an_id_that_never_had_a_record(self, backend: VaultBackend, other: VaultBackend) -> None:
        """`page` accepts an `after` that is no record's id. Workers use this to find key records by their id prefix."""
        before, *keys, after = (start.ljust(32, "7") for start in ("aa", "ab0", "ab1", "ac"))
        other.put(dict.fromkeys([after, *keys, before], b"record"))
        for start, first in (("0", before), ("ab", keys[0]), ("ab1", keys[1]), ("abf", after)):
            assert backend.page(start.ljust(32, "0"), 1) == [(first, b"record")]
        assert backend.page("f" * 32, 1) == []

    def test_compact_keeps_what_is_live(self, backend: VaultBackend, other: VaultBackend) -> None:
        kept, gone = _ids(2)
        other.put({kept: b"kept", gone: b"gone"})
        backend.delete([gone])
        getattr(backend, "compact", lambda: None)()
        assert (other.read_header(), _walk(other)) == (_HEADER, [(kept, b"kept")])

    def test_data_outlives_its_connection(self, backend: VaultBackend, other: VaultBackend) -> None:
        (record_id,) = _ids(1)
        backend.put({record_id: b"record"})
        backend.close()
        backend.close()
        assert (other.read_header(), other.get(record_id)) == (_HEADER, b"record")
