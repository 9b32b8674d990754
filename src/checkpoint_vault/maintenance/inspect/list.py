"""`list` shows the documents in stores or, without any, the records in the vault."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from datetime import timedelta

from ...errors import SetupError
from ...vault import Keys
from ..access import Progress, Target, ago, command, pages
from ..kinds import KINDS
from ..records import Problem, RecordInfo, RecordRow, decrypted, label_of, row_of
from ..scopes import Names, Scopes
from ..stored.opening import UNOPENED, problem_of, waits_for_reply
from ..stored.reach import App, require_stores, surveyed
from ..stored.source import Source
from ..stored.survey import Survey
from ..stored.walk import FolderPath, require_folders
from .rows import Emit, Rows, document_row


@dataclass(frozen=True)
class ListReport:
    """The result of `list_records`.

    Attributes:
        records: A row for each document or record that passes the filters. Empty if they were passed to `emit`.
        count: How many pass the filters.
        damaged: Records that fail authentication, and might have passed the filters.
        findings: The stores that could not be listed, and the documents that could not be read.
    """

    records: list[RecordRow]
    count: int
    damaged: list[RecordInfo]
    findings: list[Problem] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.damaged and not self.findings


@command("list", count="count")
def list_records(
    vault: Target,
    folders: FolderPath | Iterable[FolderPath] = (),
    *,
    key: Keys | None = None,
    app: App | None = None,
    scope: Names = None,
    scope_prefix: Names = None,
    workflow: str | None = None,
    kind: str | None = None,
    older_than: timedelta | None = None,
    paused: bool = False,
    emit: Emit | None = None,
    progress: Progress | None = None,
) -> ListReport:
    """List the documents under `folders` and in the stores of `app` or, with neither, the vault's records.

    Only those that pass every filter are listed. `paused` keeps the last checkpoint of each run that waits for a reply.
    """
    if kind not in (None, *KINDS):
        raise SetupError(f"`kind` must be one of: {', '.join(KINDS)}.")
    roots, before = require_folders(folders), math.inf if older_than is None else ago(older_than, "older_than")
    if paused or workflow is not None:
        require_stores(roots, app)  # the vault does not know documents or workflows

    def passes(its_kind: str, its_workflow: str, saved: float | None) -> bool:
        is_old = older_than is None or (saved is not None and saved < before)
        return is_old and kind in (None, its_kind) and workflow in (None, its_workflow)

    rows, damaged, findings = Rows(emit), list[RecordInfo](), list[Problem]()
    with surveyed(vault, key, roots, app, Scopes.of(scope, scope_prefix), recursive=True, progress=progress) as survey:
        if roots or app:
            survey.keep_only(["checkpoint"] if paused else [kind] if kind else KINDS)
            findings = _list_documents(survey, passes, paused, rows)
        for page in () if roots or app else pages(survey.records.backend, progress):
            labelled = ((each, label_of(*each)) for each in page)
            wanted = [
                each
                for each, label in labelled
                if not label or (label.place.scope in survey.scopes and passes(label.place.kind, "", label.created))
            ]
            for record in decrypted(survey.records, wanted, damaged):
                rows.add(row_of(record.id, record.label))
    rows.flush()
    return ListReport(rows.kept, rows.count, damaged, findings)


def _list_documents(
    survey: Survey, passes: Callable[[str, str, float | None], bool], paused: bool, rows: Rows
) -> list[Problem]:
    findings, waiting, followed = [], dict[tuple[Source, str], RecordRow](), set[tuple[Source, str | None]]()
    for source, stored in survey.own_documents():
        if not stored.is_live:
            continue
        followed.update([(source, stored.previous)] if paused else [])
        if stored.problem:
            findings.append(Problem("damaged-file", stored.shown, stored.problem))
        elif passes(stored.kind, stored.workflow, survey.saved_at(stored)):
            try:
                if not paused:
                    rows.add(document_row(survey, stored))
                elif stored.kind == "checkpoint" and waits_for_reply(survey, stored):
                    waiting[source, stored.id] = document_row(survey, stored)
            except UNOPENED as error:
                findings.append(problem_of(stored, error))
    for row in (row for place, row in waiting.items() if place not in followed):
        rows.add(row)
    return [*findings, *survey.findings]
