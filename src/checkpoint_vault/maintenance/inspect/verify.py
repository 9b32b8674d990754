"""`verify` authenticates records, and checks stores against them."""

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from ..._files import why_wide
from ...errors import FormatVersionError, IntegrityError
from ...redaction import decode_contents
from ...vault import Keys, Records, is_tombstone
from ..access import Page, Progress, Target, ago, batches, command, pages
from ..records import Problem, describe, label_of
from ..stored.reach import App, names_in, require_stores, surveyed, with_wrappers
from ..stored.source import Source, Stored, Verdict
from ..stored.survey import Survey, earlier_identity_note
from ..stored.walk import FolderPath, require_folders


@dataclass(frozen=True)
class VerifyReport:
    """The result of `verify`: how much was checked, and what is wrong.

    Attributes:
        records: How many records were checked.
        files: How many documents were checked.
        earlier_identity: How many records were written for a folder before it was restored or copied.
        unknown: How many records may or may not be needed: no document that could be loaded refers to them, but their
            documents may still exist.
    """

    records: int
    files: int
    findings: list[Problem]
    notes: list[str]
    earlier_identity: int = 0
    unknown: int = 0

    @property
    def ok(self) -> bool:
        return not self.findings


@command("verify", count="records", instead="verify_storage")
def verify(
    vault: Target,
    folder: FolderPath | Iterable[FolderPath] | None = None,
    *,
    key: Keys | None = None,
    grace: timedelta = timedelta(0),
    recursive: bool = False,
    app: App | None = None,
    scope: str | None = None,
    progress: Progress | None = None,
) -> VerifyReport:
    """Authenticate every record, and check the stores against the vault.

    The stores are the folders, with `recursive` the stores below them, and the stores that `app` returns. A record
    younger than `grace` is not reported as orphaned, because a running worker may be about to write its document.
    The permissions of a file written within `grace` are not checked, because a worker may be about to set them.
    """
    roots, before = require_folders(folder), ago(grace, "grace")
    require_stores(roots, app, scope)
    with surveyed(vault, key, roots, recursive=recursive, app=app, scope=scope) as survey:
        return _check(survey, pages(survey.records.backend, progress), [], before)


@command("verify", count="records")
async def verify_storage(
    wrapper: object, workflow_names: Iterable[str] = (), *, grace: timedelta = timedelta(0)
) -> VerifyReport:
    """Authenticate the records of a wrapper's store and scope, and check the store against them.

    This is `verify` for a wrapper, or a list of wrappers. It checks all checkpoints of those records' workflows, and of
    the workflows in `workflow_names`.
    """
    before, names = ago(grace, "grace"), names_in(workflow_names)

    def plan(survey: Survey) -> VerifyReport:
        ids = [id_ for id_, label in survey.labels.items() if survey.owners(label) or survey.claimants(id_, label)]
        return _check(survey, batches(survey.records.backend, ids), names, before)

    return await with_wrappers(wrapper, plan)


def authenticate(records: Records, record_id: str, record: bytes) -> Problem | None:
    """Decrypt and decode a record. Return a finding if that fails, or else `None`."""
    try:
        if (plaintext := records.decrypt(record_id, record)) is not None:
            decode_contents(plaintext)
    except (IntegrityError, FormatVersionError) as error:
        return Problem("damaged-record", record_id, f"Owner: {describe(record_id, record).owner}. {error}")
    return None


def _check(survey: Survey, records: Iterable[Page], workflows: list[str], before: float) -> VerifyReport:
    findings: list[Problem] = []
    count = unknown = files = 0
    for page in records:
        for record_id, record in page:
            count += 1
            findings += filter(None, [authenticate(survey.records, record_id, record)])
    damaged = {problem.subject for problem in findings}
    for record_id, label, owners in survey.owned():
        verdicts = {owner.verdict(record_id, label, before) for owner in owners}
        unknown += Verdict.UNKNOWN in verdicts and Verdict.NEEDED not in verdicts
        if verdicts == {Verdict.DROPPED} and record_id not in damaged:
            detail = f"No longer used by {label.owner}. Run `gc` once its --grace (an hour by default) has passed."
            findings.append(Problem("orphaned-record", record_id, detail))

    paths: dict[Path, None] = {}
    for source in survey.sources:
        seen = dict.fromkeys([*source.documents(), *(source.documents(workflows=workflows) if workflows else ())])
        live = [stored for stored in seen if stored.is_live and not stored.is_absent]
        files += len(live)
        for stored in live:
            findings += _check_document(survey.records, source, stored)
        if source.root and (live or source.identity):  # a folder that only holds other stores may be open to all
            folders = {source.root, *((source.root / stored.key).parent for stored in live)}
            # A file that the framework has only just written may be about to be made private.
            settled = [source.root / stored.key for stored in live if (stored.modified or 0) < before]
            paths |= dict.fromkeys([*sorted(folders), *settled])
    findings += filter(None, map(_check_mode, [*paths, *survey.records.backend.files()]))
    findings += survey.passed_over()

    earlier = survey.earlier_identities()
    notes = list(dict.fromkeys(note for source in survey.sources for note in source.notes()))
    notes += (earlier_identity_note(folder, its) for folder, its in earlier.items())
    if unknown:
        notes.append(
            f"Records that may or may not still be needed: {unknown:,}. No document that could be loaded refers to "
            "them, but their documents may still exist. They do no harm."
        )
    if survey.folders and not files:
        notes.append(f"{survey.folders[0].root} has no stored document directly in it. Check the path.")
    return VerifyReport(count, files, list(dict.fromkeys(findings)), notes, sum(earlier.values()), unknown)


def _check_document(records: Records, source: Source, stored: Stored) -> Iterator[Problem]:
    if stored.problem:
        if source.look_again(stored).problem:  # a history does not parse while a message is half appended
            yield Problem("damaged-file", stored.shown, stored.problem)
        return
    found = records.backend.get_many(sorted(stored.records))
    for record_id in sorted(stored.records):
        label = label_of(record_id, found[record_id]) if record_id in found else None
        if record_id not in found:
            if record_id in source.look_again(stored).records:  # if not, a worker just deleted or overwrote it
                yield Problem("missing-record", stored.shown, f"It needs record {record_id}, and will not load.")
        elif label and is_tombstone(label):
            yield Problem("missing-record", stored.shown, "Its secrets were erased. Run `erase` again, with its store.")
        elif label and not source.was_written_for(stored, label):
            detail = f"It refers to the record of {label.owner}, and will not load."
            yield Problem("foreign-record", stored.shown, detail)


def _check_mode(path: Path) -> Problem | None:
    with contextlib.suppress(OSError):
        if reason := why_wide(path):
            return Problem("wide-mode", str(path), reason)
    return None
