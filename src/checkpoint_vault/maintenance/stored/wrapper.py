"""`WrapperSource`: reads a store that is not a plain folder, such as a database, through its wrapper."""

import inspect
from collections.abc import Awaitable, Callable, Collection, Container, Coroutine, Iterator
from typing import Any

from ...errors import SetupError, StorageError, VaultError, raise_detached
from ...redaction import Document, records_referred_to
from ...stores import Protector, record_of, storage_errors, tag_in, text_of
from ...vault import Label, original_owner, records_of
from ..kinds import KINDS, session_id_of
from ..records import Problem
from .documents import StoredDocument, stored_document
from .source import Source, Stored, Verdict

Run = Callable[[Coroutine[Any, Any, Any]], Any]
"""Runs a coroutine on the wrappers' event loop, and returns its result."""
Exists = Callable[[str], bool | Awaitable[bool]]

_UNNAMED = "The wrapper has no `name=`, so the records of every unnamed store of its kind and scope count as its own."
_CANNOT_LIST = (
    "A {} store cannot list its documents, so they are found through their records. A document with no secret has no "
    "record and was not reached, nor was any scope that has no record at all. With encrypt_state=True, every document "
    "has a record."
)


class WrapperSource(Source):
    """A store whose documents are read and removed through its wrapper, in the wrapper's scope.

    Most stores cannot list what they hold, so the ids to read come from `labels`, the labels of the scope's records. A
    label is only a hint: its document may be gone, or another tenant may have reused the id. `others` has the kind and
    document id of each label that the command has read, and is used to recognise other scopes' documents.
    """

    exists: Exists | None = None
    """The application's function that says whether the store has a document with a given id."""

    def __init__(
        self, protector: Protector[Any], run: Run, labels: list[Label], others: Container[tuple[str, str]]
    ) -> None:
        super().__init__(records_of(protector.vault).backend)
        self._protector, self._store, self._run = protector, protector.store, run
        self._labels, self._others = labels, others
        self._records = records_of(protector.vault)
        self.kind, self.scope = self._store.kind, protector.scope
        self.places, self.identity = {(self.kind, self.scope)}, self._store.owning_identity
        self.name = f"the {self.kind} store {describe_store(self._store.identity)} in scope {self.scope!r}"
        self.records_every_save = protector.options.encrypt_state
        self.can_list = True
        self._seen: dict[str, Stored] = {}
        self._workflows = {self._store.name_in(label): label.owner.workflow for label in self._of_kind()}
        self._listings: dict[str, Container[str]] = {}
        self._successors: dict[str, list[Label | None]] = {}

    def documents(
        self, kinds: Collection[str] | None = None, workflows: Collection[str] = (), *, every_scope: bool = False
    ) -> Iterator[Stored]:
        if self._store.is_in_session or (kinds is not None and self.kind not in kinds):
            return
        workflows = workflows if self.kind == "checkpoint" else ()
        keys = {key: None for key, workflow in self._workflows.items() if not workflows or workflow in workflows}
        if KINDS[self.kind].session_of is str:  # a session that another store has a record for may be here without one
            sessions = (session_id_of(original_owner(label).kind, label.owner.id) for label in self._labels)
            keys |= dict.fromkeys(filter(None, sessions))
        for workflow in workflows or sorted(set(self._workflows.values()) or [""]):
            for key in self._list(workflow):
                self._workflows.setdefault(key, workflow)
                if key in keys or every_scope or (self.kind, self._id_of(key)) not in self._others:
                    keys[key] = None
                else:
                    self.is_shared = True
        yield from (each for each in map(self._look, sorted(keys)) if every_scope or not self.is_elsewhere(each))

    def unreadable(self) -> list[Stored]:
        """Return the documents that have failed to load so far."""
        return [stored for stored in self._seen.values() if stored.problem]

    def key_of(self, label: Label) -> str:
        return self._store.name_in(label)

    def look_again(self, stored: Stored) -> Stored:
        self._seen.pop(stored.key, None)
        return self._look(stored.key)

    def read(self, stored: Stored) -> StoredDocument | None:
        try:
            documents = self._run(self._store.read(self._store.key_for(stored.key)))
            return _as_stored_document(self.kind, documents) if documents else None
        except Exception:
            return None

    def was_written_for(self, stored: Stored, label: Label) -> bool:
        return (label.owner.kind, label.owner.id) == (self.kind, stored.id)

    def verdict(self, record_id: str, label: Label, before: float) -> Verdict:
        if label.created >= before:
            return Verdict.NEEDED
        stored = self._look(key := self.key_of(label))
        if record_id in stored.records:
            return Verdict.NEEDED
        if stored.is_absent or stored.problem:
            # A load can fail, or give nothing, for a document that still exists.
            if self.exists is None or self._run(_ask(self.exists, key)):
                return Verdict.UNKNOWN
            self._seen[key] = Stored(key, key, self.kind, stored.id, is_absent=True)
            return Verdict.DROPPED
        if key not in self._successors:
            labels = self._records.labels(list(stored.records))
            self._successors[key] = [labels.get(id_) for id_ in stored.records]
        times = [its.created for its in self._successors[key] if its and its[1:] == label[1:]]
        if len(times) < len(stored.records):
            return Verdict.UNKNOWN
        if not self._store.appends:
            return Verdict.DROPPED if all(label.created <= time < before for time in times) else Verdict.UNKNOWN
        if not self._store.trims:  # its provider may skip a message that it cannot decode
            return Verdict.UNKNOWN
        # A worker that replays the transcript can put back a message that was trimmed a moment ago. Only the newest
        # message's record shows that the last trim is not that recent.
        if not stored.ends_with_record:
            return Verdict.UNKNOWN
        return Verdict.TRIMMED if all(label.created < time < before for time in times) else Verdict.NEEDED

    def make_durable(self, label: Label) -> None:
        self._run(self._store.make_durable(self._store.key_for(self.key_of(label))))

    def obstacle(self, stored: Stored) -> Problem | None:
        if self._store.can_remove:
            return None
        return Problem("not-removed", stored.shown, f"It is in {self.name}, which cannot delete. Remove it there.")

    def remove(self, stored: Stored, *, dry_run: bool) -> Problem | None:
        if dry_run:
            return None
        try:
            is_deleted = self._run(self._protector.delete(self._store.key_for(stored.key)))
        except VaultError as error:
            return Problem("not-removed", stored.shown, f"It is in {self.name}. {error}")
        if is_deleted:  # a todo list is only emptied
            is_left = (left := self.read(stored)) is not None and (self.kind != "todos" or bool(left.records))
        else:
            is_left = not self.look_again(stored).is_absent
        return Problem("not-removed", stored.shown, f"It is still in {self.name} after a delete.") if is_left else None

    def sync(self) -> None:
        for key, stored in self._seen.items():
            if key in self._workflows and (stored.is_absent or self.kind == "todos"):
                self._run(self._store.make_durable(self._store.key_for(key)))

    def notes(self) -> list[str]:
        notes = super().notes() if self.identity else [*super().notes(), _UNNAMED]
        return notes if self.can_list or self.records_every_save else [*notes, _CANNOT_LIST.format(self.kind)]

    def _id_of(self, key: str) -> str:
        return self._store.id_of(self._store.key_for(key))

    def _of_kind(self) -> Iterator[Label]:
        return filter(self.covers, self._labels)

    def _list(self, workflow: str) -> Collection[str]:
        with storage_errors(f"list {self.name}"):
            names = self._run(self._store.names([workflow]))
        self.can_list = names is not None
        self._listings[workflow] = set(names or ())
        return names or ()

    def _look(self, key: str) -> Stored:
        if key not in self._seen:
            self._seen[key] = self._read(key)
        return self._seen[key]

    def _read(self, key: str) -> Stored:
        known = {"key": key, "shown": key, "kind": self.kind, "id": self._id_of(key)}
        fields: dict[str, Any] = {**known, "workflow": self._workflows.get(key, "")}
        try:
            documents = self._run(self._store.read(self._store.key_for(key)))
            needed = list(map(_needed_by, documents))
        except Exception as error:
            if self._store.may_mean_absent(error) and not self._is_listed(key, fields["workflow"]):
                return Stored(**fields, is_absent=True)
            problem = f"It is in {self.name}, which cannot load it ({type(error).__name__}). Check the store."
            return Stored(**fields, problem=problem)
        if not documents:
            return Stored(**fields, is_absent=True)
        previous = documents[0].routing.get("previous_checkpoint_id")
        return Stored(
            **fields | {"workflow": documents[0].workflow},
            records=frozenset().union(*needed),
            previous=None if previous is None else text_of(previous),
            ends_with_record=bool(needed[-1]),
            tag=tag_in(documents[0].body[documents[0].holder]),
            version=(len(documents), documents[0].routing.get("timestamp")),
        )

    def _is_listed(self, key: str, workflow: str) -> bool:
        """Return True if the store lists this key now.

        An earlier listing that lacks the key is trusted. One that has the key is fetched again, because a worker may
        have deleted the document since.
        """
        return (workflow not in self._listings or key in self._listings[workflow]) and key in self._list(workflow)


