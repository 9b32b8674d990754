"""The internal exception for a value that cannot be protected, and helpers that find the cause of other errors."""

from collections.abc import Callable, Iterator, Mapping

TOO_DEEP = "is nested past Python's recursion limit. Raise that with sys.setrecursionlimit, or flatten the value."


class Refusal(Exception):
    """Raised inside the package when a value cannot be protected.

    `explain` turns it into an `UnprotectableError`, using `is_culprit` to find the value's path. `reason` completes the
    sentence "The value at X ...".
    """

    def __init__(self, reason: str, is_culprit: Callable[[object], bool]) -> None:
        super().__init__(reason)
        self.is_culprit = is_culprit
        self.roots: list[Mapping[str, object]] = []
        """Duplicates of the document's body, for when the value was found in one of those."""

    @classmethod
    def of(cls, culprit: object, reason: str) -> "Refusal":
        return cls(reason, lambda value: value is culprit)


def too_deep(culprit: object) -> Refusal:
    return Refusal.of(culprit, "is past the nesting limit, which is Python's recursion limit. Flatten it.")


def chain_of(error: BaseException | None, until: BaseException | None = None) -> Iterator[BaseException]:
    """Yield `error` and the errors that led to it, but not `until`: the one that the caller was already handling."""
    seen = set()
    while error is not None and error is not until and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__


def is_caused_by(error: BaseException, kind: type[BaseException], until: BaseException | None = None) -> bool:
    """Return True if `error`, or an error that led to it, is a `kind`. The search stops before `until`.

    The framework reports a `MemoryError` or `RecursionError` as a failure to decode, so only the cause shows it.
    """
    return any(isinstance(each, kind) for each in chain_of(error, until))
