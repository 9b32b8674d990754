"""Finds what lies behind an error, since the framework reports a lack of memory or of stack as a failure to decode."""

from collections.abc import Iterator

TOO_DEEP = "is nested past Python's recursion limit. Raise that with sys.setrecursionlimit, or flatten the value."


def chain_of(error: BaseException | None, until: BaseException | None = None) -> Iterator[BaseException]:
    """Yield `error` and the errors that led to it, but not `until`: the one that the caller was already handling."""
    seen = set()
    while error is not None and error is not until and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def is_caused_by(error: BaseException, kind: type[BaseException], until: BaseException | None = None) -> bool:
    return any(isinstance(each, kind) for each in chain_of(error, until))
