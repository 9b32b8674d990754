"""`erase` destroys the keys and secrets of some scopes, and removes their documents.

1. The stores are read, to see which of them hold the scopes' documents.
2. Each record of the scopes is swapped for an empty one, a *tombstone*. From then on no copy of a document opens.
3. The documents that refer to one are removed.
4. When no worker trusts the old records any more, these steps are repeated.
5. The tombstones of each store that was reached are deleted. The others stay, so that a later run can finish.
"""

import time
from collections import defaultdict
from pathlib import PurePath

from ...errors import SetupError
from ...stores import IN_SESSION
from ...vault import Keys, Place, Record, Role
from .. import access
from ..access import Progress, Target, command, protectors_of
from ..records import Problem, Tally, describe_place, is_folder, is_stranded, some_of
from ..scopes import Names, Scopes
from ..stored import App, Folders, Reach, Seen, Source, Stored, Survey, with_wrappers
from ..stored.documents import OTHER
from ..stored.filenames import is_stored
from .marks import CleanupReport, Marks

_FINISH = "If none of its documents is left, finish with `erase --vault-only`."
_MOVED = (
    "It may be the scope's, but this vault lacks its records. If the tenant has moved, run `erase` with its new vault. "
    "If it was erased with --vault-only, delete the document."
)
_DOUBTS = {
    "no-owner": "Nothing says whose these unprotected documents are: {}. Delete those of the scope, or `migrate`.",
    "missing-record": (
        "This vault does not know the scope of these documents, which may start with the prefix: {}. Name each scope "
        "with --scope. If the tenant has moved, run `erase` with its new vault."
    ),
}


@command("erase", count="removable")
def erase(
    vault: Target,
    scope: Names = None,
    folders: Folders = (),
    *,
    key: Keys | None = None,
    scope_prefix: Names = None,
    app: App | None = None,
    vault_only: bool = False,
    dry_run: bool = True,
    progress: Progress | None = None,
) -> CleanupReport:
    """Destroy the keys and secrets of these scopes, and remove their documents from `folders` and the stores of `app`.

    If the vault has records for a store that was not given, the report lists that store in its `findings`. With
    `vault_only`, only the vault is changed, and such stores are not reported. Nothing changes unless `dry_run=False`.
    """
    reach = Reach(folders, key=key, app=app, scope=scope, scope_prefix=scope_prefix, progress=progress)
    _require_scopes(reach.scopes)
    if vault_only == reach.has_stores:
        raise SetupError(
            "Give the scope's stores, as FOLDER or --app, so that its documents are removed too. To leave every store "
            "as it is, give --vault-only and no store (`vault_only=True` in Python)."
        )
    with reach.survey(vault) as survey:
        return _Erasure(survey, dry_run, vault_only=vault_only).run()


@command("erase", count="removable")
async def erase_storage(wrapper: object, *, dry_run: bool = True) -> CleanupReport:
    """Remove the documents of a wrapper's scope from its store, and destroy the records of that store's identity.

    `wrapper` may also be a list of wrappers. The scope's other stores stay as they are. So do the records of an unnamed
    store, because other stores may share them.
    """
    _require_scopes(Scopes.of(protector.scope for protector in protectors_of(wrapper)))
    return await with_wrappers(wrapper, lambda survey: _Erasure(survey, dry_run).run())


def _require_scopes(scopes: Scopes) -> None:
    if scopes.is_everything or not all(map(str.strip, scopes.named)):
        raise SetupError(
            "The scope is empty, which would erase the data of all wrappers without a scope. Give the tenant's scope."
        )


