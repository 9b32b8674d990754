"""Checks that hold for every back end with a server."""

import traceback
from concurrent.futures import ThreadPoolExecutor

from checkpoint_vault.errors import VaultUnavailableError
from tests.support.platforms import in_forked_child

A, B, C = (digit * 32 for digit in "abc")


def everything_in(error):
    """All the text that an error tracker could take from `error`, which must have no chained exception."""
    assert error.__cause__ is None
    assert error.__context__ is None
    # Without the frames, whose paths could hold any word.
    return "".join(traceback.format_exception_only(error)) + repr(error)


def every_call_gives_up(backend):
    """The wait here only keeps a call that never returns from hanging the test run."""
    calls = [
        backend.read_header,
        lambda: backend.swap_header(b"another header", b"new"),
        lambda: backend.put({C: b"unacknowledged"}),
        lambda: backend.get(A),
        lambda: backend.get_many([A, B]),
        lambda: backend.replace([(A, b"another record", b"new")]),
        lambda: backend.delete([C]),
        lambda: backend.page("", 10),
    ] * 2
    threads = ThreadPoolExecutor(len(calls))
    try:
        errors = [future.exception(30) for future in [threads.submit(call) for call in calls]]
    finally:
        threads.shutdown(wait=False)
    assert [type(error) for error in errors] == [VaultUnavailableError] * len(calls)
    return errors


def works_on_both_sides_of_a_fork(backend):
    def use(record_id):
        for number in range(20):
            backend.put({record_id: b"%d" % number})
            assert backend.get(record_id) == b"%d" % number

    child = in_forked_child(lambda: (use(B), backend.close()))
    use(C)
    child.join(60)
    assert child.exitcode == 0
    assert backend.get(B) == b"19"
