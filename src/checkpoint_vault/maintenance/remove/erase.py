"""`erase` removes what one scope has stored: first its documents, and then its records."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable

from ..._files import TEMPORARY_PREFIX
from ...errors import SetupError
from ...stores import why_kept
from ...vault import Keys, Label, Location, Owner, is_tombstone, original_owner
from ..access import Progress, Target, command, protectors_of
from ..records import Problem, in_scope, scope_of, some_of
from ..stored.documents import WHOLE_FILE
from ..stored.reach import App, surveyed, with_wrappers
from ..stored.source import Source, Stored
from ..stored.survey import Survey
from ..stored.walk import FolderPath, require_folders
from ..stored.wrapper import describe_store
from .reconciler import CleanupReport, Reconciler

_TEMPORARY = (".tmp", ".corrupt")


@command("erase", count="removable", instead="erase_storage")
def erase(
    vault: Target,
    scope: str,
    folders: FolderPath | Iterable[FolderPath] = (),
    *,
    key: Keys | None = None,
    app: App | None = None,
    dry_run: bool = True,
    progress: Progress | None = None,
) -> CleanupReport:
    """Remove the documents of `scope`, and destroy all of its secrets.

    The scopes that Foundry's providers derive from `scope`, by adding a suffix, are included.

    A document belongs to the scope if it refers to one of the scope's records. The command looks for documents under
    `folders`, and in the stores that `app` returns.

    If a record's document is not reached, the record is replaced by a tombstone (its label, without its secrets) and a
    finding is reported, so that a later run can finish the job. With no folder and no `app`, every record and tombstone
    of the scope is removed. Raises `SetupError` if `scope` is `""`.
    """
    _require_scope(scope)
    roots = require_folders(folders)
    with surveyed(vault, key, roots, recursive=True, app=app, scope=scope) as survey:
        erasure = _Erasure(survey, [scope], dry_run)
        erasure.remove_documents()
        if roots or app is not None:
            erasure.remove_records(progress)
        else:
            erasure.reconciler.walk(lambda _, its: in_scope(its, scope), progress, read=scope_of)
        return erasure.finish()


@command("erase", count="removable")
async def erase_storage(wrapper: object, *, dry_run: bool = True) -> CleanupReport:
    """Remove the documents of a wrapper's scope from its store, and then their records.

    `wrapper` may also be a list of wrappers. If the store cannot delete a document, the document's secrets are still
    destroyed, and it is reported in a finding. Records in the scope's other stores stay: use `erase` to reach them all.
    """
    scopes = [protector.scope for protector in protectors_of(wrapper)]
    for scope in scopes:
        _require_scope(scope)

    def plan(survey: Survey) -> CleanupReport:
        erasure = _Erasure(survey, scopes, dry_run)
        erasure.remove_documents()
        erasure.remove_owned_records()
        return erasure.finish()

    return await with_wrappers(wrapper, plan)


def _require_scope(scope: object) -> None:
    if not isinstance(scope, str) or not scope.strip():
        raise SetupError(
            "The scope is empty, which would erase the data of all wrappers without a scope. Give the tenant's scope."
        )


class _Erasure:
    """One run of `erase`: removes the scopes' documents, then their records, and builds the report."""

    def __init__(self, survey: Survey, scopes: list[str], dry_run: bool) -> None:
        self.reconciler = Reconciler(survey.records, dry_run=dry_run)
        self._survey, self._scopes = survey, scopes
        self._removed: dict[str, Label] = {}
        """The labels of the records that the removed documents referred to, by record id."""
        self._ownerless: set[tuple[Owner, Location]] = set()
        """The removed documents whose records' labels have no store identity that can be checked."""
        self._kept_records: set[str] = set()
        self._kept_documents: set[tuple[Source, str]] = set()
        self._unrecorded: list[str] = []
        self._tombstones: dict[str, Label] = {}

    def remove_documents(self) -> None:
        for source in self._survey.sources:
            unrecorded = source.plain_files()
            for stored in source.documents():
                if stored.records or stored.problem:
                    self._remove_if_ours(source, stored)
                elif stored.is_live and not stored.is_absent:
                    unrecorded.append(stored)
            self._report_unrecorded(source, unrecorded)
            if not self.reconciler.dry_run:
                source.sync()

    def remove_records(self, progress: Progress | None) -> None:
        """Remove the scope's records whose documents were reached, and mark the rest for tombstones."""
        unseen = dict(self._removed)

        def is_due(record_id: str, label: Label) -> bool:
            unseen.pop(record_id, None)
            if self._is_ours(label) and not self._is_reached(record_id, label):
                self._tombstones[record_id] = label
            return self._is_ours(label) and record_id not in self._tombstones

        self.reconciler.walk(is_due, progress)
        self.reconciler.remove(unseen)  # the wrappers have removed these with their documents
        self._report_missed_stores()

    def remove_owned_records(self) -> None:
        """Delete the scope's records that belong to the surveyed stores, once their documents are gone.

        A record whose document may still exist is set aside, for `finish` to replace with a tombstone.
        """
        owned = {
            id_: label for id_, label in (self._survey.labels | self._removed).items() if self._survey.owners(label)
        }
        self._tombstones = {id_: label for id_, label in owned.items() if not self._is_reached(id_, label)}
        self.reconciler.take_over(self._survey)
        self.reconciler.remove({id_: label for id_, label in owned.items() if id_ not in self._tombstones})
        for label in (label for id_, label in self._removed.items() if id_ not in owned):
            self.reconciler.findings.append(Problem("foreign-record", label.owner.id, why_kept(label)))

    def finish(self) -> CleanupReport:
        """Write the tombstones, compact the back end, and return the report."""
        reconciler = self.reconciler
        reconciler.leave_tombstones([id_ for id_, label in self._tombstones.items() if not is_tombstone(label)])
        if not reconciler.dry_run:
            self._survey.records.backend.compact()  # even with nothing to remove: a killed run may have missed it
        seen = f" These were seen and kept: {some_of(self._unrecorded)}." if self._unrecorded else ""
        reconciler.notes += [
            f"Documents that never had a record are not erased, because their scope is unknown.{seen}",
            "Backups of the vault still hold these records, and open until their root key is destroyed.",
        ]
        if not self._survey.sources:
            reconciler.notes.append("No store was given, so every document stays, with whatever is not encrypted.")
        report = dataclasses.replace(reconciler.finish(), tombstones=len(self._tombstones))
        if not (report.removable or report.tombstones or report.damaged):
            scopes = " or ".join(map(repr, dict.fromkeys(self._scopes)))
            report.notes.append(f"No record of the scope {scopes} was found. It is already erased, or is misspelled.")
        return report

    def _is_ours(self, label: Label) -> bool:
        return any(in_scope(label.owner.scope, scope) for scope in self._scopes)

    def _is_reached(self, record_id: str, label: Label) -> bool:
        """Return True if the record's own store was seen, and no document that was kept may need the record."""
        if record_id in self._kept_records:
            return False
        if owners := self._survey.owners(label):
            is_seen = record_id in self._removed or all(owner.is_whole for owner in owners)
            return is_seen and all((owner, owner.key_of(label)) not in self._kept_documents for owner in owners)
        return (original_owner(label), label.location) in self._ownerless

    def _remove_if_ours(self, source: Source, stored: Stored) -> None:
        """Remove the document if it belongs to an erased scope, or report why it has to stay."""
        stored = source.look_again(stored) if stored.records else stored  # another tenant may have reused the id
        labels = self._survey.labels_of(stored.records)
        ours = {id_: label for id_, label in labels.items() if self._is_ours(label) and source.covers(label)}
        if labels and not ours:
            source.is_shared = True
            return
        problem = self._why_kept(source, stored, labels, ours) if ours else _why_unknown(stored)
        if ours and not problem:
            problem = source.remove(stored, dry_run=self.reconciler.dry_run)
        if problem:
            self.reconciler.findings.append(problem)
            self._kept_records |= ours.keys()
            self._kept_documents.add((source, stored.key))
        elif ours:
            self.reconciler.documents.append(stored.shown)
            self._removed |= ours
            for label in ours.values():
                # The label has no identity if a subclass wrote the file, or if the store got its `name=` only later.
                if not label.location.folder or (source.root and label.location.folder.startswith("name:")):
                    self._ownerless.add((original_owner(label), label.location))

    def _why_kept(
        self, source: Source, stored: Stored, labels: dict[str, Label], ours: dict[str, Label]
    ) -> Problem | None:
        """Return a finding if a document that refers to the scope's records must not be removed, or else `None`.

        `labels` are those of all the records that the document refers to, and `ours` the ones in the erased scopes.
        """
        if _only_quotes(stored, next(iter(ours.values()))):
            return Problem("shared-file", stored.shown, "It quotes a record of the scope, and may be a log or archive.")
        if len(ours) < len(labels):
            return Problem("shared-file", stored.shown, "It also refers to records of another scope.")
        if source.root is None and not all(source.was_written_for(stored, _as_saved(each)) for each in ours.values()):
            return Problem(
                "foreign-record", stored.shown, "It refers to the record of another document. Check whose it is."
            )
        records = self._survey.records.backend.get_many(list(ours))
        if not all(self.reconciler.is_trusted(id_, record) for id_, record in records.items()):
            return Problem(
                "damaged-record", stored.shown, "Its record fails authentication, so its scope is uncertain."
            )
        return source.obstacle(stored)

    def _report_missed_stores(self) -> None:
        """Add a finding for each store that owns records of the scope, and that the command was not given."""
        missed: defaultdict[tuple[str, str], dict[str, Label]] = defaultdict(dict)
        for record_id, label in self._tombstones.items():
            if record_id not in self._kept_records and not self._survey.owners(label):
                missed[original_owner(label).kind, label.location.folder][record_id] = label
        destroyed = "would be destroyed" if self.reconciler.dry_run else "are destroyed"
        for (kind, identity), labels in sorted(missed.items()):
            ids = some_of(sorted({label.owner.id for label in labels.values()}))
            if labels.keys().isdisjoint(self._removed):
                detail = (
                    f"This store was not given, and holds {ids}. Their secrets {destroyed}. Run `erase` again with "
                    "its folder or with --app. A restored or `chown`ed folder needs `adopt` first."
                )
            else:
                detail = (
                    "The store that was given is a copy of this one, or was restored or `chown`ed. "
                    f"The secrets of {ids} {destroyed}. If the original still exists, run `erase` again with it. "
                    "If not, run `adopt` on the folder that replaces it, and then `erase`."
                )
            self.reconciler.findings.append(
                Problem("not-reached", f"the {kind} store {describe_store(identity)}", detail)
            )

    def _report_unrecorded(self, source: Source, documents: list[Stored]) -> None:
        """Report the documents that are kept because they have no record to show their scope.

        Such a document is probably the tenant's if it was reached through the tenant's wrapper, and no other tenant's
        document was seen in the store. It then gets a finding. Otherwise it is only listed in a note.
        """
        for stored in documents:
            if source.places is None or source.is_shared:
                self._unrecorded.append(stored.shown)
            else:
                detail = (
                    f"It is in {source.name}, and has no record to show its scope. Delete it if it is the tenant's."
                )
                self.reconciler.findings.append(Problem("no-record", stored.shown, detail))


def _as_saved(label: Label) -> Label:
    """Return the label with its original owner, undoing the change that a tombstone makes."""
    return label._replace(owner=original_owner(label))


def _why_unknown(stored: Stored) -> Problem | None:
    """Return a finding if a document's scope is unknown because the document is damaged or its record is missing.

    Files that no store would load, such as a `.bak` file, get no finding.
    """
    if stored.is_live and stored.problem:
        return Problem("damaged-file", stored.shown, f"Its scope is unknown. {stored.problem}")
    if stored.is_live and stored.records:
        return Problem("missing-record", stored.shown, "The vault lacks its record, so its scope is unknown.")
    return None


def _only_quotes(stored: Stored, label: Label) -> bool:
    """Return True if the file only quotes the record, as a log might, and cannot be the record's own document."""
    if stored.problem:
        name = stored.key.rpartition("/")[2]
        return not (stored.is_live or name.endswith(_TEMPORARY) or name.startswith(TEMPORARY_PREFIX))
    return original_owner(label).kind in WHOLE_FILE and stored.kind not in WHOLE_FILE
