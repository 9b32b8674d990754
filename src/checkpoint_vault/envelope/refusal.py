"""The internal exception for a value that cannot be protected."""

from collections.abc import Callable, Mapping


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
