"""The wrapper around a Foundry host's store of approval requests, which hold a tool call's arguments."""

from typing import Unpack

from agent_framework import Content

from ...envelope import Document, restoring
from ...errors import SetupError
from ...options import StoreOptions
from ...vault import Vaults
from ..errors import own_errors
from ..history.messages import MESSAGE_CODEC, ContentDocument
from ..store import Store
from ..wrapper import Wrapper


class VaultedApprovalStore(Wrapper):
    """A `FunctionApprovalStore` that gives `store` encrypted requests, and keeps their keys and secrets in `vault`.

    The store's `KeyError` (for an unknown id) and `ValueError` (for an id already in use) are raised unchanged.
    """

    def __init__(self, store: object, vault: Vaults, **options: Unpack[StoreOptions]) -> None:
        self._store = _Approvals(store, self._configure(vault, options), MESSAGE_CODEC)

    async def save_approval_request(self, approval_request_id: str, request: Content) -> None:
        with own_errors(ValueError):
            document = ContentDocument.to_save(approval_request_id, request)
            await self._now().save(approval_request_id, document)

    async def load_approval_request(self, approval_request_id: str) -> Content:
        with own_errors(KeyError):
            [document] = await self._now().load(approval_request_id)
        request: Content = restoring(lambda: Content.from_dict(document.body))
        return request


class _Approvals(Store[str]):
    kind = "approval"
    can_remove = False

    async def read(self, key: str) -> list[Document]:
        stored = await self.bare.load_approval_request(key)
        return [ContentDocument({}, {ContentDocument.holder: {}} | stored.to_dict())]

    async def _write(self, key: str, documents: list[Document]) -> None:
        await self.bare.save_approval_request(key, Content.from_dict(documents[0].body))

    async def _remove(self, key: str) -> bool:
        raise SetupError("An approval store cannot delete a request. The host expires them.")

    async def is_absent(self, key: str, error: Exception, workflow: str | None) -> bool:
        return isinstance(error, KeyError)
