"""`expire` removes records by age alone."""

from datetime import timedelta

from ...vault import Keys
from ..access import Progress, Target, ago, command, unlocked
from .reconciler import CleanupReport, Reconciler


@command("expire", count="removable")
def expire(
    vault: Target,
    older_than: timedelta,
    *,
    key: Keys | None = None,
    dry_run: bool = True,
    progress: Progress | None = None,
) -> CleanupReport:
    """Remove every record saved more than `older_than` ago. Their checkpoints and sessions will no longer load."""
    before = ago(older_than, "older_than")
    with unlocked(vault, key) as records:
        reconciler = Reconciler(records, dry_run=dry_run)
        reconciler.notes.append(
            "The checkpoints and sessions of expired records will no longer load, in any storage that uses the vault. "
            "`prune` removes checkpoints together with their records."
        )
        reconciler.walk(lambda _, label: label.created < before, progress)
        return reconciler.finish()
