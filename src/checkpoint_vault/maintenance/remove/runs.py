"""Finds the checkpoints that a retention rule removes.

A run is a checkpoint that no other follows, and the earlier ones reached from it through `previous_checkpoint_id`.
"""

from collections.abc import Callable, Mapping

from .retention import Item, Retention


def due_checkpoints(items: Mapping[str, Item], retention: Retention, waits: Callable[[Item], bool]) -> list[Item]:
    """Return the checkpoints to remove from one store, with each run's earliest first. `items` has them by id.

    In that order, a run that is only partly removed still has its latest checkpoint. Runs that were resumed from the
    same checkpoint share their earlier checkpoints, which stay as long as any of those runs keeps them.
    """
    followed = {item.related for item in items.values()}
    reached: dict[str, None] = {}
    kept: set[str] = set()
    for last in sorted(items.keys() - followed):
        run = [id_ for id_ in _chain(last, items) if items[id_].doubt is None]
        reached |= dict.fromkeys(reversed(run))
        if (saved := items[last].saved) is None or items[last].doubt:
            kept.update(run)  # the run's age is unknown, and so is whether it is waiting for a reply
        elif (
            retention.before is None
            or saved >= retention.before
            or (not retention.include_paused and waits(items[last]))
        ):
            kept.update(run[: retention.keep])
    return [items[id_] for id_ in reached if id_ not in kept]


def _chain(last: str, items: Mapping[str, Item]) -> list[str]:
    """Return the ids of the run that ends with the checkpoint `last`, latest first."""
    chain: dict[str, None] = {}
    current: str | None = last
    while current is not None and current in items and current not in chain:
        chain[current] = None
        current = items[current].related
    return list(chain)
