"""Splits a document into a body that is safe to store and the plaintext of its record.

A text or object "moves" when it goes into the record and a reference takes its place.
"""

import asyncio
import contextlib
import dataclasses
import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, cast

from .._framework import digests_among
from .._text import utf8
from ..detect import Detector
from .capture import CapturedBody, CapturedObject
from .document import Body, Document
from .entries import Entry, RecordContents, encode_contents, reveal
from .json_objects import JsonCodec
from .objects import ObjectCodec
from .payload import json_body, pickle_body, seal_payload
from .policy import ConfigValues, Mode, Policy
from .reach import ATOMS
from .references import EntryTable, Marker, attach, has_marker, is_reference
from .refusal import Refusal
from .selection import Selection

logger = logging.getLogger("checkpoint_vault")

_SEARCHED_IN_A_THREAD = 2**18
"""Above this many characters, the search runs in a thread so that it does not block the event loop."""
_LEFT_READABLE = (
    "Text that looks like a credential is stored as it is, because it is inside an object that cannot be taken "
    "apart and rebuilt. Keep credentials in plain data."
)


@dataclass(frozen=True)
class Frozen:
    """The result of `freeze`: a document's content as it was when the save was called.

    The content is in `captured`, or it is `pickled` with its wrapped secrets in `table`.
    """

    document: Document
    captured: CapturedBody | None = None
    pickled: bytes = field(default=b"", repr=False)
    table: EntryTable | None = None

    def secrets(self) -> list[str | bytes]:
        """Return the distinct plain values of the document's wrapped secrets."""
        held = self.table.originals.values() if self.table else self.captured.secrets if self.captured else ()
        return list(dict.fromkeys(map(reveal, (*held, *self.document.unstored_secrets))))


@dataclass(frozen=True)
class Redacted:
    """The result of `redact`: the `body` to store, and the `plaintext` of its record.

    If `record_id` is set, that record must be durable before `body` is written to the store.
    """

    body: Body = field(repr=False)
    record_id: str | None = None
    plaintext: bytes = field(default=b"", repr=False)
    is_changed: bool = True


def freeze(document: Document, mode: Mode) -> Frozen:
    """Capture or pickle `document`, so that later changes by the caller do not affect the save.

    Raises `Refusal` if it holds a value that cannot be protected.
    """
    document.check()
    if not mode.encrypt_state:
        return Frozen(document, CapturedBody(document.body, mode.codec))
    if not document.is_pickled:
        return Frozen(document, CapturedBody(document.body, ObjectCodec() if document.is_plain else JsonCodec()))
    searched = CapturedBody(document.body, ObjectCodec()) if mode.config_only else None
    table = EntryTable()
    return Frozen(document, searched, pickle_body(document.body, table, mode.allowed_types), table)


async def redact(frozen: Frozen, policy: Policy, config: ConfigValues) -> Redacted:
    """Return the body to store, with its secrets replaced or encrypted, and the plaintext of its record.

    `config` has the current value of each config name. Raises `Refusal` if a value cannot be protected.
    """
    document, held = frozen.document, frozen.captured
    own = policy.remember_secrets([*frozen.secrets(), *config.values()])
    _check_routing(document.routing, own)
    if policy.config_only and held:
        _refuse_copies(await _searched(Selection(held, policy.detector, own)))
    if policy.encrypt_state or held is None:
        return _encrypted(frozen, policy, config)
    redacted = None
    selection = await _searched(Selection(held, policy.detector, own, skips_large=not document.is_read_by_others))
    if selection.skipped:  # if such a text cannot move, it is searched after all
        with contextlib.suppress(Refusal):
            redacted = _with_references(document, selection, policy, config)
        selection = selection if redacted else await _searched(Selection(held, policy.detector, own))
    redacted = redacted or _with_all_that_can_move(document, selection, policy, config)
    if redacted is None:
        return _too_large(dataclasses.replace(document, body=held.body), policy, config, own)
    if redacted.is_changed and not document.fits(redacted.body):
        return _encrypted(freeze(document, dataclasses.replace(policy, encrypt_state=True)), policy, config)
    return redacted


def without_secrets(document: Document, policy: Policy) -> Body:
    """Return the body as it would be stored if only known secrets moved, so that a caller can validate it.

    No guesses are made. Raises `Refusal` if a value cannot be protected.
    """
    frozen = freeze(document, policy)
    if policy.encrypt_state or frozen.captured is None:
        return _encrypted(frozen, policy, {}).body
    selection = Selection(frozen.captured, policy.certain, policy.remember_secrets(frozen.secrets())).search()
    return (_with_references(document, selection, policy, {}) or _encrypted(frozen, policy, {})).body


