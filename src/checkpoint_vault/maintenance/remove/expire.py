"""`expire` removes records by their age alone, for stores that drop their documents by themselves."""

import dataclasses
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta

from ...vault import Keys, Label, is_tombstone
from ..access import Progress, Target, ago, command, describe_age, unlocked
from ..kinds import EXPIRING, KINDS, require_kinds
from ..records import in_scope
from .reconciler import CleanupReport, Reconciler


@command("expire", count="removable")
def expire(
    vault: Target,
    older_than: timedelta,
    *,
    key: Keys | None = None,
    scope: str | None = None,
    kinds: Iterable[str] | None = None,
    dry_run: bool = True,
    progress: Progress | None = None,
) -> CleanupReport:
    """Remove the records that were saved more than `older_than` ago. Their documents will no longer load.

    By default this applies to checkpoints, sessions and approvals. Other kinds, such as histories, files and todos,
    expire only if they are listed in `kinds`. They stay in use long after they were written, and one lost record makes
    a whole history fail to load.
    """
    before = ago(older_than, "older_than")
    taken = require_kinds(EXPIRING if kinds is None else kinds, KINDS)
    left: Counter[str] = Counter()

    def is_due(record_id: str, label: Label) -> bool:
        if label.created >= before or is_tombstone(label) or not (scope is None or in_scope(label.owner.scope, scope)):
            return False
        if label.owner.kind not in taken:
            left[label.owner.kind] += 1
        return label.owner.kind in taken

    with unlocked(vault, key) as records:
        reconciler = Reconciler(records, dry_run=dry_run)
        reconciler.walk(is_due, progress)
    reconciler.notes += [
        "The documents of expired records will no longer load, in any store that uses the vault. `prune` removes "
        "documents together with their records.",
        describe_age(older_than, before),
    ]
    if left:
        counts = ", ".join(f"{kind} {count:,}" for kind, count in sorted(left.items()))
        reconciler.notes.append(f"Older records of other kinds are left, as they may be in use: {counts}.")
    return dataclasses.replace(reconciler.finish(), left=dict(sorted(left.items())))
