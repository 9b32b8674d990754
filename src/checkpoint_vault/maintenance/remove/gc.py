"""`gc` removes the records whose documents are provably gone or overwritten."""

from collections.abc import Iterable
from datetime import timedelta

from ..._files import retry_if_locked, sync
from ...errors import SetupError
from ...vault import Keys, Label
from ..access import Progress, Target, ago, command
from ..records import Problem
from ..stored.folder import FolderSource
from ..stored.reach import App, require_stores, surveyed, with_wrappers
from ..stored.source import Verdict
from ..stored.survey import Survey
from ..stored.walk import FolderPath, require_folders
from ..stored.wrapper import Exists, WrapperSource
from .reconciler import CleanupReport, Reconciler


@command("gc", count="removable", instead="gc_storage")
def gc(
    vault: Target,
    folder: FolderPath | Iterable[FolderPath] | None = None,
    *,
    key: Keys | None = None,
    grace: timedelta = timedelta(hours=1),
    recursive: bool = False,
    app: App | None = None,
    scope: str | None = None,
    dry_run: bool = True,
    progress: Progress | None = None,
) -> CleanupReport:
    """Remove the records that their store no longer refers to, and the temporary files left by killed saves.

    The stores to clean are the folders, with `recursive` the stores below them, and the stores that `app` returns for
    `scope` or for every scope. A record is removed only through the store that owns it.

    Anything newer than `grace` is kept. `grace` must be longer than any save takes, because a record is written before
    its document.
    """
    roots, before = require_folders(folder), ago(grace, "grace")
    require_stores(roots, app, scope, at_least_one=True)
    with surveyed(vault, key, roots, recursive=recursive, app=app, scope=scope, progress=progress) as survey:
        return _collect(survey, before, dry_run)


@command("gc", count="removable")
async def gc_storage(
    wrapper: object, *, exists: Exists | None = None, grace: timedelta = timedelta(hours=1), dry_run: bool = True
) -> CleanupReport:
    """Remove the records that a wrapper's store no longer refers to, in the wrapper's scope.

    This is `gc` for a wrapper, or a list of wrappers. A load can fail for a document that still exists, so its record
    is kept and counted as `unknown`, unless `exists(id)`, plain or async, returns `False`. The framework's own folders
    need no `exists`.
    """
    before = ago(grace, "grace")
    if exists is not None and not callable(exists):
        raise SetupError("`exists` must be a function that takes an id, and returns whether the store has it.")

    def plan(survey: Survey) -> CleanupReport:
        stores = [source for source in survey.sources if isinstance(source, WrapperSource)]
        if exists is not None and len(stores) > 1:
            raise SetupError("`exists` can check only one store. Give it with one wrapper at a time.")
        for source in stores:
            source.exists = exists
        return _collect(survey, before, dry_run)

    return await with_wrappers(wrapper, plan)


def _collect(survey: Survey, before: float, dry_run: bool) -> CleanupReport:
    """Remove the surveyed stores' unneeded records and temporary files that predate `before`, and return the report."""
    reconciler = Reconciler(survey.records, dry_run=dry_run)
    due: dict[str, Label] = {}
    for record_id, label, owners in survey.owned():
        verdicts = {owner.verdict(record_id, label, before) for owner in owners}
        if verdicts <= {Verdict.DROPPED, Verdict.TRIMMED}:
            due[record_id] = label
        elif Verdict.NEEDED not in verdicts:
            reconciler.unknown += 1
    leftovers = {folder: folder.leftovers(before) for folder in survey.folders}
    for folder, files in leftovers.items():
        for record_id, label in survey.labels_of(id_ for ids in files.values() for id_ in ids).items():
            if folder.owns(label) and label.created < before and folder.was_never_stored(record_id, label, files):
                due[record_id] = label

    if not dry_run:
        for label in {label._replace(created=0) for label in due.values()}:
            for owner in survey.owners(label):
                owner.make_durable(label)
    reconciler.remove(due)
    # Temporary files go last: if this run is killed, the next one needs them to find their records.
    for path in (path for files in leftovers.values() for path in files):
        if not dry_run:
            retry_if_locked(path.unlink)(missing_ok=True)
            sync(path.parent)
        reconciler.documents.append(str(path))
    _explain(survey, reconciler)
    return reconciler.finish()


def _explain(survey: Survey, reconciler: Reconciler) -> None:
    """Add notes and findings to the report that explain why records had to be kept."""
    if reconciler.unknown:
        reconciler.notes.append(
            f"Records that may or may not still be needed: {reconciler.unknown:,}. No document that could be loaded "
            "refers to them, but their documents may still exist, so they are kept. To remove them, call `gc_storage` "
            "with an `exists=` function that confirms that the documents are gone. The record of a message that was "
            "trimmed from a history is removed once the newest message in that history has a record."
        )
    reconciler.take_over(survey)
    for source in survey.sources:
        documents = source.unreadable() if isinstance(source, WrapperSource) else source.documents()
        for stored in documents:
            if stored.problem and stored.is_live:
                reconciler.findings.append(Problem("damaged-file", stored.shown, f"{stored.problem} Its records stay."))
    for folder in survey.earlier_identities():
        reconciler.findings.append(Problem("foreign-record", folder.name, "It does not own its records. See `adopt`."))
    in_use = (
        isinstance(owner, FolderSource) and owner.can_judge(label)
        for _, label, owners in survey.owned()
        for owner in owners
    )
    if survey.count and len(survey.folders) == len(survey.sources) > 0 and not any(in_use):
        reconciler.notes.append(
            f"{survey.sources[0].name} cannot show which records are unused: it is empty, it is a copy of another "
            "folder, or no record was written for it. Check the path."
        )
