"""`expire` removes records by their age alone, for a store that deletes old documents itself and cannot be listed."""

import time
from collections import Counter
from collections.abc import Callable, Iterable
from datetime import timedelta

from ...errors import SetupError
from ...stores import IN_SESSION
from ...vault import FOUNDRY_SUFFIX, Keys, Label, Records, Role
from .. import access
from ..access import Progress, Target, ago, command, describe_age, pages, unlocked
from ..kinds import EXPIRING, require_kinds
from ..records import UNNAMED, Problem, is_folder, some_of
from ..scopes import Names, Scopes
from .gc import identities_in
from .marks import SHORT_GRACE, CleanupReport, Marks


@command("expire", count="removable")
def expire(
    vault: Target,
    older_than: timedelta,
    *,
    key: Keys | None = None,
    store: Names = None,
    scope: Names = None,
    scope_prefix: Names = None,
    kinds: Iterable[str] | None = None,
    dry_run: bool = True,
    progress: Progress | None = None,
) -> CleanupReport:
    """Remove the old records of Foundry's stores, or of the stores whose identities are given in `store`.

    `older_than` must be longer than the store keeps a document after its last write. A record of that age is first
    marked, so that no save uses it any more. It is removed once the mark is also older than `older_than`. By then the
    store has deleted the documents that use it.

    The records of a folder or a history are never removed, because those stores keep their documents. Use `gc` for
    them.
    """
    before, scopes, named = ago(older_than, "older_than"), Scopes.of(scope, scope_prefix), identities_in(store)
    if any(map(is_folder, named)):
        raise SetupError("A folder drops no documents by itself, so `expire` never takes its records. Use `gc`.")
    taken, left, found = require_kinds(EXPIRING if kinds is None else kinds, EXPIRING), Counter[str](), set[str]()

    def is_ours(label: Label) -> bool:
        kind, its_scope, identity = label.place
        if its_scope not in scopes or identity == IN_SESSION or (label.role is Role.EMPTY and not label.marked):
            return False
        is_named = identity in named if named else FOUNDRY_SUFFIX in its_scope and not is_folder(identity)
        if is_named and kind in taken:
            found.add(identity)
            return True
        left[identity or UNNAMED] += 1
        return False

    report, seconds = CleanupReport(dry_run), older_than.total_seconds()
    with unlocked(vault, key) as records:
        is_short = seconds < SHORT_GRACE and not dry_run
        if _pass(records, report, is_ours, before, 0 if is_short else before, progress) and is_short:
            marked = time.time()
            access.wait_for_workers()
            left.clear()
            _pass(records, report, is_ours, before, min(marked, time.time() - seconds), None)
    report.notes.append(describe_age(older_than, before))
    if report.marked and not is_short:
        report.notes.append("A run removes a marked record once its mark is as old again.")
    if left:
        report.left = dict(sorted(left.items()))
        report.notes.append(
            f"Left records of {some_of(list(report.left))}. For a folder or a history, use `prune` and `gc`. Name any "
            "other store with --store to expire it."
        )
        missed = sorted(identity or UNNAMED for identity in named - found) if named or found else ["Foundry's stores"]
        detail = "It has no record that can expire. Check --store and --kind."
        report.findings += (Problem("not-reached", subject, detail) for subject in missed)
    return report


def _pass(
    records: Records,
    report: CleanupReport,
    is_ours: Callable[[Label], bool],
    made_before: float,
    marked_before: float,
    progress: Progress | None,
) -> bool:
    """Mark the old records, and remove those whose marks are old. Return True if any mark remains."""
    marks, is_waiting, report.records = Marks(records, report), False, 0
    for page in pages(records.backend, progress):
        report.records += len(page)
        ours = {id_ for id_, label in marks.labels(page).items() if is_ours(label) and label.created < made_before}
        old = marks.authentic([each for each in page if each[0] in ours])
        is_waiting |= marks.sweep(page, old, marked_before, made_before)
    return is_waiting
