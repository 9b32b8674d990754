"""The threads that calls with a time-out run on."""

import threading
import time
import weakref

import pytest

from checkpoint_vault._deadline import call_within
from checkpoint_vault.errors import KeyUnavailableError
from tests.support.platforms import in_forked_child, needs_fork


def late():
    return KeyUnavailableError("late")


def thread_of_a_call():
    return call_within(30, lambda _: threading.current_thread(), late)


def test_no_thread_ends_after_a_call_where_a_fork_could_catch_it_in_openssl():
    thread = thread_of_a_call()
    thread.join(0.2)
    assert thread.is_alive()


def test_calls_share_threads():
    assert len({thread_of_a_call() for _ in range(200)}) < 50


def test_an_abandoned_call_holds_up_no_other():
    released = threading.Event()
    try:
        with pytest.raises(KeyUnavailableError):
            call_within(0.05, lambda _: released.wait(), late)
        assert call_within(30, lambda _: "answer", late) == "answer"
    finally:
        released.set()


def test_a_waiting_thread_keeps_nothing_of_its_call():
    class Key:
        pass

    key = Key()
    kept = weakref.ref(call_within(30, lambda _, key=key: key, late))
    del key
    end = time.monotonic() + 30
    while kept() and time.monotonic() < end:
        time.sleep(0.01)
    assert kept() is None


@needs_fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_wait_for_its_parents_threads():
    thread_of_a_call().join(0.2)
    child = in_forked_child(thread_of_a_call)
    child.join(60)
    assert child.exitcode == 0
