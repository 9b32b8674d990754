"""Why a value cannot be protected."""

from collections.abc import Callable


class Refusal(Exception):
    """Internal. It becomes an `UnprotectableError` once the path is known; `reason` completes "The value at X ..."."""

    def __init__(self, reason: str, is_culprit: Callable[[object], bool]) -> None:
        super().__init__(reason)
        self.is_culprit = is_culprit

    @classmethod
    def of(cls, culprit: object, reason: str) -> "Refusal":
        return cls(reason, lambda value: value is culprit)


def too_deep(culprit: object) -> Refusal:
    return Refusal.of(culprit, "is past the nesting limit, which is Python's recursion limit. Flatten it.")
