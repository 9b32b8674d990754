"""Tombstones: what `erase` leaves in place of a record when it did not reach the record's document.

A tombstone keeps the record's id and label, and holds no secret. It lets a later `erase` tell who owns the document.
"""

from .record import Label, Owner

_PREFIX = "erased-"


def is_tombstone(label: Label) -> bool:
    return label.owner.kind.startswith(_PREFIX)


def as_tombstone(label: Label) -> Label:
    """Return the label with "erased-" before its kind, so that no release mistakes it for the document's record."""
    return label._replace(owner=label.owner._replace(kind=_PREFIX + original_owner(label).kind))


def original_owner(label: Label) -> Owner:
    """Return the owner of a record, or of the record that a tombstone has replaced."""
    return label.owner._replace(kind=label.owner.kind.removeprefix(_PREFIX)) if is_tombstone(label) else label.owner