async def _searched(selection: Selection) -> Selection:
    return await asyncio.to_thread(selection.search) if selection.size > _SEARCHED_IN_A_THREAD else selection.search()


def _too_large(document: Document, policy: Policy, config: ConfigValues, own: list[str | bytes]) -> Redacted:
    """Encrypt the whole document, because the texts that must move do not fit in a record.

    If it cannot be encrypted, move only the known secrets, leave the guesses readable, and log a warning.
    """
    try:
        return _encrypted(freeze(document, dataclasses.replace(policy, encrypt_state=True)), policy, config)
    except Refusal:
        certain = Selection(CapturedBody(document.body, policy.codec), policy.certain, own).search()
        if (redacted := _with_all_that_can_move(document, certain, policy, config)) is None:
            raise
    logger.warning(_LEFT_READABLE)
    return redacted


def _with_all_that_can_move(
    document: Document, selection: Selection, policy: Policy, config: ConfigValues
) -> Redacted | None:
    """Call `_with_references`, but do not let a guess fail the save.

    An object that cannot be rebuilt stays as it is if it was selected only because of a guess.
    """
    try:
        return _with_references(document, selection, policy, config)
    except Refusal:
        if not (
            stuck := [obj for obj in selection.objects_on_a_guess() if not _can_move(obj, selection, policy.codec)]
        ):
            raise
    redacted = _with_references(document, selection, policy, config, left=stuck)
    if any(selection.has_match(obj.texts) for obj in stuck):
        logger.warning(_LEFT_READABLE)
    return redacted


def _with_references(
    document: Document,
    selection: Selection,
    policy: Policy,
    config: ConfigValues,
    left: Collection[CapturedObject] = (),
) -> Redacted | None:
    """Put references in place of what must move. Return `None`, and change nothing, if the record is too large."""
    if selection.found or selection.captured.secrets or policy.has_seen_secrets():
        selection.suspect(digests_among(selection.texts))
    plan = _Plan(selection, policy, selection.objects_on_a_guess(), left)
    table = plan.table
    plaintext = encode_contents(RecordContents(_entries(table, policy, config), plan.placed)) if plan.placed else b""
    if len(plaintext) > policy.max_plaintext:
        return None
    body = plan.apply()
    if plan.placed:
        marker = Marker(table.record_id, table.packs)
    elif has_marker(body[document.holder]) or any(type(text) is str and is_reference(text) for text in selection.texts):
        marker = Marker()
    else:
        return Redacted(body, is_changed=False)
    body[document.holder] = attach(body[document.holder], marker)
    return Redacted(body, marker.record, plaintext)


class _Plan:
    """The replacements to make in a captured body. Creating the plan adds everything that must move to `table`.

    Objects in `left` stay as they are, and `placed` counts the distinct references. The captured body is unchanged
    until `apply`, so a refusal can still locate its value, and another plan can be made.
    """

    def __init__(
        self,
        selection: Selection,
        policy: Policy,
        guesses: Collection[CapturedObject] = (),
        left: Collection[CapturedObject] = (),
    ) -> None:
        captured = self._captured = selection.captured
        table = self.table = EntryTable(selection, config_only=policy.config_only)
        references: dict[CapturedObject, str] = {}
        objects = []
        for obj in captured.objects.values():
            # If only a guess selected an object that the store writes as text, move that text. A pack would need the
            # object's class to be on the storage's allow-list.
            as_text = obj.as_text is not None and obj in guesses
            if reference := table.reference_for(obj.as_text if as_text else obj.plain):
                references[obj] = reference
            elif not as_text and obj not in left:
                objects.append(obj)
        self._stored: dict[CapturedObject, object] = dict(references)
        if objects:
            references |= policy.codec.references(objects, captured, table)
        for _, _, obj in captured.places:
            if obj not in self._stored:
                self._stored[obj] = policy.codec.stored(obj, references.get(obj), table)
        moving = filter(selection.found.__contains__, dict.fromkeys(captured.texts)) if selection.found else ()
        self._texts: dict[object, str | None] = {text: table.reference_for(text) for text in moving}
        self._keys = {id(obj.original): references[obj] for _, obj in captured.odd_keys if obj in references}
        self.placed = len({*references.values(), *self._texts.values()})

    def apply(self) -> Body:
        """Put the references in place, and return the body."""
        captured, texts, keys = self._captured, self._texts, self._keys
        holder: Any
        for holder in [captured.body, *captured.containers] if texts else ():
            for key, item in holder.items() if type(holder) is dict else enumerate(holder):
                if type(item) is str and item in texts:
                    holder[key] = texts[item]
        for holder, key, obj in captured.places:
            holder[key] = self._stored[obj]
        for holder in captured.containers if keys or texts else ():
            if type(holder) is dict and (keys or not texts.keys().isdisjoint(holder)):
                pairs = [(texts.get(k, k) if type(k) is str else keys.get(id(k), k), v) for k, v in holder.items()]
                holder.clear()
                holder.update(pairs)
        return captured.body


