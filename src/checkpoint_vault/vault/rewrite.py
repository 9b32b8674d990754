"""Changes stored records in place, safely while other processes save or rotate keys."""

from collections.abc import Callable, Iterable

from ..errors import SetupError, VaultUnavailableError
from .record import Draft, Label, draft_record, read_label
from .records import ATTEMPTS, Records

Change = Callable[[Label, bytes], tuple[Label, bytes] | None]
"""Returns a record's new label and plaintext, or `None` to leave it. It must return `None` for its own result."""


def rewrite(records: Records, stored: Iterable[tuple[str, bytes]], change: Change) -> None:
    """Apply `change` to the `stored` records by compare-and-swap. Their ids stay.

    A record that has been deleted stays deleted, and one that has changed is read again. The keys are read after the
    records, so none moves to an older data key. A rotation that would destroy the key used here has therefore yet to
    replace the record: it either reads this write, or fails its own swap and walks again.
    """
    pending = list(stored)
    for _ in range(ATTEMPTS):
        drafts = [(record, draft) for id_, record in pending if (draft := _draft(records, id_, record, change))]
        if not drafts:
            return
        keys = records.refresh()
        swaps = [(draft.id, record, keys.encrypt_record(draft)) for record, draft in drafts]
        if records.backend.replace(swaps) == len(swaps):
            return
        pending = [(id_, now) for id_, _, new in swaps if (now := records.backend.get(id_)) not in (None, new)]
    raise VaultUnavailableError(f"Records in {records.backend} keep changing. Run the command again.")


def _draft(records: Records, record_id: str, record: bytes, change: Change) -> Draft | None:
    plaintext, label = records.decrypt(record_id, record), read_label(record_id, record)
    changed = None if plaintext is None else change(label, plaintext)
    if changed is None:
        return None
    label, plaintext = changed
    draft = draft_record(record_id, label.owner, label.location, plaintext, label.created)
    if draft.size > records.backend.max_record_size:
        raise SetupError(
            f"The record of {label.owner} would pass the record size limit of {records.backend}. Move the vault to "
            "another back end with `checkpoint-vault copy`, or use a shorter value."
        )
    return draft
