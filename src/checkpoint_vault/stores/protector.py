"""What the checkpoint and the session wrapper share: from data to a record and back."""

import asyncio
import contextlib
import copy
import inspect
import logging
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from agent_framework.exceptions import WorkflowCheckpointException

from .._text import utf8
from ..config.declared import Config, Declared
from ..errors import IntegrityError, SetupError, UnprotectableError, VaultError, raise_detached
from ..redaction.capture import Capture, Medium
from ..redaction.contents import Contents, decode_contents, encode_contents
from ..redaction.entries import Entry
from ..redaction.fill import Found, Values
from ..redaction.marker import Marker, detach, has_marker
from ..redaction.matcher import NOTHING, Matcher, matcher_for
from ..redaction.payload import pickle_body, seal_payload
from ..redaction.probe import Probe
from ..redaction.references import REFERENCE
from ..redaction.refusal import Refusal, explain
from ..redaction.remembered import Remembered
from ..redaction.secret_types import reveal
from ..redaction.slots import Slots, refuse_copy
from ..redaction.strip import looks_protected, strip
from ..vault import Location, Owner, Vault, draft_record, new_record_id, records_of, writer_of

logger = logging.getLogger("checkpoint_vault")

Body = dict[str, Any]
OnSaveError = Callable[[WorkflowCheckpointException, str], object]


@dataclass(frozen=True)
class Protected:
    """`body` is safe to hand to the wrapped storage, with the marker attached, once the record is in the vault."""

    body: Body
    marker: Marker | None
    contents: Contents | None

    @property
    def record(self) -> tuple[str, Contents] | None:
        """The id and contents of the record to write, if one is needed."""
        return (self.marker.record, self.contents) if self.marker and self.marker.record and self.contents else None


