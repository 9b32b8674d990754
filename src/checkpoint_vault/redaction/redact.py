"""Makes the form of a document that a store may be given, and the plaintext of its record."""

import dataclasses
import logging
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, cast

from ..detect import Detector, KnownValues, utf8
from ..vault import ScopeMemory
from .document import Body, Document
from .entries import COPIES, Contents, Entry, encode_contents, reveal
from .json_objects import JsonCodec
from .objects import ObjectCodec
from .payload import json_body, pickle_body, seal_payload
from .reach import ATOMS
from .references import EntryTable, Marker, Selection, attach, has_marker, is_reference
from .refusal import Refusal
from .snapshot import Seen, Snapshot

logger = logging.getLogger("checkpoint_vault")

Config = Mapping[str, str | bytes]
_SHORTEST_IN_ROUTING = 8


@dataclass(frozen=True, kw_only=True)
class Policy:
    """How one wrapper redacts. `detector` finds all that should move; `certain` makes no guess.

    Both know the secrets in `memory`, and `detector` also the `copies`. Saves and loads add to these.
    """

    codec: ObjectCodec
    detector: Detector
    certain: Detector
    memory: ScopeMemory = field(default_factory=ScopeMemory)
    copies: KnownValues = field(default_factory=KnownValues)
    encrypt_state: bool = False
    config_only: bool = False
    config_names: Collection[str] = ()
    allowed_types: Collection[str] = ()
    max_plaintext: int = 2**31

    def remember(self, records: Iterable[Contents], config: Config) -> None:
        """Keep what a load gives out protected at later saves."""
        entries = [entry for contents in records for entry in contents.entries]
        secrets = (entry.value for entry in entries if entry.is_secret and entry.value)
        self.memory.secrets.add_secrets([*secrets, *map(utf8, config.values())])
        self.copies.add_copies(entry.value for entry in entries if entry.kind in COPIES)
        if config:
            self.memory.note_loaded(config)


@dataclass(frozen=True)
class Frozen:
    """A document as it was when its save was called: as a `snapshot`, or `pickled` with its secrets in `table`."""

    document: Document
    snapshot: Snapshot | None = None
    pickled: bytes = field(default=b"", repr=False)
    table: EntryTable | None = None

    def secrets(self) -> list[str | bytes]:
        """Return the values of its wrapped secrets."""
        held = self.table.originals.values() if self.table else self.snapshot.secrets if self.snapshot else ()
        return list(dict.fromkeys(map(reveal, held)))


@dataclass(frozen=True)
class Redacted:
    """`body` may go to the store once `plaintext` is durable as the record `record_id`, if it has one."""

    body: Body = field(repr=False)
    record_id: str | None = None
    plaintext: bytes = field(default=b"", repr=False)
    is_changed: bool = True


def snapshot(document: Document, policy: Policy) -> Frozen:
    """Take hold of `document`, so that the caller may change it afterwards. Raises `Refusal`."""
    if not policy.encrypt_state:
        return Frozen(document, Snapshot(document.body, policy.codec))
    if not document.is_pickled:
        return Frozen(document, Snapshot(document.body, ObjectCodec() if document.is_plain else JsonCodec()))
    searched = Snapshot(document.body, ObjectCodec()) if policy.config_only else None
    table = EntryTable()
    return Frozen(document, searched, pickle_body(document.body, table, policy.allowed_types), table)


def redact(frozen: Frozen, policy: Policy, config: Config) -> Redacted:
    """Return the stored form. `config` has today's value of each config name. Raises `Refusal`."""
    held = [*frozen.secrets(), *config.values()]
    own: list[str | bytes] = list(map(utf8, held))
    policy.memory.secrets.add_secrets(own)
    _check_routing(frozen.document.routing, held)
    if policy.config_only and frozen.snapshot:
        _refuse_copies(Selection(frozen.snapshot, policy.detector, own))
    if policy.encrypt_state or frozen.snapshot is None:
        return _encrypted(frozen, policy, config)
    selection = Selection(frozen.snapshot, policy.detector, own)
    try:
        redacted = _with_references(frozen.document, selection, policy, config)
    except Refusal:
        if policy.config_only or not selection.found:
            raise
    else:
        if not redacted.is_changed or frozen.document.fits(redacted.body):
            return redacted
        return _encrypted(snapshot(frozen.document, dataclasses.replace(policy, encrypt_state=True)), policy, config)
    # Some text is too large for a record, or stands in an object that cannot be rebuilt around it.
    try:
        whole = dataclasses.replace(frozen.document, body=frozen.snapshot.body)
        return _encrypted(snapshot(whole, dataclasses.replace(policy, encrypt_state=True)), policy, config)
    except Refusal:
        redacted = _with_references(frozen.document, Selection(frozen.snapshot, policy.certain, own), policy, config)
    logger.warning(
        "Text that looks like a credential is stored as it is, as it stands in data that cannot be taken apart or "
        "encrypted. Keep credentials in plain data."
    )
    return redacted


def _with_references(document: Document, selection: Selection, policy: Policy, config: Config) -> Redacted:
    table = EntryTable(selection, config_only=policy.config_only)
    placed, apply = _plan(selection, table)
    plaintext = encode_contents(Contents(_entries(table, policy, config), placed)) if placed else b""
    if len(plaintext) > policy.max_plaintext:
        largest = table.originals[f"{table.prefix}{table.slots[max(table.slots, key=lambda each: len(each.value))]}"]
        reason = f"needs a record of {len(plaintext):,} bytes, past the vault's record size limit. Keep it elsewhere."
        raise Refusal.of(largest, reason)
    body = apply()
    if placed:
        marker = Marker(table.record_id, table.packs)
    elif has_marker(body[document.holder]) or any(type(text) is str and is_reference(text) for text in selection.texts):
        marker = Marker()
    else:
        return Redacted(body, is_changed=False)
    body[document.holder] = attach(body[document.holder], marker)
    policy.copies.add_copies(selection.guessed())
    return Redacted(body, marker.record, plaintext)