def _can_move(obj: CapturedObject, selection: Selection, codec: ObjectCodec) -> bool:
    try:
        codec.references([obj], selection.captured, EntryTable(selection))
    except Refusal:
        return False
    return True


def _encrypted(frozen: Frozen, policy: Policy, config: ConfigValues) -> Redacted:
    """Encrypt the whole body as one payload. The payload's key and the wrapped secrets go into the record."""
    document, table, data, placed = frozen.document, frozen.table, frozen.pickled, 0
    if table is not None:
        entries = _entries(table, policy, config)
    else:
        held = cast(CapturedBody, frozen.captured)
        only_secrets = Selection(held, Detector(detect=False), []).search()
        plan = _Plan(only_secrets, dataclasses.replace(policy, codec=cast(ObjectCodec, held.codec)))
        table, placed = plan.table, plan.placed
        if table.packs:  # a JSON payload has no place for them
            holders = {id(obj.original) for obj in held.objects.values() if obj.secrets} - set(map(id, held.secrets))
            reason = "holds a secret and is not JSON data. Use a dict or list."
            raise Refusal(reason, lambda value: id(value) in holders)
        entries, data = _entries(table, policy, config), json_body(document, plan.apply())
    key, payload = seal_payload(data, table.record_id, document.authenticated())
    body = document.stand_in(f"{table.prefix}0")
    body[document.holder] = attach(body[document.holder], Marker(table.record_id, payload=payload))
    return Redacted(body, table.record_id, encode_contents(RecordContents(entries, placed, key)))


def _entries(table: EntryTable, policy: Policy, config: ConfigValues) -> list[Entry]:
    """Return the table's entries in slot order, with config names in place of the secrets that have one.

    A secret is stored as a config name if it was loaded from, or now equals, exactly one such name. With `config_only`,
    any other secret raises `Refusal`.
    """
    today = {name: utf8(value) for name, value in config.items()}
    entries = []
    for entry, original in zip(table.slots, table.originals.values(), strict=True):
        if entry.is_secret and (policy.loaded_as or policy.config_only):
            equal = [name for name, value in today.items() if value == entry.value]
            was = policy.loaded_as(entry.value) if policy.loaded_as else ()
            loaded = [name for name in was if name in equal or not equal]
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
            "Declare only one of them."
        )
    return (
        "is a secret that no config name matches, and config_only=True stores only config names. Declare it in "
        "`config`, or keep it out of the state."
    )


def _refuse_copies(selection: Selection) -> None:
    """Raise `Refusal` if any plain text was selected, because `config_only=True` cannot store it."""
    found, captured = selection.found, selection.captured
    if found:
        # A text from an object's tree has no path in the document, so the error points to the object instead.
        objects = captured.objects.values() if captured.codec.is_json else ()
        holders = {id(obj.original) for obj in objects if not found.keys().isdisjoint(obj.texts)}
        what = "contains a secret" if None in found.values() else "looks like a credential"
        raise Refusal(
            f"is a plain value that {what}, and config_only=True stores no secret. Keep the secret wrapped in the "
            "state, and build this where it is used.",
            lambda value: id(value) in holders or (isinstance(value, str | bytes) and value in found),
        )


def _check_routing(routing: Body, own: list[str | bytes]) -> None:
    """Raise `Refusal` if a routing field holds a wrapped secret, or the text of one of the secrets in `own`.

    Only exact occurrences of those secrets count, because a guess or a coincidence must not fail a save.
    """
    needles = list(map(utf8, own))
    for value in routing.values():
        if type(value) not in ATOMS:
            obj = None if isinstance(value, str) else CapturedObject(value).look()
            text = b"\0".join(map(utf8, obj.texts if obj else [value]))
            if (obj and obj.secrets) or any(map(text.__contains__, needles)):
                reason = "holds a secret, and this field is always stored readable. Put the secret in the state."
                raise Refusal.of(value, reason)
