"""Changes stored records in place, safely while other processes save or rotate keys. Only commands do this."""

from collections.abc import Callable, Iterable

from ..errors import SetupError, VaultUnavailableError
from .record import Record
from .records import ATTEMPTS, Records

Change = Callable[[Record], Record | None]
"""Returns a record's new form, or `None` to leave it. It must return `None` for its own result."""


def rewrite(records: Records, stored: Iterable[tuple[str, bytes]], change: Change) -> None:
    """Apply `change` to the `stored` records by compare-and-swap. Their ids stay.

    A record that has been deleted stays deleted, and one that has changed is read again. The keys are read after the
    records, so none moves to an older data key. A rotation that would destroy the key used here has therefore yet to
    replace the record: it either reads this write, or fails its own swap and walks again.
    """
    pending = list(stored)
    for _ in range(ATTEMPTS):
        changed = [(old, new) for id_, old in pending if (new := _changed(records, id_, old, change))]
        if not changed:
            return
        keys = records.refresh()
        swaps = [(new.id, old, keys.encrypt_record(new)) for old, new in changed]
        if records.backend.replace(swaps) == len(swaps):
            return
        pending = [(id_, now) for id_, _, new in swaps if (now := records.backend.get(id_)) not in (None, new)]
    raise VaultUnavailableError(f"Records in {records.backend} keep changing. Run the command again.")


def _changed(records: Records, record_id: str, stored: bytes, change: Change) -> Record | None:
    record = records.decrypt(record_id, stored)
    changed = record and change(record)
    if changed and changed.size > records.backend.max_record_size:
        raise SetupError(
            f"Record {record_id} would pass the record size limit of {records.backend}. Move the vault to another "
            "back end with `checkpoint-vault copy`, or use a shorter value."
        )
    return changed
