"""Works through a long list on the event loop without keeping other tasks waiting."""

import asyncio
from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar, cast

T = TypeVar("T")
R = TypeVar("R")

_SLICE = 100
"""Loading this many messages takes a few milliseconds."""


async def in_slices(
    convert: Callable[[Sequence[T]], Iterable[R]], items: Sequence[T], *, consume: bool = False
) -> list[R]:
    """Call `convert` on one slice of `items` after another, and return all of the results as one list.

    Other tasks run between the slices. A short list is converted at once, without a pause. With `consume`, `items` is
    a list that lets go of each slice once it is converted, so that a long history is not held in two forms.
    """
    results: list[R] = []
    for start in range(0, len(items), _SLICE):
        if start:
            await asyncio.sleep(0)
        results += convert(some := items[start : start + _SLICE])
        if consume:
            cast(list[object], items)[start : start + _SLICE] = [None] * len(some)
    return results
