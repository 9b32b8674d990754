"""`verify` authenticates the records, and checks that every document in the stores would load."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import timedelta
from pathlib import Path
from typing import Unpack

from ..._files import why_wide
from ...errors import FormatVersionError, IntegrityError
from ...stores import IN_SESSION
from ...vault import Place, Records, Role
from ..access import Target, ago, command
from ..records import Problem, Tally, describe, describe_place, entries_of, is_stranded, label_of, some_of
from ..scopes import names_in
from ..stored import Folders, Reach, Source, Stored, StoreOptions, Survey, with_wrappers
from ..stored.opening import UNOPENED, open_document, problem_of


@dataclass
class VerifyReport:
    """The result of `verify`: how much was checked, and what is wrong.

    Attributes:
        records: How many records were checked.
        files: How many documents were checked.
        forms: How many of those are stored in each form: `encrypted`, `format-1`, `readable`, `unprotected`, `damaged`.
    """

    records: int = 0
    files: int = 0
    findings: list[Problem] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    forms: dict[str, int] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return not self.findings


@command("verify", count="records")
def verify(
    vault: Target,
    folder: Folders = None,
    *,
    grace: timedelta = timedelta(0),
    recursive: bool = False,
    **options: Unpack[StoreOptions],
) -> VerifyReport:
    """Authenticate every record, and every document in the stores.

    The stores are the folders, with `recursive` the stores below them, and the stores that `app` returns. The
    permissions of a file that was written within `grace` are not checked, because a worker may be about to set them.
    """
    before = ago(grace, "grace")
    with Reach(folder, **options).survey(vault, recursive=recursive) as survey:
        return _Check(survey, before).run()


@command("verify", count="records")
async def verify_storage(
    wrapper: object, workflow_names: Iterable[str] = (), *, grace: timedelta = timedelta(0)
) -> VerifyReport:
    """Do what `verify` does, for the store and the scope of a wrapper, or of each wrapper in a list.

    If a checkpoint storage cannot be listed and has no `ids` function, the checkpoints of `workflow_names` are checked.
    """
    before = ago(grace, "grace")
    return await with_wrappers(wrapper, lambda survey: _Check(survey, before).run(), names_in(workflow_names))


def authenticate(records: Records, record_id: str, stored: bytes) -> Problem | None:
    """Decrypt and decode a record, and return a finding if that fails.

    A record whose data key a rotation has destroyed gives no finding, because no document refers to it.
    """
    try:
        if (record := records.decrypt(record_id, stored)) is not None:
            entries_of(record)
    except (IntegrityError, FormatVersionError) as error:
        if not is_stranded(records, record_id, stored):
            return Problem("damaged-record", record_id, f"It is the {describe(record_id, stored).owner}. {error}")
    return None


class _Check:
    """One run of `verify`."""

    def __init__(self, survey: Survey, before: float) -> None:
        self._survey, self._before, self._report = survey, before, VerifyReport()
        self._folders: dict[Path, None] = {}
        self._in_use: set[tuple[Source, str | None]] = set()
        self._private = {
            source for source in survey.sources if all(it.settings.private_files for it in source.protectors.values())
        }

    def run(self) -> VerifyReport:
        survey, report, forms = self._survey, self._report, Counter[str]()
        for record_id, stored in survey.records.backend.walk():
            if (label := label_of(record_id, stored)) is None or survey.works_on(label.place):
                report.records += 1
                report.findings += filter(None, [authenticate(survey.records, record_id, stored)])
        unencrypted, torn = defaultdict[Source, Tally](Tally), Tally()
        for source, document in survey.own_documents():
            if document.is_live:
                forms[form := document.form] += 1
                self._check(source, document)
                if form in ("unprotected", "readable"):
                    unencrypted[source].add(document.shown)
                if document.is_torn:
                    torn.add(document.shown)
        report.files, report.forms = forms.total(), dict(sorted(forms.items()))
        report.findings += filter(None, map(_wide, [*self._folders, *survey.records.backend.files()]))
        report.findings += survey.findings
        for source, tally in unencrypted.items():
            if source.requires_encryption:
                report.findings.append(Problem("not-encrypted", source.name, f"Run `migrate` for {tally}."))
            elif not source.protectors:
                report.notes.append(f"These are not encrypted, so a wrapper with the defaults refuses them: {tally}.")
        if torn.count:
            report.notes.append(f"These end in a save that has not finished, which the next one mends: {torn}.")
        self._report_empty_stores()
        report.notes += survey.notes
        return report

    def _check(self, source: Source, stored: Stored) -> None:
        survey, findings = self._survey, self._report.findings
        self._in_use.update((source, scope) for scope in survey.scopes_of(stored) or [None])
        try:
            all(open_document(survey, stored))
        except UNOPENED as error:
            findings.append(problem_of(stored, error))
        if source.root and source in self._private:
            path = source.root / stored.key
            self._folders |= dict.fromkeys([source.root, path.parent])
            findings += filter(None, [_wide(path)] if (stored.modified or 0) < self._before else [])

    def _report_empty_stores(self) -> None:
        """Add notes about stores that have a key record but no documents, or that were not given.

        If none of the given stores has a document although one has a key record, report a finding instead, because the
        path or the database is probably wrong.
        """
        survey, report = self._survey, self._report
        empty, others = list[Place](), list[Place]()
        for place, roles in sorted(survey.places.items()):
            if (roles[Role.KEY] or roles[Role.DOCUMENT]) and place.scope in survey.scopes:
                sources = survey.stores_at(place)
                is_used = any((source, scope) in self._in_use for source in sources for scope in (place.scope, None))
                empty += [place] if sources and not is_used and not any(each.gap for each in sources) else []
                others += [] if sources or place.identity == IN_SESSION else [place]
        if others and survey.sources and survey.has_every_store:
            report.notes.append(f"These have a key too, and were not given: {some_of([*map(describe_place, others)])}.")
        names = some_of([describe_place(place) for place in empty])
        if survey.sources and not report.files and not any(source.gap for source in survey.sources):
            subject = survey.sources[0].name
            detail = f"No document was found, although these have a key: {names}. Check the path or the database."
            report.findings += [Problem("empty-store", subject, detail)] if empty else []
            report.notes += [] if empty else [f"{subject} has no stored document. Check the path."]
        elif empty:
            report.notes.append(f"These have a key and no document, so all were deleted or are elsewhere: {names}.")


def _wide(path: Path) -> Problem | None:
    with contextlib.suppress(OSError):
        if reason := why_wide(path):
            return Problem("wide-mode", str(path), reason)
    return None
