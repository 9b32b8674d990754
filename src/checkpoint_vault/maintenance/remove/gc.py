"""`gc` marks the records that no document refers to, and removes them once their marks are older than the grace."""

import time
from collections import Counter
from datetime import timedelta
from typing import Unpack

from ..._files import retry_if_locked, sync
from ...errors import SetupError
from ...stores import IN_SESSION
from ...vault import Label, Place, Record, Role, is_current
from .. import access
from ..access import LONGEST_SAVE, Page, Target, ago, command
from ..records import UNNAMED, Problem, describe_place, is_folder, is_stranded, some_of
from ..scopes import Names, names_in
from ..stored import Folders, Reach, StoreOptions, Survey, with_wrappers
from .marks import SHORT_GRACE, CleanupReport, Marks
from .usage import Usage

GRACE = timedelta(days=30)


@command("gc", count="removable")
def gc(
    vault: Target,
    folder: Folders = None,
    *,
    grace: timedelta = GRACE,
    store: Names = None,
    old_keys: bool = False,
    recursive: bool = False,
    dry_run: bool = True,
    **options: Unpack[StoreOptions],
) -> CleanupReport:
    """Remove the secrets that these stores no longer refer to, and the temporary files of killed saves.

    A record is marked first, and removed by a run that comes `grace` later and still finds it unused. Until then, a
    backup or a copy of a store still loads.

    Args:
        grace: How long a record stays after it was marked. It must outlast any save.
        store: Other store identities whose records belong to these stores, such as a folder's from before it was moved.
        old_keys: Also remove the key records from before a rotation, if no document uses them.
    """
    reach = Reach(folder, **options)
    reach.require_stores()
    ago(grace, "grace")
    with reach.survey(vault, recursive=recursive) as survey:
        return _Collection(survey, grace, identities_in(store), old_keys, dry_run).run()


@command("gc", count="removable")
async def gc_storage(
    wrapper: object,
    *,
    grace: timedelta = GRACE,
    store: Names = None,
    old_keys: bool = False,
    dry_run: bool = True,
    exists: None = None,
) -> CleanupReport:
    """Do what `gc` does, for the store and the scope of a wrapper, or of each wrapper in a list."""
    if exists is not None:
        raise SetupError("`exists` is gone. Give the wrapper a function that lists a scope's ids: wrap(store, ids=…).")
    ago(grace, "grace")
    identities = identities_in(store)
    return await with_wrappers(wrapper, lambda survey: _Collection(survey, grace, identities, old_keys, dry_run).run())


def identities_in(store: Names) -> set[str]:
    """Return the identities that `--store` names. A name may be given with or without `name:` before it."""
    given = names_in(store)
    if IN_SESSION in given or "" in given:
        raise SetupError(
            f"Give --store an identity as a report shows it, or `{UNNAMED}`. No command can list a session."
        )
    return {"" if it == UNNAMED else it if is_folder(it) or it.startswith("name:") else f"name:{it}" for it in given}


