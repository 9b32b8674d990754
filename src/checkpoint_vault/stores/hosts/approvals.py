"""The wrapper around a Foundry host's store of approval requests, which hold a tool call's arguments."""

from typing import Any

from agent_framework import Content

from ...errors import SetupError
from ...redaction import Document, ObjectCodec, restoring
from ...vault import Vaults
from ..history.messages import ContentDocument
from ..options import Options
from ..protector import Protector
from ..store import Store, own_errors
from ..wrapper import Wrapper


class VaultedApprovalStore(Wrapper):
    """A `FunctionApprovalStore` that keeps secrets in `vault` and gives `store` references to them.

    The store's `KeyError` (for an unknown id) and `ValueError` (for an id already in use) are raised unchanged.
    """

    def __init__(self, store: object, vault: Vaults, options: Options, name: str) -> None:
        self._protector = Protector(_Approvals(store, name), vault, options)

    async def save_approval_request(self, approval_request_id: str, request: Content) -> None:
        with own_errors(ValueError):
            document = ContentDocument.to_save(approval_request_id, request)
            await self._protector.now().save(approval_request_id, document)

    async def load_approval_request(self, approval_request_id: str) -> Content:
        with own_errors(KeyError):
            [document] = await self._protector.now().load(approval_request_id)
        request: Content = restoring(lambda: Content.from_dict(document.body))
        return request


class _Approvals(Store[str]):
    kind = "approval"
    can_remove = False

    def __init__(self, store: Any, name: str) -> None:
        super().__init__(ObjectCodec(), name)
        self._store = store

    async def _read(self, key: str) -> list[Document]:
        stored = await self._store.load_approval_request(key)
        return [ContentDocument({}, {ContentDocument.holder: {}} | stored.to_dict())]

    async def _write(self, key: str, documents: list[Document], durable: bool) -> str:
        await self._store.save_approval_request(key, Content.from_dict(documents[0].body))
        return key

    async def _remove(self, key: str) -> bool:
        raise SetupError("An approval store cannot delete a request. The host expires them.")

    def may_mean_absent(self, error: Exception) -> bool:
        return isinstance(error, KeyError)
