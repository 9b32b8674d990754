"""Gives a restored folder the records that were written for its original."""

from dataclasses import dataclass

from ...errors import SetupError
from ...stores import ID_FILE, folder_identity, location_in
from ...vault import Keys, Label, Location, rewrite
from ..access import Progress, Target, command, pages, unlocked
from ..inspect.verify import authenticate
from ..records import RecordInfo, describe, label_of
from ..stored.files import Folder, require_folder
from ..stored.folder import FolderIndex


@dataclass(frozen=True)
class AdoptReport:
    """Of `records`, `adopted` were taken over, or with `dry_run` would be. `damaged` ones fail authentication."""

    dry_run: bool
    records: int
    adopted: int
    damaged: list[RecordInfo]
    notes: list[str]

    @property
    def ok(self) -> bool:
        return not self.damaged and not (self.dry_run and self.adopted)


@command("adopt", count="adopted")
def adopt(
    vault: Target, folder: Folder, *, key: Keys | None = None, dry_run: bool = True, progress: Progress | None = None
) -> AdoptReport:
    """Relabel the records of the folder's earlier identities, so that `gc`, `prune` and `verify` judge them by it.

    This declares that the folder replaces its original: `gc` on it then removes what only the original names.
    """
    root = require_folder(folder)
    with unlocked(vault, key) as records:
        index = FolderIndex(root, records.backend)
        if folder_identity(root) != index.identity:
            raise SetupError(
                f"{root / ID_FILE} is a link, or has one elsewhere, so two folders would share the records. Replace it "
                "with a copy of itself."
            )

        def relabel(label: Label, plaintext: bytes) -> tuple[Location, bytes] | None:
            location = location_in(root, label.location.file)
            if not location.folder:
                raise SetupError(f"{root / ID_FILE} is damaged or cannot be written. Remove it, or check the folder.")
            return None if location == label.location else (location, plaintext)

        count = adopted = 0
        damaged: list[RecordInfo] = []
        for page in pages(records.backend, progress):
            due = []
            for record_id, record in page:
                if (label := label_of(record_id, record)) and index.has_earlier_identity(record_id, label):
                    if authenticate(records, record_id, record):
                        damaged.append(describe(record_id, record))
                    else:
                        due.append((record_id, record))
            if not dry_run:
                rewrite(records, due, relabel)
            count, adopted = count + len(page), adopted + len(due)
    note = (
        f"Adopting declares that {root} replaces the original folder. Never adopt a copy of a folder that is still in "
        "use: `gc` or `prune` on the copy would remove records that the original needs."
    )
    return AdoptReport(dry_run, count, adopted, damaged, [note] if adopted else [])
