"""Replaces a history in a provider that can only append and clear, without losing it if the process is killed.

The new messages are first saved in the same provider under the session id `COPY`, and then the history's id under
`NOTE`. Only then is the history cleared and saved again. If a later run finds `NOTE`, it first finishes the
replacement.
"""

import json
import zlib

from ...envelope import Body, Document
from ...errors import UnprotectableError
from ...stores import Conversation, History, stored_message

COPY, NOTE = Conversation("checkpoint-vault-migrate-copy"), Conversation("checkpoint-vault-migrate-note")


async def replace_history(store: History, key: Conversation, old: list[Document], new: list[Document]) -> None:
    await _put(store, COPY, new)
    text = json.dumps([key.session_id, _outline([document.body for document in old])])
    await _put(store, NOTE, [stored_message({"role": "system", "contents": [{"type": "text", "text": text}]})])
    await _put(store, key, new)
    await _end(store)


async def finish_replacement(store: History, *, dry_run: bool) -> None:
    """Finish the `replace_history` of a run that was killed, if there was one."""
    if note := await store.read(NOTE):
        session_id, outline = json.loads(note[0].body["contents"][0]["text"])
        new, present = await store.read(COPY), await store.read(key := Conversation(session_id))
        wanted, found = ([document.body for document in its] for its in (new, present))
        is_untouched = len(found) >= len(wanted) and _outline(found[: len(wanted)]) == outline
        if not is_untouched and found[: len(wanted)] != wanted:
            if dry_run or found != wanted[: len(found)]:
                raise UnprotectableError(
                    f"A migration was killed while it replaced the history {session_id!r}, whose messages are safe "
                    f"under {COPY.id!r}. Run `migrate --stopped --yes` again. If a worker has added to it since, join "
                    "the two."
                )
            await _put(store, key, new)
    if not dry_run and (note or await store.read(COPY)):
        await _end(store)


async def _put(store: History, key: Conversation, documents: list[Document]) -> None:
    await store.remove(key, None)
    await store.write(key, documents, None)
    if len(await store.read(key)) != len(documents):
        raise UnprotectableError(f"Its provider did not keep every message that it was given under {key.id!r}.")


async def _end(store: History) -> None:
    for key in (NOTE, COPY):
        await store.remove(key, None)


def _outline(bodies: list[Body]) -> str:
    """Return a checksum of the messages, by which a later run can tell whether the old history is still in place."""
    return f"{zlib.crc32(json.dumps(bodies, sort_keys=True, default=str).encode()):08x}"
