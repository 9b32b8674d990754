"""`adopt` makes a restored folder the owner of the records that were written for the original folder."""

from collections import defaultdict
from dataclasses import dataclass, field
from functools import partial

from ...errors import SetupError
from ...stores import ID_FILE, location_in
from ...vault import Keys, Label, rewrite
from ..access import Progress, Target, batches, command
from ..inspect.verify import authenticate
from ..records import Problem, RecordInfo, describe
from ..stored.folder import FolderSource
from ..stored.reach import surveyed
from ..stored.survey import Survey
from ..stored.walk import FolderPath, require_folder


@dataclass(frozen=True)
class AdoptReport:
    """The result of `adopt`: how many records the folders took over, and what could not be adopted.

    Attributes:
        records: How many records the vault has.
        adopted: How many records were taken over, or with `dry_run` would be.
        damaged: Records that were not adopted because they fail authentication.
        findings: The stores that were skipped, or could not be adopted.
    """

    dry_run: bool
    records: int
    adopted: int
    damaged: list[RecordInfo]
    notes: list[str]
    findings: list[Problem] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.damaged and not self.findings and not (self.dry_run and self.adopted)


@command("adopt", count="adopted")
def adopt(
    vault: Target,
    folder: FolderPath,
    *,
    key: Keys | None = None,
    recursive: bool = False,
    dry_run: bool = True,
    progress: Progress | None = None,
) -> AdoptReport:
    """Make a restored, copied or `chown`ed folder the owner of the records that were written for the original.

    This declares that the folder replaces the original. Afterwards, `gc` on the folder removes records that only the
    original refers to. With `recursive`, each store below the folder is adopted too, except for stores that are
    duplicates of each other.
    """
    root = require_folder(folder)
    with surveyed(vault, key, [root], recursive=recursive, progress=progress) as survey:
        if _is_linked(survey.folders[0]):
            raise SetupError(_why_linked(survey.folders[0]))
        due, findings = _plan(survey)
        records, adopted, damaged = survey.records, 0, []
        for source, ids in due.items():
            for page in batches(records.backend, ids):
                sound = {id_: record for id_, record in page if not authenticate(records, id_, record)}
                damaged += [describe(id_, record) for id_, record in page if id_ not in sound]
                if not dry_run:
                    rewrite(records, sound.items(), partial(_relabel, source))
                adopted += len(sound)
    note = (
        f"Adopting declares that {root} replaces the original folder. Never adopt a copy of a folder that is still in "
        "use: `gc` or `prune` on the copy would remove records that the original needs."
    )
    return AdoptReport(dry_run, survey.count, adopted, damaged, [note] if adopted else [], findings)


def _plan(survey: Survey) -> tuple[dict[FolderSource, list[str]], list[Problem]]:
    """Return the records that each folder takes over, and a finding for each folder that is left alone."""
    due: defaultdict[FolderSource, list[str]] = defaultdict(list)
    twins: defaultdict[FolderSource, set[str]] = defaultdict(set)
    for record_id, label in survey.labels.items():
        claimants = survey.claimants(record_id, label)
        wanting = [folder for folder in claimants if folder.has_earlier_identity(record_id, label)]
        rivals = [*wanting, *(folder for folder in claimants if folder.owns(label))]
        for folder in wanting:
            due[folder].append(record_id)
        for folder in rivals if len(rivals) > 1 else ():
            twins[folder].update(other.name for other in rivals if other is not folder)
    refused = {folder: Problem("linked-file", folder.name, _why_linked(folder)) for folder in due if _is_linked(folder)}
    for folder, others in twins.items():
        detail = (
            f"It and {', '.join(sorted(others))} are duplicates of one store. Move the duplicate away, or run "
            "`adopt` on only the folder that is in use."
        )
        refused[folder] = Problem("copied-store", folder.name, detail)
    findings = [*survey.passed_over(), *sorted(refused.values(), key=lambda problem: problem.subject)]
    return {folder: ids for folder, ids in due.items() if folder not in refused}, findings


def _relabel(folder: FolderSource, label: Label, plaintext: bytes) -> tuple[Label, bytes] | None:
    """Return the record relabelled with the folder's current identity, or `None` if it already has that."""
    location = location_in(folder.root, label.location.file)
    if not location.folder:
        raise SetupError(f"{folder.root / ID_FILE} is damaged or cannot be written. Remove it, or check the folder.")
    return None if location == label.location else (label._replace(location=location), plaintext)


def _is_linked(folder: FolderSource) -> bool:
    """Return True if the folder's id file is a symbolic link or has a hard link, so that the folder owns no records."""
    return bool(folder.token) and folder.identity is None


def _why_linked(folder: FolderSource) -> str:
    return (
        f"{folder.root / ID_FILE} is a link, or has a hard link elsewhere, so two folders would share the records. "
        "Replace it with an ordinary file that has the same content."
    )
