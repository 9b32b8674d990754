"""Rewrites one stored document, after checking that the new form loads the same data.

In a folder or in Redis, a document that a worker has saved meanwhile is not overwritten.
"""

import os
import stat
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from ...envelope import Document, Draft, Refusal, dump, is_stored_form, reached
from ...errors import IntegrityError, UnprotectableError, VaultError, raise_detached
from ...stores import (
    FolderStore,
    Frozen,
    History,
    Protector,
    RedisHistory,
    freeze,
    is_marker_line,
    parse_marker_line,
    storage_errors,
)
from ..stored import Seen, Source, Stored, Survey
from ..stored.wrapper import WrapperSource
from .equality import same
from .histories import replace_history
from .writers import Writers


class ChangedError(VaultError):
    """A worker has saved the document since it was read."""


class Rewrite:
    """The migration of one document, through `protector`. Call `prepare`, and then `finish` unless it is a dry run."""

    def __init__(self, survey: Survey, source: Source, stored: Stored, protector: Protector[Any], id_: str) -> None:
        self._survey, self._source, self._stored, self._protector = survey, source, stored, protector
        self._key = protector.store.key_for(id_) if source.root or not stored.id else stored.key

    async def prepare(self, writers: Writers) -> list[str]:  # noqa: RET503
        """Load the document, and return the form that each of its parts would get. Nothing is written.

        Raises a `VaultError` if it cannot be loaded, or cannot be saved in that form.
        """
        protector, stored, store = self._protector, self._stored, self._protector.store
        self._old = [replace(it, is_private=False) for it in writers.documents(store, self._key, stored)]
        self._documents = await protector.restore(self._key, self._old)
        if protector.settings.write_unprotected and any(
            map(_is_protected, reached([it.body for it in self._documents]))
        ):
            raise UnprotectableError(
                "It holds a protected history or todo list, which would not load without the wrapper. Load that "
                "through its own wrapper, and save it again."
            )
        self._frozen, routing = list[Frozen](), {"id": store.id_of(self._key)}
        try:
            for document, saved in zip(self._documents, self._times(), strict=True):
                self._frozen.append(self._freeze(replace(document, routing=document.routing or routing)))
                self._frozen[-1].saved = saved
            drafts = [draft for draft, _ in await protector.sealer.draft(self._frozen)]
        except Refusal as error:
            refusal = error
        else:
            forms = {"whole": "encrypted", "readable": "readable"}
            return [forms[draft.mode] if isinstance(draft, Draft) else "unprotected" for draft in drafts]
        raise_detached(await protector.sealer.explain(refusal, [document.body for document in self._documents]))

    def require_replaceable(self) -> None:
        """Raise `UnprotectableError` if the store has no way to replace a document."""
        store = self._protector.store
        if store.kind == "approval":
            raise UnprotectableError(
                "An approval store never replaces a request. Keep its wrapper's options as they are until the request "
                "is answered or has expired."
            )
        if isinstance(store, History) and not store.can_remove:
            raise UnprotectableError(
                "Its provider has no clear(), so its messages cannot be replaced. Add that method."
            )

    async def finish(self) -> None:
        """Replace the stored document. Raises `ChangedError`, and leaves it, if a worker has saved it meanwhile."""
        protector, key, store = self._protector, self._key, self._protector.store
        owner = protector.owner(key, self._documents[0].workflow)
        new = await protector.seal(self._frozen, owner)
        with storage_errors(f"save {owner}"):
            if isinstance(store, FolderStore) and self._source.root:
                await self._require_equal(Writers.parse(store, key, data := store.encode(new)))
                self._replace_file(store, self._source.root / self._stored.key, data)
            elif isinstance(store, RedisHistory) and isinstance(self._source, WrapperSource):
                await self._require_equal(await store.parse(store.encode(new)))
                if not await self._source.swap_history(store, Seen.of(self._stored), new):
                    raise ChangedError("A worker has saved it meanwhile.")
            else:
                await self._require_equal(new)
                await self._put(self._old, new)
                try:  # only the store can show what its own encoding makes of readable data
                    await self._require_equal(await store.read(key))
                except UnprotectableError:
                    await self._put(new, self._old)
                    raise

    def _freeze(self, document: Document) -> Frozen:
        settings, codec = self._protector.settings, self._protector.store.codec
        if is_stored_form(document.body[document.holder]) and not settings.config_only:
            # A save would take it for a stored form. But it was just restored, so that is the application's own data,
            # which releases up to 0.3 accepted.
            return Frozen(document, dump(document.body, codec), time.time(), is_final=True)
        return freeze(document, settings, codec)

    async def _put(self, old: list[Document], new: list[Document]) -> None:
        if isinstance(store := self._protector.store, History):
            await replace_history(store, self._key, old, new)
        else:
            await store.write(self._key, new, None)

    def _times(self) -> list[float]:
        """Return the time at which each part was saved.

        A part without a marker gets the time of the next part that has one, or else the time of the whole document.
        """
        times, later = [], self._survey.saved_at(self._stored) or time.time()
        for marker in (part.marker for part in reversed(self._stored.parts)):
            later = (marker and marker.records and self._survey.time_of(marker)) or later
            times.append(later + 0.0001)  # so that rounding it down gives the same millisecond again
        return times[::-1]

    async def _require_equal(self, new: list[Document]) -> None:
        before, after = (
            [each.body for each in its] for its in (self._documents, await self._protector.restore(self._key, new))
        )
        if not same(before, after):
            raise UnprotectableError("It would not load equal to what it is now. Save it again through the wrapper.")

    def _replace_file(self, store: FolderStore[Any], path: Path, data: bytes) -> None:
        def check(present: bytes | None) -> None:
            if present != self._stored.raw:
                raise ChangedError("A worker has saved it meanwhile.")
            if not stat.S_ISREG((status := os.lstat(path)).st_mode) or status.st_nlink > 1:
                raise UnprotectableError(
                    "It is a link, so its old form would stay under the other name. Remove one name."
                )

        store.files.replace(Path(os.path.realpath(path.parent), path.name), data, check, like_the_old=True)


def _is_protected(value: object) -> bool:
    try:
        return is_stored_form(parse_marker_line(str(value)) if is_marker_line(value) else value)
    except IntegrityError:
        return False
