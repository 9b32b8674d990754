"""Tells whose a stored document is, so that one scope does not list, overwrite or delete another's."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass

from .._text import shortened
from ..envelope import AnyMarker, Marker, scope_tag
from ..errors import IntegrityError
from ..vault import Place, Vault, key_prefix, read_label, records_of, workers_of

Claim = AnyMarker | str | None
"""What a stored document says about its owner: its marker, or `None` if it is unprotected.

For a damaged document it is the scope tag that can still be found in it, or `""`.
"""


@dataclass(frozen=True)
class Guard:
    """Checks that stored documents belong to the scope of `place`, before they are listed, overwritten or deleted.

    Attributes:
        workflow: The workflow of the checkpoint being written. Its listing shows whether that checkpoint exists.
        is_isolated: Whether the wrapper has a scope. If not, a document that cannot be read may be deleted.
        is_strict: Whether to refuse to change a document whose scope is unknown. If not, any scope may change it.
    """

    vault: Vault
    place: Place
    workflow: str | None
    is_isolated: bool
    is_strict: bool

    def check(self, id_: str, claims: Sequence[Claim]) -> None:
        """Raise `IntegrityError` unless the scope may replace the documents with these claims. This may block."""
        self.require(id_, set(map(self._is_own, claims)))

    async def verdicts(self, claims: Sequence[Claim]) -> set[bool | None]:
        """Return the set of verdicts on the claims: True for this scope, False for another, `None` for unknown."""
        if all(claim is None or isinstance(claim, str | Marker) for claim in claims):
            return set(map(self._is_own, claims))
        return await workers_of(self.vault).run(lambda: set(map(self._is_own, claims)))

    def require(self, id_: str, verdicts: set[bool | None]) -> None:
        """Raise `IntegrityError` unless the scope may replace documents with these `verdicts`."""
        kind, scope, _ = self.place
        if False in verdicts:
            raise IntegrityError(
                f"The {kind} {shortened(id_)} belongs to another scope, not to {shortened(scope)}, and is left as it "
                "is. Where tenants share a store, put the tenant's id into each id."
            )
        if None in verdicts and self.is_strict:
            raise IntegrityError(
                f"The {kind} {shortened(id_)} is damaged or not encrypted, so it may belong to another scope, and is "
                "left as it is. Run `checkpoint-vault migrate`, or delete it through a wrapper with a fixed scope."
            )

    def _is_own(self, claim: Claim) -> bool | None:
        scope = self.place.scope
        if isinstance(claim, str):
            return claim == scope_tag(scope) if claim else None
        if claim is None or not claim.records:
            return None
        if isinstance(claim, Marker):  # by either sign, so that damage to one cannot hide a document from its owner
            return claim.is_of(scope) or claim.records[0].startswith(key_prefix(self.place))
        if (is_tagged := claim.is_of(scope)) is not None:
            return is_tagged
        with contextlib.suppress(IntegrityError):  # format 1 without a tag: only the record's label can tell
            if record := records_of(self.vault).backend.get(claim.records[0]):
                return read_label(claim.records[0], record).place.scope == scope
        return None
