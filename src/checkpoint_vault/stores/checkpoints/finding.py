"""Finds a workflow's checkpoints, and its latest one, among those that the wrapper's scope may see."""

import itertools
from functools import partial

from agent_framework import WorkflowCheckpoint

from ..errors import storage_errors
from ..protector import Protector
from ..store import claim_of
from .listing import Listed, ids_of, listed_as, pick_latest
from .store import CheckpointStore, Listing

Candidate = tuple[str, WorkflowCheckpoint | None]
"""A listed id, with the stored checkpoint if the listing has already loaded it."""


async def all_ids(store: CheckpointStore, workflow_name: str) -> list[str]:
    """Return the ids of a workflow's checkpoints, of every scope."""
    if store.lists_files:
        return ids_of(list(await store.listing(workflow_name)), _place(store))
    known = set(ids := await store.ids(workflow_name))
    return ids + ids_of(await store.passed_over(workflow_name, lambda file: file.name not in known), _place(store))


async def every_checkpoint(protector: Protector[str], store: CheckpointStore, workflow_name: str) -> list[Candidate]:
    listing = await store.listing(workflow_name)
    visible = await _visible(protector, workflow_name, listing, list(listing))
    return list(zip(ids_of(visible, _place(store)), map(listing.get, visible), strict=True))


async def latest_checkpoint(protector: Protector[str], store: CheckpointStore, workflow_name: str) -> Candidate | None:
    """Return the latest checkpoint, or `None`. Raises a `StorageError` if one that cannot be read may be later."""
    if not store.lists_files and not callable(protector.settings.scope):
        # A storage usually answers this without reading every checkpoint, and usually has a fixed scope to itself.
        with storage_errors("find the latest checkpoint"):
            stored = await store.bare.get_latest(workflow_name=workflow_name)
        since = listed_as("", stored).timestamp
        later = await store.passed_over(
            workflow_name, lambda file: not (since and file.timestamp and file.timestamp < since)
        )
        if not later and (
            stored is None or await _is_visible(protector, workflow_name, (stored.checkpoint_id, stored))
        ):
            return stored and (stored.checkpoint_id, stored)
    listing = await store.listing(workflow_name)
    visible = partial(_visible, protector, workflow_name, listing)
    dated = sorted((each for each in listing if each.timestamp), key=lambda each: each.timestamp or 0, reverse=True)
    newest: list[Listed] = []
    for _, ties in itertools.groupby(dated, lambda each: each.timestamp):
        if newest := await visible(list(ties)):
            break
    latest = pick_latest([*newest, *await visible([each for each in listing if not each.timestamp])], _place(store))
    return latest and (latest.name, listing[latest])


async def _visible(protector: Protector[str], workflow_name: str, listing: Listing, some: list[Listed]) -> list[Listed]:
    return [it for it in some if it.error or await _is_visible(protector, workflow_name, (it.name, listing[it]))]


async def _is_visible(protector: Protector[str], workflow_name: str, listed: Candidate) -> bool:
    """Return False for a checkpoint that is another scope's, or that has been deleted since it was listed."""
    if not protector.is_isolated:
        return True
    checkpoint_id, stored = listed
    with storage_errors(f"load {protector.owner(checkpoint_id)}"):
        claims = [claim_of(stored.metadata)] if stored else await protector.store.claims(checkpoint_id, workflow_name)
    return bool(claims) and await protector.is_visible(claims)


def _place(store: CheckpointStore) -> str:
    return str(store.files.path) if store.files else "the wrapped storage"
