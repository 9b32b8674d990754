"""`list` shows the documents in stores or, without any, the records in the vault."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Unpack

from ...vault import Label
from ..access import Target, ago, command, pages
from ..kinds import KINDS, require_kinds
from ..records import Problem, RecordInfo, RecordRow, decrypted, row_of, selected
from ..stored import Folders, Reach, Source, StoreOptions, Survey
from ..stored.opening import UNOPENED, problem_of, waits_for_reply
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
    folders: Folders = (),
    *,
    workflow: str | None = None,
    kind: str | None = None,
    older_than: timedelta | None = None,
    paused: bool = False,
    emit: Emit | None = None,
    **options: Unpack[StoreOptions],
) -> ListReport:
    """List the documents under `folders` and in the stores of `app` or, with neither, the vault's records.

    Only those that pass every filter are listed. `paused` keeps the last checkpoint of each run that waits for a reply.
    """
    kinds = KINDS if kind is None else require_kinds([kind], KINDS)
    reach, before = Reach(folders, **options), math.inf if older_than is None else ago(older_than, "older_than")
    if paused or workflow is not None:
        reach.require_stores()  # the vault does not know documents or workflows

    def passes(its_kind: str, its_workflow: str, saved: float | None) -> bool:
        is_old = older_than is None or (saved is not None and saved < before)
        return is_old and kind in (None, its_kind) and workflow in (None, its_workflow)

    def label_passes(label: Label) -> bool:
        return label.place.scope in reach.scopes and passes(label.place.kind, "", label.created)

    rows, damaged, findings = Rows(emit), list[RecordInfo](), list[Problem]()
    with reach.survey(vault) as survey:
        if reach.has_stores:
            survey.keep_only(["checkpoint"] if paused else kinds)
            findings = _list_documents(survey, passes, paused, rows)
        else:
            for page in pages(survey.records.backend, reach.progress):
                for record in decrypted(survey.records, selected(page, label_passes).items(), damaged):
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
