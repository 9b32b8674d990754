"""`gc` marks the records that no document refers to, and removes them once their marks are older than the grace."""

import time
from collections import Counter
from collections.abc import Iterable
from datetime import timedelta

from ..._files import retry_if_locked, sync
from ...errors import SetupError
from ...stores import IN_SESSION
from ...vault import Keys, Label, Place, Record, Role, is_current
from .. import access
from ..access import Page, Progress, Target, ago, command
from ..records import UNNAMED, Problem, describe_place, is_folder, is_stranded, label_of, some_of
from ..scopes import Names, Scopes, names_in
from ..stored.opening import UNOPENED, open_with_nested
from ..stored.reach import App, require_stores, surveyed, with_wrappers
from ..stored.source import Source
from ..stored.survey import Survey
from ..stored.walk import FolderPath, require_folders
from .marks import SHORT_GRACE, CleanupReport, Marks

GRACE = timedelta(days=30)
_LONGEST_SAVE = 3600


@command("gc", count="removable", instead="gc_storage")
def gc(
    vault: Target,
    folder: FolderPath | Iterable[FolderPath] | None = None,
    *,
    key: Keys | None = None,
    grace: timedelta = GRACE,
    store: Names = None,
    old_keys: bool = False,
    recursive: bool = False,
    app: App | None = None,
    scope: Names = None,
    scope_prefix: Names = None,
    dry_run: bool = True,
    progress: Progress | None = None,
) -> CleanupReport:
    """Remove the secrets that these stores no longer refer to, and the temporary files of killed saves.

    A record is marked first, and removed by a run that comes `grace` later and still finds it unused. Until then, a
    backup or a copy of a store still loads.

    Args:
        vault: An open `Vault` or a location.
        folder: A store's folder, or several.
        key: A root key of the vault.
        grace: How long a record stays after it was marked. It must outlast any save.
        store: Further identities whose records, the caller says, are those of these stores.
        old_keys: Also take the key records that are not current and that no document uses.
        recursive: Also work on the stores below the folders.
        app: A function, `app(vault, scope)`, that returns a scope's wrappers.
        scope: Only these scopes.
        scope_prefix: Only the scopes that start so.
        dry_run: Report, but change nothing.
        progress: Called with the share of the documents that is done.
    """
    roots, scopes = require_folders(folder), Scopes.of(scope, scope_prefix)
    require_stores(roots, app)
    ago(grace, "grace")
    with surveyed(vault, key, roots, app, scopes, recursive=recursive, progress=progress) as survey:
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

    def run(self) -> CleanupReport:
        started, is_short = time.time(), self._grace < SHORT_GRACE
        is_waiting = self._pass(0 if is_short and not self._report.dry_run else started - self._grace)
        leftovers = [
            path
            for folder in self._survey.folders
            for path in folder.leftovers(started - min(self._grace, _LONGEST_SAVE))
        ]
        if is_short and (is_waiting or leftovers) and not self._report.dry_run:
            marked = time.time()
            access.wait_for_workers()
            self._pass(min(marked, time.time() - self._grace))
        for path in leftovers:
            if not self._report.dry_run:
                retry_if_locked(path.unlink)(missing_ok=True)
                sync(path.parent)
            self._report.documents.append(str(path))
        self._explain()
        return self._report

    def _pass(self, marked_before: float) -> bool:
        """Read the stores, set the marks, and remove what was marked before that time. Return True if marks remain."""
        self._started, is_waiting = time.time(), False
        self._read_stores()
        self._left, self._skipped = Counter[str](), set[Place]()
        for page in self._survey.records.backend.pages():
            self._remove_stranded(page)
            labels = {id_: label for id_, stored in page if (label := label_of(id_, stored))}
            in_use = {id_ for id_, label in labels.items() if id_ in self._used and label.marked}
            unused = {id_ for id_, label in labels.items() if id_ not in self._used and self._may_take(label)}
            records = self._marks.authentic([each for each in page if each[0] in in_use or each[0] in unused])
            self._marks.unmark(page, [record for record in records if record.id in in_use])
            records = [record for record in records if record.id in unused and not self._is_current_key(record)]
            due = [record for record in records if 0 < record.label.marked <= marked_before]
            self._marks.remove(page, due)
            self._marks.mark(page, [record for record in records if record.label.created <= self._started])
            is_waiting |= len(records) > len(due)
        return is_waiting

    def _read_stores(self) -> None:
        """Find the records that the stores refer to, and the stores that could not be read whole."""
        survey, self._used = self._survey, set[str]()
        self._unread: dict[Source, Problem] = {}
        self._in_use: set[tuple[str, str]] = set()
        """The kind and identity of each store that has a document of this vault, and so is the right store."""
        self._held: set[tuple[str, str]] = set()
        """The kind and scope of each such document."""
        for source, stored in survey.documents():
            self._used |= stored.records
            if stored.problem and stored.is_live and not survey.is_foreign(source, stored):
                detail = f"{stored.problem} Until then, gc leaves the records of its store."
                self._unread.setdefault(source, Problem("damaged-file", stored.shown, detail))
            if stored.markers and (label := survey.label(stored.markers[-1].records[0])):
                self._in_use.add((stored.kind, source.identity))
                self._held.add(label.place[:2])
            if self._claimed and not stored.problem:  # format 1 gave a store inside a session no identity of its own
                try:
                    self._used.update(id_ for each in open_with_nested(survey, stored) for id_ in each.marker.records)
                except UNOPENED:
                    continue
        self._unread |= {source: source.gap for source in survey.sources if source.gap}
        self._verdicts: dict[Place, bool | None] = {}

    def _may_take(self, label: Label) -> bool:
        """Return True if the record is these stores', and they have shown all that they refer to."""
        place, role = label.place, label.role
        is_claimed = place.identity in self._claimed
        if place.scope not in self._survey.scopes or place.identity == IN_SESSION:
            return False
        if (role is Role.KEY and not self._old_keys) or (role is Role.EMPTY and not label.marked):
            return False
        if place not in self._verdicts:
            self._verdicts[place] = self._is_shown(place)
        if (verdict := self._verdicts[place]) is None or (role is Role.DOCUMENT and not is_claimed):
            self._left[place.identity or UNNAMED] += 1
            return False
        self._skipped.update([] if verdict else [place])
        return verdict

    def _is_shown(self, place: Place) -> bool | None:
        """Return whether the place's stores were read whole, or `None` if it is not one of these stores'."""
        if place.identity in self._claimed:
            # A folder does not say which kinds and scopes it is for, and other stores may have the same name or none.
            is_plausible = is_folder(place.identity) or place[:2] in self._held
            sources = [it for it in self._survey.sources if it.covers(place) and (it.protectors or is_plausible)]
            return self._unread.keys().isdisjoint(sources) if sources else None
        if not place.identity or not (sources := self._survey.stores_of(place)):
            return None
        # An empty store may be the wrong database. A folder has its id file to show that it is the right one.
        is_right = is_folder(place.identity) or (place.kind, place.identity) in self._in_use
        return is_right and self._unread.keys().isdisjoint(sources)

    def _is_current_key(self, record: Record) -> bool:
        return record.label.role is Role.KEY and is_current(record, self._survey.records.header)

    def _remove_stranded(self, page: Page) -> None:
        """Delete the records that a rotation overtook. They cannot be decrypted, and no document refers to them."""
        records = self._survey.records
        stranded = [
            (id_, stored) for id_, stored in page if id_ not in self._used and is_stranded(records, id_, stored)
        ]
        for record_id, stored in stranded:
            if (label := label_of(record_id, stored)) and label.place.scope in self._survey.scopes:
                self._report.count_removed(record_id, stored)
                records.backend.delete([] if self._report.dry_run else [record_id])

    def _explain(self) -> None:
        report, survey = self._report, self._survey
        report.findings += dict.fromkeys([*survey.findings, *self._unread.values()])
        for place in sorted(self._skipped):
            if place.identity not in self._claimed and self._unread.keys().isdisjoint(survey.stores_of(place)):
                detail = (
                    "It has no document, so it may be the wrong database, and its records are left. If it is the right "
                    f"one, add --store {place.identity}."
                )
                report.findings.append(Problem("empty-store", describe_place(place), detail))
        for identity in sorted(self._claimed - {place.identity for place in survey.places}):
            report.notes.append(f"No record has the identity {identity or UNNAMED}.")
        report.notes += survey.notes
        if self._left:
            report.left = dict(sorted(self._left.items()))
            report.notes.append(
                f"Left {self._left.total():,} records of other identities or of format 1: "
                f"{some_of(list(report.left))}. If one stands for a store that was given here, as a moved folder's "
                "does, name it with --store."
            )
        if report.marked and self._grace >= SHORT_GRACE:
            report.notes.append("A run after the grace removes the marked records that are still unused.")