def describe_store(identity: str) -> str:
    """Return a phrase for messages that identifies a store, such as `named 'chats'`."""
    if identity.startswith("name:"):
        return f"named {identity.removeprefix('name:')!r}"
    return f"whose .checkpoint-vault-id starts with {identity[:8]}" if identity else "without a name"


def _needed_by(document: Document) -> frozenset[str]:
    """Return the ids of the records that a document needs: from its marker, or without that from its references."""
    return frozenset([record_id] if (record_id := record_of(document)) else records_referred_to(document.body))


def _as_stored_document(kind: str, documents: list[Document]) -> StoredDocument:
    contents = [document.routing | document.body for document in documents]
    holders = [document.body[document.holder] for document in documents]
    content = contents if kind == "history" else contents[0]
    return stored_document(kind, content, holders, documents[0].authenticated())


async def _ask(exists: Exists, id_: str) -> bool:
    """Call the application's `exists` function, plain or async, and check that it returns a bool."""
    try:
        answer = exists(id_)
        answer = await answer if inspect.isawaitable(answer) else answer
    except Exception as error:
        raise_detached(StorageError(f"`exists` raised {type(error).__name__} for {id_!r}. Fix that, and run it again."))
    if not isinstance(answer, bool):
        raise SetupError(f"`exists` returned a {type(answer).__name__}. Return True or False.")
    return answer
