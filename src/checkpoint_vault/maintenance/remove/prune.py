"""`prune` removes checkpoints and conversations by a retention rule: the documents first, and then their records."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta

from ...stores import why_kept
from ...vault import Keys, Label, is_tombstone
from ..access import Progress, Target, command, describe_age
from ..records import Problem
from ..stored.reach import App, names_in, require_stores, surveyed, with_wrappers
from ..stored.source import Source
from ..stored.survey import Survey
from ..stored.walk import FolderPath, require_folders
from .conversations import idle_conversations
from .reconciler import CleanupReport, Reconciler
from .retention import Part, Retention
from .runs import due_checkpoints


@command("prune", count="documents", instead="prune_storage")
def prune(
    vault: Target,
    folder: FolderPath | Iterable[FolderPath] | None = None,
    *,
    key: Keys | None = None,
    keep: int | None = None,
    older_than: timedelta | None = None,
    include_paused: bool = False,
    kinds: Iterable[str] = ("checkpoint",),
    recursive: bool = False,
    app: App | None = None,
    scope: str | None = None,
    dry_run: bool = True,
    progress: Progress | None = None,
) -> CleanupReport:
    """Remove old checkpoints or idle conversations, and then the records that only those documents needed.

    A record is removed only through the store that owns it.

    Args:
        vault: An open `Vault` or a location.
        folder: A store's folder, or several.
        key: A root key of the vault.
        keep: How many of each run's latest checkpoints to keep.
        older_than: Remove the runs whose last checkpoint is older than this, unless it is waiting for a reply. Also
            remove the conversations that have been idle for this long.
        include_paused: With `older_than`, remove the waiting runs too.
        kinds: Any of `checkpoint`, `session`, `history`, `todos` and `snapshot`.
        recursive: Also prune the stores below the folders.
        app: A function, `app(vault, scope)`, that returns a scope's wrappers. Their stores are pruned too.
        scope: The one scope to ask `app` for. By default it is asked for each scope that has records.
        dry_run: Report, but remove nothing.
        progress: Called with the share of the records that is done.
    """
    roots, retention = require_folders(folder), Retention.of(keep, older_than, include_paused, kinds)
    require_stores(roots, app, scope, at_least_one=True)
    with surveyed(vault, key, roots, recursive=recursive, app=app, scope=scope, progress=progress) as survey:
        return _prune(survey, retention, [], dry_run)


@command("prune", count="documents")
async def prune_storage(
    wrapper: object,
    workflow_names: Iterable[str] = (),
    *,
    keep: int | None = None,
    older_than: timedelta | None = None,
    include_paused: bool = False,
    kinds: Iterable[str] = ("checkpoint",),
    dry_run: bool = True,
) -> CleanupReport:
    """Remove old checkpoints or idle conversations from a wrapper's store, and then their records.

    This is `prune` for a wrapper, or a list of wrappers, in the wrapper's scope. `workflow_names` limits it to the
    checkpoints of those workflows. By default it covers the workflows that have records.
    """
    names = names_in(workflow_names)
    return await with_wrappers(
        wrapper, lambda survey: _prune(survey, Retention.of(keep, older_than, include_paused, kinds), names, dry_run)
    )


def _prune(survey: Survey, retention: Retention, workflows: list[str], dry_run: bool) -> CleanupReport:
    reconciler = Reconciler(survey.records, dry_run=dry_run)
    if retention.age is not None and retention.before is not None:
        reconciler.notes.append(describe_age(retention.age, retention.before))
    groups = [[part] for part in due_checkpoints(survey, retention, workflows, reconciler)]
    groups += idle_conversations(survey, retention, reconciler)

    planned: defaultdict[Source, list[str]] = defaultdict(list)
    for part in (part for group in groups for part in group if part.is_due):
        planned[part.source] += (id_ for id_, label in part.labels.items() if part.source.owns(label))
    # The records that may be removed, by store. It starts with those whose documents a killed `prune` removed.
    freed = {
        source: survey.labels_of(source.note_removal(planned[source], dry_run=dry_run)) for source in survey.sources
    }
    needed = _remove_groups(groups, freed, reconciler)

    due: dict[str, Label] = {}
    for source, labels in freed.items():
        if not dry_run and (labels or planned[source] or reconciler.documents):
            source.sync()
        due |= {id_: label for id_, label in labels.items() if id_ not in needed and _may_go(source, id_, label)}
    reconciler.remove(due)
    # A removal that reported an error may still have taken effect. The next run then needs the journal, so keep it.
    if not dry_run and all(problem.kind != "not-removed" for problem in reconciler.findings):
        for source in survey.sources:
            source.end_removal()
    reconciler.take_over(survey)
    return reconciler.finish()


def _remove_groups(groups: list[list[Part]], freed: dict[Source, dict[str, Label]], reconciler: Reconciler) -> set[str]:
    """Remove each group of documents that is unchanged since it was read.

    Return the ids of the records that the documents which were not removed still need.
    """
    needed: set[str] = set()
    kept: set[tuple[Source, str | None]] = set()
    for group in groups:
        # If a checkpoint stays, the later ones must stay too, or `get_latest` would resume from the earlier one.
        may_go = all((part.source, part.stored.previous) not in kept for part in group) and (
            reconciler.dry_run or all(part.source.look_again(part.stored) == part.stored for part in group)
        )
        for part in group:
            if part.is_due:
                may_go = may_go and _remove(part, freed[part.source], reconciler)
            if not may_go:
                needed |= part.labels.keys()
                kept.add((part.source, part.stored.id))
    return needed


def _remove(part: Part, freed: dict[str, Label], reconciler: Reconciler) -> bool:
    """Remove one document, add its records to `freed`, and return whether it is gone."""
    source, stored = part.source, part.stored
    if not stored.is_absent:
        if problem := source.obstacle(stored) or source.remove(stored, dry_run=reconciler.dry_run):
            reconciler.findings.append(problem)
            return False
        reconciler.documents.append(stored.shown)
    freed |= part.labels
    for label in part.labels.values():
        if not source.owns(label):
            reconciler.findings.append(Problem("foreign-record", stored.shown, why_kept(label)))
    return True


def _may_go(source: Source, record_id: str, label: Label) -> bool:
    return source.owns(label) and not is_tombstone(label) and source.is_released(record_id, label)