class _Erasure:
    """One run of `erase`."""

    def __init__(self, survey: Survey, dry_run: bool, *, vault_only: bool = False) -> None:
        self._survey, self._vault_only = survey, vault_only
        self._report = CleanupReport(dry_run, survey.count)
        self._marks = Marks(survey.records, self._report)
        self._proven: set[Source] = set()
        """The stores in which a document of this vault was found. An empty store could be the wrong database."""
        self._others: set[Place] = set()
        """The places whose records `erase_storage` keeps although it removes documents that use them."""

    def run(self) -> CleanupReport:
        report, survey = self._report, self._survey
        self._pass()
        if self._tombstones and not report.dry_run:
            before = report.removable
            access.wait_for_workers()
            self._pass()
            if report.removable > before:
                detail = "A worker has saved under it since this began. Stop the tenant's work, and run `erase` again."
                report.findings.append(Problem("in-use", f"the scope {survey.scopes}", detail))
                report.tombstones = len(self._tombstones)
                return report
        self._finish()
        return report

    def _pass(self) -> None:
        self._findings: list[Problem] = []
        self._unfinished: set[Source] = set()
        self._doubtful: defaultdict[tuple[Source, str], Tally] = defaultdict(Tally)
        """The documents that may belong to the erased scopes but are kept, by store and kind of finding."""
        due = [(source, Seen.of(stored)) for source, stored in self._survey.documents() if self._is_due(source, stored)]
        self._unfinished.update(source for source in self._survey.sources if source.gap)
        self._empty_records()
        for source, seen in due:
            result = source.remove(seen, dry_run=self._report.dry_run)
            if result is True:
                self._report.documents.append(seen.shown)
            else:
                changed = Problem(
                    "in-use", seen.shown, "It keeps changing. Stop the tenant's work, and run this again."
                )
                self._keep(source, result or changed)
        for source in () if self._report.dry_run else self._survey.sources:
            source.sync()

    def _is_due(self, source: Source, stored: Stored) -> bool:
        """Return True if the document must be removed. If it may belong to the scopes but has to stay, report it."""
        survey = self._survey
        labels = [label for record_id in stored.records if (label := survey.label(record_id))]
        self._proven.update([source] if labels else [])
        ours = [label for label in labels if label.place.scope in survey.scopes]
        if not survey.has_every_store and survey.is_foreign(source, stored):
            return False  # of another kind, in a folder that two stores share
        if ours and len(ours) < len(labels):
            problem = "shared-file", "It also refers to the records of another scope."
        elif ours and (
            stored.kind == OTHER or not (stored.is_live or stored.parts or is_stored(PurePath(stored.key).name))
        ):
            problem = "shared-file", "It quotes a document of the scope, and may be a log or an export."
        elif ours or (not stored.markers and stored.listed_for is not None and stored.listed_for in survey.scopes):
            self._others.update(label.place for label in ours if not self._takes(label.place))
            return True
        elif labels or not stored.is_live:
            return False
        elif survey.is_foreign(source, stored):
            if survey.scopes.prefixes and None in survey.scopes_of(stored):  # a scope's tag does not show its start
                self._doubtful[source, "missing-record"].add(stored.shown)
            return False
        elif stored.problem:
            problem = "damaged-file", f"It may be the scope's. {stored.problem}"
        elif stored.markers:
            problem = "missing-record", _MOVED
        else:
            self._doubtful[source, "no-owner"].add(stored.shown)
            return False
        self._keep(source, Problem(problem[0], stored.shown, problem[1]))
        return False

    def _keep(self, source: Source, problem: Problem) -> None:
        self._findings.append(problem)
        self._unfinished.add(source)

    def _empty_records(self) -> None:
        """Replace the scopes' records with tombstones, and list those in `_tombstones`.

        A tombstone is marked if its store is in `_proven`. If this run is killed after it removed the documents, the
        next run finds that store empty. The mark then tells it that this is the right store, and not some empty
        database.
        """
        records, report = self._survey.records, self._report
        self._tombstones: dict[str, tuple[Place, bool]] = {}

        def emptied(record: Record) -> Record | None:
            label, is_proven = record.label, not self._proven.isdisjoint(self._survey.stores_of(record.label.place))
            if label.role is Role.EMPTY and (label.marked or not is_proven):
                return None
            return Record(record.id, label._replace(role=Role.EMPTY, marked=time.time() * is_proven), b"")

        for page in records.backend.pages():
            labels = self._marks.labels(page)
            ours = [each for each in page if each[0] in labels and self._takes(labels[each[0]].place)]
            stranded = [record_id for record_id, stored in ours if is_stranded(records, record_id, stored)]
            records.backend.delete([] if report.dry_run else stranded)
            found, stored = self._marks.authentic(ours), dict(ours)
            self._marks.change(ours, found, emptied)
            for record in found:
                self._tombstones[record.id] = record.label.place, bool((emptied(record) or record).label.marked)
                if record.label.role is not Role.EMPTY:
                    report.count_removed(record.id, stored[record.id])

    def _takes(self, place: Place) -> bool:
        return self._survey.works_on(place) and (self._survey.has_every_store or bool(place.identity))

    def _finish(self) -> None:
        """Delete the tombstones of the stores that are fully erased, and report the other stores."""
        report, survey = self._report, self._survey
        report.findings += [*survey.findings, *self._findings]
        for (source, kind), tally in self._doubtful.items():
            report.findings.append(Problem(kind, source.name, _DOUBTS[kind].format(tally)))
        done, missed = [], dict[Place, str]()
        for record_id, (place, is_proven) in self._tombstones.items():
            sources = survey.stores_of(place)
            if self._vault_only or place.identity == IN_SESSION:
                done.append(record_id)
            elif not sources:
                missed[place] = f"It was not given. Run `erase` again with its folder, or with --app. {_FINISH}"
            elif self._unfinished.isdisjoint(sources):
                if is_proven or is_folder(place.identity):
                    done.append(record_id)
                else:
                    missed[place] = f"It has no document, so it may be the wrong database. {_FINISH}"
        report.findings += (Problem("not-reached", describe_place(place), why) for place, why in sorted(missed.items()))
        report.tombstones = len(self._tombstones) - len(done)
        if not report.dry_run:
            for start in range(0, len(done), 500):
                survey.records.backend.delete(done[start : start + 500])
            survey.records.backend.compact()  # even with nothing to remove: a killed run may have missed it
        if not self._tombstones and not report.documents:
            report.notes.append(f"Nothing of the scope {survey.scopes} was found. It is erased already, or misspelled.")
        if self._others:
            names = some_of([describe_place(place) for place in sorted(self._others)])
            report.notes.append(f"The records of {names} stay, as other stores may use them. `erase` destroys them.")
        if self._tombstones:
            report.notes.append(
                "Backups of the vault still hold these records, and open until their root key is destroyed."
            )
