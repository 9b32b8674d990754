"""`Redactor`, which turns one scope's documents into their stored form and back.

It joins the `redaction` package, which does no I/O, to the vault's records, config names and known values. It writes
nothing: `Protector` decides what is written, and in which order.
"""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from .._audit import Event
from ..config.declared import Declared
from ..detect import Hint
from ..errors import IntegrityError, UnprotectableError
from ..redaction import (
    Body,
    Document,
    Frozen,
    Marker,
    ObjectCodec,
    Policy,
    RecordContents,
    Redacted,
    Refusal,
    decode_contents,
    detach,
    explain,
    records_referred_to,
    redact,
    restore,
)
from ..vault import Memory, Owner, Workers
from .options import Options
from .refresh import Refresh, refresh_secrets
from .slices import in_slices


@dataclass(repr=False)
class Redactor:
    """Takes the secrets out of one scope's documents for a save, and puts them back for a load.

    `workers` and `memory` are those of the scope's vault, and `codec` is the store's.
    """

    scope: str
    options: Options
    declared: Declared | None
    codec: ObjectCodec
    workers: Workers
    memory: Memory

    async def redact(self, frozen: list[Frozen]) -> list[Redacted]:
        """Return each document's body to store and its record's plaintext, or raise `Refusal`."""
        with self._policy() as (policy, declared):
            required = [secret for each in frozen for secret in each.secrets()] if policy.config_only else []
            config = await declared.for_save(required) if declared else {}
            for each in frozen[1:]:  # an earlier document may hold a copy of a later one's secret
                policy.remember_secrets(each.secrets())
            redacted = [await redact(each, policy, config) for each in frozen]
            policy.memory.has_records |= any(each.record_id for each in redacted)
            return redacted

    async def explain(self, refusal: Refusal, roots: list[Body]) -> UnprotectableError:
        """Return the error for a refused save. It has the value's path in `roots`, and no secret."""
        with self._policy() as (policy, declared):
            config = await declared.for_save() if declared else {}
            return explain(refusal, roots, policy.detector, config.values())

    def holds_known_secret(self, *texts: str) -> bool:
        with self._policy() as (policy, _):
            return bool(policy.certain.select(dict.fromkeys(texts, Hint.NONE)))

    async def restore(
        self, stored: list[Document], owner: Owner, refresh: Refresh | None, event: Event | None
    ) -> list[Document]:
        """Return `owner`'s stored documents with their secrets put back, and note their records in `event`.

        Raises `RecordMissingError` if a record is gone, and `IntegrityError` if a document does not fit its record,
        has lost its marker, or is not encrypted although the options require that.
        """
        detached = await in_slices(lambda some: map(detach, some), stored)
        record_ids = [marker.record for _, marker in detached if marker and marker.record]
        if event:
            event.workflow, event.record_id, event.count = owner.workflow, next(iter(record_ids), ""), len(record_ids)
        encrypted_only = self.options.encrypt_state and not self.options.allow_unencrypted
        if encrypted_only and not all(marker and marker.payload is not None for _, marker in detached):
            raise IntegrityError(
                f"The {owner} is not encrypted, and encrypt_state=True accepts nothing else. Run `checkpoint-vault "
                "migrate --encrypt-state`, or pass allow_unencrypted=True until the old data is gone."
            )
        await self._check_unmarked([document.body for document, marker in detached if not marker], owner)
        records = await self.workers.run(lambda: self._read_records(record_ids, owner)) if record_ids else {}
        names = {name for contents in records.values() for name in contents.config_names}
        with self._policy() as (policy, declared):
            config = await (declared or Declared(None)).for_load(names) if names else {}
            policy.remember(records.values(), config)
            if refresh is not None:
                await refresh_secrets(records.values(), owner, refresh)
                policy.remember(records.values(), config)

        def restored(some: Sequence[tuple[Document, Marker | None]]) -> Iterator[Document]:
            for each, marker in some:
                yield (
                    restore(each, marker, records[marker.record], policy, config) if marker and marker.record else each
                )

        return await in_slices(restored, detached)

    def _read_records(self, record_ids: list[str], owner: Owner) -> dict[str, RecordContents]:
        """Read, decrypt and decode `owner`'s records. This call blocks."""
        return {
            id_: decode_contents(plaintext) for id_, plaintext in self.workers.records.read(record_ids, owner).items()
        }

    async def _check_unmarked(self, bodies: list[Body], owner: Owner) -> None:
        """Raise `IntegrityError` if a document without a marker has a reference to one of `owner`'s records.

        Such a document has lost its marker. Any other document without a marker is accepted: it was saved before the
        store was wrapped, or it has no secret.
        """
        if referred := await in_slices(lambda some: records_referred_to({"bodies": some}), bodies):
            labels = await self.workers.run(lambda: self.workers.records.labels(referred))
            if any(label.owner == owner for label in labels.values()):
                raise IntegrityError(
                    f"The {owner} has references but has lost its marker. Restore it from a backup, and check that "
                    "the storage keeps every field."
                )

    @contextlib.contextmanager
    def _policy(self) -> Iterator[tuple[Policy, Declared | None]]:
        """Yield the policy and config names for one save or load. On exit, trim the vault's memory of known values."""
        size = self.workers.records.backend.max_record_size
        declared = self.declared and self.declared.for_scope(self.memory.of(self.scope).loaded_config)
        try:
            yield self.options.policy(self.memory, self.scope, self.codec, declared, size), declared
        finally:
            self.memory.settle(self.scope)