class Protector:
    """`body` is the data to protect, by field. `routing` is the rest, which stays readable and must hold no secret."""

    def __init__(
        self, vault: Vault, config: Config | None, config_only: bool, scope: str, on_save_error: OnSaveError | None
    ) -> None:
        if not isinstance(scope, str):
            raise SetupError("`scope` must be a str, such as a tenant's id.")
        if on_save_error is not None and not callable(on_save_error):
            raise SetupError("`on_save_error` must be a function that takes the error and the id.")
        self.scope = scope
        self._records = records_of(vault)
        self._writer = writer_of(vault)
        self._config = Declared(config)
        self._config_only = config_only
        self._on_save_error = on_save_error
        self._remembered = Remembered()
        self._also_protected: list[str | bytes] = []

    async def strip(
        self, body: Body, routing: Body, medium: Medium, *, holder: str, always: bool = False
    ) -> Protected | None:
        """Unless `always`, return `None`, before any yield to the event loop, if `body` can be stored as it is."""
        roots = [routing, body]
        async with self._explaining(roots):
            capture, fixed = Capture(body, medium), _Routing(routing)
            needs_marker = has_marker(body[holder]) or looks_protected(capture)
            known = [*self._known_values(), *capture.latent_values()]
            if not (always or capture.secrets or self._config or needs_marker or known):
                return None
            if medium is Medium.MEMORY:
                capture = Capture(_deep_copy(body, capture), medium, private=True)
            roots.append(capture.root)
            config = await self._config.for_save()
            record_id = new_record_id()
            held = [*capture.secret_values(), *config.values()]
            # What another checkpoint held is no reason to refuse this one's name.
            fixed.check(matcher := matcher_for(held))
            matcher = matcher_for(held, exactly=known) if known else matcher
            slots = Slots(record_id, matcher, config_only=self._config_only)
            stripped = strip(capture, slots)
            if not stripped.placed:
                return Protected(stripped.body, Marker() if needs_marker else None, None)
            contents = Contents(await self._entries(slots, config), stripped.placed)
            return Protected(stripped.body, Marker(record_id, stripped.packs), contents)

    async def encrypt(self, body: Body, routing: Body, allowed: Iterable[str]) -> Protected:
        """Pickle and encrypt `body`, leaving nothing of it. The `routing` values are authenticated with it."""
        async with self._explaining([routing, body]):
            record_id = new_record_id()
            slots, fixed = Slots(record_id, NOTHING, config_only=self._config_only), _Routing(routing)
            data = pickle_body(body, slots, allowed)
            config = await self._config.for_save()
            matcher = matcher_for([*map(reveal, slots.originals.values()), *config.values()])
            fixed.check(matcher)
            if self._config_only and matcher.search(data):
                raise refuse_copy(matcher)
            key, payload = seal_payload(data, record_id, list(routing.values()))
            contents = Contents(await self._entries(slots, config), payload_key=key)
            return Protected({}, Marker(record_id, payload=payload), contents)

    async def commit(self, record_id: str, contents: Contents, owner: Owner, location: Callable[[], Location]) -> None:
        """Return when the record is durable. `location` is called off the event loop."""
        plaintext = encode_contents(contents)
        await self._writer.submit(lambda: draft_record(record_id, owner, location(), plaintext))

    async def fetch(self, record_id: str, marker: Marker, owner: Owner) -> Values:
        self._writer.require_open()
        contents = decode_contents(await asyncio.to_thread(self._records.read, record_id, owner))
        self._remembered.note(contents)
        names = contents.config_names
        return Values(record_id, contents, await self._config.for_load(names) if names else {}, marker.packs)

    async def unmark(self, body: Body, holder: str, owner: Owner, encrypted_only: bool) -> Marker | None:
        """Take the marker out of `body[holder]`, or return `None` for data that is to be loaded as it is."""
        body[holder], marker = detach(body[holder])
        if encrypted_only and (marker is None or marker.payload is None):
            raise IntegrityError(
                f"The {owner} is not encrypted, and encrypt_state=True accepts nothing else. Run `checkpoint-vault "
                "migrate --encrypt-state`, or pass allow_unencrypted=True until the old data is gone."
            )
        if marker is None:
            await self._check_unmarked(body, owner)
        return marker

    async def _check_unmarked(self, body: Body, owner: Owner) -> None:
        """Data without a marker predates the wrapper or has no secret, unless it refers to a record of its own."""
        matches = map(REFERENCE.fullmatch, Found(body, "vault:", in_place=True).references)
        for record_id in {match[1] for match in matches if match}:
            if await asyncio.to_thread(self._records.belongs_to, record_id, owner):
                raise IntegrityError(
                    f"The {owner} has references but has lost its marker. Restore it from a backup, and check that "
                    "the storage keeps every field."
                )

    async def discard(self, record_id: str, owner: Owner) -> None:
        await asyncio.to_thread(self._records.discard, record_id, owner)

    async def tidy(self, record_id: str, owner: Owner, location: Callable[[], Location] | None = None) -> None:
        """Discard a record that nothing needs, if it was written for `location`. A failure is only logged."""
        try:
            await asyncio.to_thread(
                lambda: self._records.discard(record_id, owner, location().folder if location else None)
            )
        except VaultError as error:
            logger.warning("Record %s is no longer needed and is left for `checkpoint-vault gc`. %s", record_id, error)

    async def report(self, error: WorkflowCheckpointException, saved_id: str) -> None:
        try:
            if self._on_save_error and inspect.isawaitable(result := self._on_save_error(error, saved_id)):
                await result
        except Exception:
            logger.exception("on_save_error failed")

    def _known_values(self) -> list[str | bytes]:
        """Plain values that are secret although nothing in the data says so."""
        return [*self._remembered.values(), *self._also_protected]

    async def _entries(self, slots: Slots, config: Mapping[str, str | bytes]) -> list[Entry]:
        with contextlib.suppress(Refusal):
            return slots.entries(config)
        # A credential may have changed since it was cached.
        return slots.entries(await self._config.for_save(fresh=True))

    @contextlib.asynccontextmanager
    async def _explaining(self, roots: list[Body]) -> AsyncIterator[None]:
        try:
            yield
        except Refusal as refusal:
            config = await self._config.for_save()
            raise_detached(UnprotectableError(explain(refusal, roots, [*config.values(), *self._known_values()])))


class _Routing:
    def __init__(self, fields: Body) -> None:
        self._texts = [value for value in fields.values() if isinstance(value, str)]
        self._probes = [Probe([value]) for value in fields.values() if not isinstance(value, str | int | None)]
        self.check(NOTHING)

    def check(self, matcher: Matcher) -> None:
        for text in self._texts:
            if matcher.search(utf8(text)):
                raise self._refusal(text)
        for probe in self._probes:
            if probe.is_sensitive(matcher):
                raise self._refusal(probe.objects[0])

    def _refusal(self, value: object) -> Refusal:
        return Refusal.of(
            value, "holds a secret, and this field is always stored readable. Put the secret in the state."
        )


def _deep_copy(body: Body, capture: Capture) -> Body:
    try:
        return copy.deepcopy(body)
    except Exception as error:
        reason = f"cannot be copied ({type(error).__name__}). Store plain data there."
    for _, _, value in capture.places:
        try:
            copy.deepcopy(value)
        except Exception:
            raise Refusal.of(value, reason) from None
    raise Refusal.of(body.get("state"), reason)