def _plan(selection: Selection, table: EntryTable) -> tuple[int, Callable[[], Body]]:
    """Enter all that must move in `table`. Return the number of references, and the function that puts them in place.

    Until that is called the snapshot is unchanged, so a refusal can point into it, and another plan can be tried.
    """
    snapshot = selection.snapshot
    codec, everything = snapshot.codec, snapshot.objects.values()
    references = {seen: reference for seen in everything if (reference := table.reference_for(seen.plain))}
    objects = dict.fromkeys(seen for seen in everything if seen not in references)
    if objects:
        references |= codec.references(list(objects), snapshot, table)
    values = [seen for _, _, seen in snapshot.places if seen in objects]
    stored = references | {seen: codec.stored(seen, references.get(seen), table) for seen in dict.fromkeys(values)}
    moving = filter(selection.found.__contains__, dict.fromkeys(snapshot.texts)) if selection.found else ()
    texts: dict[object, str | None] = {text: table.reference_for(text) for text in moving}
    keys = {id(seen.original): references[seen] for _, seen in snapshot.odd_keys if seen in references}

    def apply() -> Body:
        holder: Any
        for holder in [snapshot.body, *snapshot.containers] if texts else ():
            for key, item in holder.items() if isinstance(holder, dict) else enumerate(holder):
                if type(item) is str and item in texts:
                    holder[key] = texts[item]
        for holder, key, seen in snapshot.places:
            holder[key] = stored[seen]
        for holder in snapshot.containers if texts or keys else ():
            if isinstance(holder, dict):
                pairs = [(texts.get(k, k) if type(k) is str else keys.get(id(k), k), v) for k, v in holder.items()]
                holder.clear()
                holder.update(pairs)
        return snapshot.body

    return len({*references.values(), *texts.values()}), apply


def _encrypted(frozen: Frozen, policy: Policy, config: Config) -> Redacted:
    """Leave nothing of the body but one payload. Its key and the wrapped secrets go into the record."""
    document, table, data, placed = frozen.document, frozen.table, frozen.pickled, 0
    if table is not None:
        entries = _entries(table, policy, config)
    else:
        selection = Selection(cast(Snapshot, frozen.snapshot), Detector(detect=False), [])
        table = EntryTable(selection, config_only=policy.config_only)
        placed, apply = _plan(selection, table)
        entries, data = _entries(table, policy, config), json_body(document, apply())
    key, payload = seal_payload(data, table.record_id, document.authenticated())
    body = document.stand_in(f"{table.prefix}0")
    body[document.holder] = attach(body[document.holder], Marker(table.record_id, payload=payload))
    return Redacted(body, table.record_id, encode_contents(Contents(entries, placed, key)))


def _entries(table: EntryTable, policy: Policy, config: Config) -> list[Entry]:
    """Return the entries in slot order. A secret that is, or was loaded as, one config name's value is that name."""
    today = {name: utf8(value) for name, value in config.items()}
    entries = []
    for entry, original in zip(table.slots, table.originals.values(), strict=True):
        if entry.is_secret and (policy.config_names or policy.config_only):
            equal = [name for name, value in today.items() if value == entry.value]
            loaded = [
                name for name in equal or policy.config_names if (name, entry.value) in policy.memory.loaded_names
            ]
            if len(names := loaded or equal) == 1:
                entry = dataclasses.replace(entry, value=b"", config=names[0])
            elif policy.config_only:
                raise Refusal.of(original, _why_unnamed(names))
        entries.append(entry)
    return entries


def _why_unnamed(names: list[str]) -> str:
    if names:
        return (
            f"is a secret that equals the config names {' and '.join(names)}, and config_only=True needs exactly one. "
            "Declare one of them."
        )
    return (
        "is a secret that no config name matches, and config_only=True stores no other. Declare it in `config`, or "
        "keep it out of the state."
    )


def _refuse_copies(selection: Selection) -> None:
    found, snapshot = selection.found, selection.snapshot
    if found:
        # What the session codec makes of an object is nowhere in the document, so the object is named.
        objects = snapshot.objects.values() if snapshot.codec.is_json else ()
        holders = {id(seen.original) for seen in objects if not found.keys().isdisjoint(seen.texts)}
        raise Refusal(
            f"is a plain value that {'contains a secret' if any(found.values()) else 'looks like a credential'}, and "
            "config_only=True stores no secret. Keep the secret wrapped in the state, and build this where it is used.",
            lambda value: id(value) in holders or (isinstance(value, str | bytes) and value in found),
        )


def _check_routing(routing: Body, own: list[str | bytes]) -> None:
    """Only the document's own secrets count, as they are: a guess or a chance match must not fail a save."""
    needles = [utf8(secret) for secret in own if len(secret) >= _SHORTEST_IN_ROUTING]
    for value in routing.values():
        if type(value) not in ATOMS:
            seen = None if isinstance(value, str) else Seen(value).look()
            text = b"\0".join(map(utf8, seen.texts if seen else [value]))
            if (seen and seen.secrets) or any(map(text.__contains__, needles)):
                reason = "holds a secret, and this field is always stored readable. Put the secret in the state."
                raise Refusal.of(value, reason)
