"""The contract passes a sound back end, and catches each fault that is added to it."""

import contextlib
import inspect
import threading
import time
import types

import pytest

from checkpoint_vault.testing import VaultBackendContract


def new_location():
    return types.SimpleNamespace(header=None, records={}, lock=threading.RLock())


class Sound:
    def __init__(self, location):
        self.at, self.records, self.lock = location, location.records, location.lock

    def pause(self):
        """Between a comparison and its write, where a missing lock shows."""

    def read_header(self):
        return self.at.header

    def swap_header(self, expected, new):
        with self.lock:
            if self.at.header != expected:
                return False
            self.pause()
            self.at.header = new
            return True

    def put(self, records):
        with self.lock:
            self.records.update(records)

    def get(self, record_id):
        return self.records.get(record_id)

    def replace(self, changes):
        with self.lock:
            due = {record_id: new for record_id, expected, new in changes if self.get(record_id) == expected}
            self.pause()
            self.records.update(due)
            return len(due)

    def delete(self, record_ids):
        with self.lock:
            for record_id in record_ids:
                self.records.pop(record_id, None)

    def page(self, after, limit):
        with self.lock:
            return sorted(row for row in self.records.items() if row[0] > after)[:limit]

    def close(self):
        pass


class TestSound(VaultBackendContract):
    @pytest.fixture
    def open_backend(self):
        location = new_location()
        return lambda: Sound(location)


class NotAtomic(Sound):
    def __init__(self, location):
        super().__init__(location)
        self.lock = contextlib.nullcontext()

    def pause(self):
        time.sleep(0.2)


class SwapsBlindly(Sound):
    def swap_header(self, expected, new):
        return super().swap_header(self.at.header, new)


class CachesReads(Sound):
    def get(self, record_id):
        return vars(self).setdefault(record_id, super().get(record_id))


class NeverOverwrites(Sound):
    def put(self, records):
        super().put({**records, **self.records})


class Truncates(Sound):
    def put(self, records):
        super().put({record_id: data[:65535] for record_id, data in records.items()})


class Resurrects(Sound):
    def replace(self, changes):
        self.put({record_id: expected for record_id, expected, _ in changes if record_id not in self.records})
        return super().replace(changes)


class Miscounts(Sound):
    def replace(self, changes):
        super().replace(changes)
        return len(changes)


class BatchKeepsAbsentIds(Sound):
    def get_many(self, record_ids):
        return {record_id: self.get(record_id) for record_id in record_ids}


class BatchStopsEarly(Sound):
    def get_many(self, record_ids):
        return {record_id: self.records[record_id] for record_id in record_ids[:999] if record_id in self.records}


class PagesUnsorted(Sound):
    def page(self, after, limit):
        return [row for row in self.records.items() if row[0] > after][:limit]


class RepeatsTheLastId(Sound):
    def page(self, after, limit):
        return super().page(after[:-1], limit)


class PagesOnlyFromARecord(Sound):
    def page(self, after, limit):
        return super().page(after, limit) if not after or after in self.records else []


class CompactsEverything(Sound):
    def compact(self):
        self.records.clear()


class ForgetsOnClose(Sound):
    def close(self):
        self.records.clear()


@pytest.mark.parametrize(
    ("broken", "duty"),
    [
        (NotAtomic, "one_of_many_creators_wins"),
        (NotAtomic, "one_of_many_swaps_wins"),
        (NotAtomic, "each_record_is_replaced_by_one_racer"),
        (NotAtomic, "a_record_deleted_during_replace_stays_gone"),
        (SwapsBlindly, "only_a_swap_from_none_creates_a_vault"),
        (SwapsBlindly, "header_changes_only_from_the_expected_one"),
        (CachesReads, "every_write_is_seen_by_another_connection"),
        (NeverOverwrites, "every_write_is_seen_by_another_connection"),
        (Truncates, "holds_a_record_of_its_stated_size"),
        (Resurrects, "replace_changes_only_unchanged_records"),
        (Miscounts, "replace_changes_only_unchanged_records"),
        (BatchKeepsAbsentIds, "get_many_agrees_with_get"),
        (BatchStopsEarly, "get_many_agrees_with_get"),
        (PagesUnsorted, "pages_are_in_byte_order_without_gaps"),
        (RepeatsTheLastId, "pages_are_in_byte_order_without_gaps"),
        (PagesOnlyFromARecord, "paging_starts_from_an_id_that_never_had_a_record"),
        (CompactsEverything, "compact_keeps_what_is_live"),
        (ForgetsOnClose, "data_outlives_its_connection"),
    ],
)
def test_the_fault_is_caught(broken, duty):
    def check(backend_type):
        location = new_location()
        connections = [backend_type(location) for _ in range(4)]
        fixtures = {"connections": connections, "backend": connections[0], "other": connections[1], "shared": False}
        test = getattr(VaultBackendContract(), f"test_{duty}")
        wanted = inspect.signature(test).parameters
        if "backend" in wanted:
            location.header = b"header" + bytes(range(256))
        test(*(fixtures[name] for name in wanted))

    check(Sound)
    with pytest.raises(AssertionError):
        check(broken)