class _Collection:
    """One run of `gc`."""

    def __init__(self, survey: Survey, grace: timedelta, claimed: set[str], old_keys: bool, dry_run: bool) -> None:
        self._survey, self._grace, self._claimed, self._old_keys = survey, grace.total_seconds(), claimed, old_keys
        self._report = CleanupReport(dry_run, survey.count)
        self._marks = Marks(survey.records, self._report)
        self._abandoned = time.time() - min(self._grace, LONGEST_SAVE)
        """The Unix time before which an unfinished save counts as killed, so that what it left can be removed."""
        self._leftovers = [path for folder in survey.folders for path in folder.leftovers(self._abandoned)]

    def run(self) -> CleanupReport:
        report = self._report
        waits = self._grace < SHORT_GRACE and not report.dry_run
        has_marks = self._pass(0 if waits else time.time() - self._grace)
        if waits and (has_marks or self._leftovers):
            marked = time.time()
            access.wait_for_workers()
            has_marks = self._pass(min(marked, time.time() - self._grace))
        for path in self._leftovers:
            if not report.dry_run:
                retry_if_locked(path.unlink)(missing_ok=True)
                sync(path.parent)
            report.documents.append(str(path))
        self._explain()
        if has_marks and not (report.dry_run and self._grace < SHORT_GRACE):
            report.notes.append("A run after the grace removes the marked records that are still unused.")
        return report

    def _pass(self, marked_before: float) -> bool:
        """Read the stores, mark the unused records, and remove those that were marked before `marked_before`.

        Return True if any unused record remains.
        """
        started, has_marks, marks = time.time(), False, self._marks
        self._usage = Usage(self._survey, self._claimed, self._leftovers)
        for source in () if self._report.dry_run else self._survey.sources:
            source.sync()  # or a power cut could bring back a document after its record has gone
        self._left, self._kept_keys, used = Counter[str](), set[Place](), self._usage.used
        for page in self._survey.records.backend.pages():
            labels = marks.labels(page)
            self._remove_stranded(page, labels)
            unused = {id_ for id_, label in labels.items() if id_ not in used and self._may_take(label)}
            in_use = {id_ for id_ in labels.keys() & used if labels[id_].marked or self._is_key(labels[id_])}
            records = marks.authentic([each for each in page if each[0] in in_use or each[0] in unused])
            marks.unmark(page, [record for record in records if record.id in in_use])
            records = [record for record in records if not self._is_current_key(record)]
            self._kept_keys.update(it.label.place for it in records if it.id in in_use and self._is_key(it.label))
            has_marks |= marks.sweep(page, [it for it in records if it.id in unused], marked_before, started)
        return has_marks

    def _may_take(self, label: Label) -> bool:
        """Return True if `gc` may remove the record, should no document refer to it.

        The record must belong to the given stores, and all of their documents must have been read. A record that is
        left because it is another store's, or of format 1, is counted in `_left`.
        """
        place, role = label.place, label.role
        if place.scope not in self._survey.scopes or place.identity == IN_SESSION:
            return False
        if (role is Role.KEY and not self._old_keys) or (role is Role.EMPTY and not label.marked):
            return False
        verdict = self._usage.is_shown(place)
        if verdict is None or (role is Role.DOCUMENT and place.identity not in self._claimed):
            self._left[place.identity or UNNAMED] += 1
            return False
        return verdict

    def _is_key(self, label: Label) -> bool:
        """Return True if `old_keys` is set and the record holds a key for one of the command's scopes.

        That is a key record, or a format 1 record, which holds the key of its own document.
        """
        return self._old_keys and label.role in (Role.KEY, Role.DOCUMENT) and label.place.scope in self._survey.scopes

    def _is_current_key(self, record: Record) -> bool:
        return record.label.role is Role.KEY and is_current(record, self._survey.records.keys)

    def _remove_stranded(self, page: Page, labels: dict[str, Label]) -> None:
        """Delete records whose data key a rotation destroyed. They cannot be decrypted, and no document uses them."""
        records = self._survey.records
        for record_id, stored in page:
            label = None if record_id in self._usage.used else labels.get(record_id)
            is_ours = label and label.place.scope in self._survey.scopes and label.created <= self._abandoned
            if is_ours and is_stranded(records, record_id, stored):
                self._report.count_removed(record_id, stored)
                records.backend.delete([] if self._report.dry_run else [record_id])

    def _explain(self) -> None:
        report, survey = self._report, self._survey
        report.findings += dict.fromkeys([*survey.findings, *self._usage.findings])
        detail = "Its documents, or copies of them in its folder, still use a key that is not current. Run `migrate`."
        report.findings += (Problem("old-key", describe_place(place), detail) for place in sorted(self._kept_keys))
        for identity in sorted(self._claimed - self._usage.identities_met()):
            if self._left:
                detail = "The given stores have no record with this identity. Check --store."
                report.findings.append(Problem("not-reached", identity or UNNAMED, detail))
            else:
                report.notes.append(f"No record has the identity {identity or UNNAMED}.")
        report.notes += survey.notes
        if self._left:
            report.left = dict(sorted(self._left.items()))
            report.notes.append(
                f"Left the records of other identities or of format 1, {self._left.total():,} in all: "
                f"{some_of(list(report.left))}. If one stands for a store that was given here, as a moved folder's "
                "does, name it with --store."
            )
