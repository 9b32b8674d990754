"""Moves what a scan finds in one checkpoint or session into the vault."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Iterable

from ...detect import Detector
from ...errors import UnprotectableError, VaultError
from ...redaction.contents import decode_contents
from ...redaction.marker import detach
from ...stores.protector import Protected, Protector
from ...vault import Location, Owner, Vault, read_label, records_of
from ..scanning import UnreadableError, find_hits
from ..scanning.documents import SECRET_OBJECT
from .equality import same


def credentials_in(data: bytes) -> set[str | bytes]:
    """A credential that shows in one document is then recognised in all, whatever it looks like there."""
    values: set[str | bytes] = set()
    with contextlib.suppress(UnreadableError):
        for hit in find_hits(data):
            values.update((hit.credential, hit.value))
    return values


class Mover(Protector):
    """Protects one checkpoint or session. It also moves the plain values in `found`, and keeps config names."""

    def __init__(self, vault: Vault, scope: str, found: list[str | bytes], config_names: Iterable[str]) -> None:
        # The true values are not at hand. A secret that is loaded as its stand-in is saved as its name again.
        super().__init__(vault, {name: secrets.token_hex(16) for name in config_names}, False, scope, None)
        self._also_protected = found

    @classmethod
    async def prepare(cls, vault: Vault, scope: str, data: bytes, holder: object, known: Detector) -> "Mover":
        """`holder` has the marker, if the data was protected before. It then keeps its scope."""
        found = [hit.value for hit in find_hits(data, known) if hit.kind != SECRET_OBJECT]
        marker, names = detach(holder)[1], set[str]()
        if marker is not None and marker.record is not None:
            records = records_of(vault)
            record = await asyncio.to_thread(records.backend.get, marker.record)
            if record is not None and (plaintext := records.decrypt(marker.record, record)) is not None:
                scope, names = read_label(marker.record, record).owner.scope, decode_contents(plaintext).config_names
        return cls(vault, scope, found, names)

    @contextlib.asynccontextmanager
    async def on_trial(self, protected: Protected | None, owner: Owner, location: Location) -> AsyncIterator[None]:
        """Write the record for the checks in this block, and take it back if they fail."""
        record = protected and protected.record
        if record:
            await self.commit(*record, owner, lambda: location)
        try:
            yield
        except VaultError:
            if record:
                await self.tidy(record[0], owner)
            raise


def require_clean(data: bytes, known: Detector) -> None:
    for hit in find_hits(data, known):
        raise UnprotectableError(f"The {hit.kind} at {hit.path} cannot be moved. Remove it in the application.")


def require_same(original: object, restored: object) -> None:
    if not same(original, restored):
        raise UnprotectableError("It would not load equal to what it is now. Save it again through the wrapper.")
