"""Real stores of every kind beside a model of what they hold, and of what each command is asked to remove.

The model has two rules. A document may go only if the command's own rule selects it. A record may go only once the
store that owns it no longer names it, or if `erase` or `expire` selects it. Everything else must load.
"""

import itertools
import os
import random
import shutil
import time
from collections import Counter
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from unittest import mock

from agent_framework import (
    AgentSession,
    Content,
    FileCheckpointStorage,
    FileHistoryProvider,
    FileSessionStore,
    FileSystemAgentFileStore,
    Message,
    TodoFileStore,
    TodoItem,
)

from checkpoint_vault import (
    VaultedCheckpointStorage,
    VaultedFileStore,
    VaultedHistoryProvider,
    VaultedSessionStore,
    VaultedTodoStore,
    maintenance,
)
from checkpoint_vault.stores.hosts.approvals import VaultedApprovalStore
from checkpoint_vault.stores.options import Options
from tests.faults.kinds import ApprovalFiles
from tests.stores.places import ListHistory, github_token
from tests.support.data import checkpoint
from tests.support.sql_stores import SqlCheckpoints, SqlSessions

SCOPES = ("acme", "globex")
KINDS = ("checkpoint", "session", "history", "todos", "file", "approval")
CONVERSATION = ("session", "history", "todos")
ID_FILE = ".checkpoint-vault-id"
DAY = 86400


class Store:
    """One store in the folder `path`. `write`, `read` and `delete` take its wrapper, or the bare store."""

    is_folder = True
    """Whether the commands can be given its path."""
    has_identity = True
    """Whether its folder tells it from a copy. Any other store needs a `name=` for that."""

    def __init__(self, path, scopes, vault, encrypt_state, original=None):
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.path, self.scopes, self.bare = path, scopes, self.open(path, original)
        self.documents = {}
        options = {"encrypt_state": encrypt_state, "name": self.name(original)}
        self.wrappers = {scope: self.wrapper(self.bare, vault, scope=scope, **options) for scope in scopes}

    def __repr__(self):
        return self.path.name

    def open(self, path, original):
        return self.bare_type(path)

    def name(self, original):
        return "" if self.has_identity else self.path.name

    def token(self):
        """What a folder shares with its copies."""
        return (self.path / ID_FILE).read_text() if (self.path / ID_FILE).exists() else None

    async def delete(self, store, id_):
        await store.delete(id_)

    async def has(self, id_):
        return bool(await self.read(self.bare, id_))


class Checkpoints(Store):
    kind, wrapper, bare_type = "checkpoint", VaultedCheckpointStorage, FileCheckpointStorage

    async def write(self, store, id_, text, previous):
        now = datetime.fromtimestamp(time.time(), UTC).isoformat()
        await store.save(checkpoint(id_, {"text": text}, previous_checkpoint_id=previous, timestamp=now))

    async def read(self, store, id_):
        return [(await store.load(id_)).state["text"]]

    async def has(self, id_):
        return (self.path / f"{id_}.json").exists()


class SubclassCheckpoints(Checkpoints):
    has_identity = False

    class Storage(FileCheckpointStorage):
        async def save(self, checkpoint):
            return await super().save(checkpoint)

    bare_type = Storage

    def name(self, original):
        return self.path.name if original else ""


class CheckpointTable(Checkpoints):
    is_folder = has_identity = False

    def open(self, path, original):
        return SqlCheckpoints(path / "store.db")

    async def has(self, id_):
        return self.bare.exists(id_)


class Sessions(Store):
    kind, wrapper, bare_type = "session", VaultedSessionStore, FileSessionStore

    async def write(self, store, id_, text, previous):
        session = AgentSession(session_id=id_)
        session.state["text"] = text
        await store.set(id_, session)

    async def read(self, store, id_):
        return [session.state["text"]] if (session := await store.get(id_)) else []

    async def has(self, id_):
        return await self.bare.get(id_) is not None


class SessionTable(Sessions):
    is_folder = has_identity = False

    def open(self, path, original):
        return SqlSessions(path / "store.db")


class Histories(Store):
    kind, wrapper, bare_type = "history", VaultedHistoryProvider, FileHistoryProvider

    async def write(self, store, id_, text, previous):
        await store.save_messages(id_, [Message("user", [text])])

    async def read(self, store, id_):
        return [message.text for message in await store.get_messages(id_)]

    async def delete(self, store, id_):
        await store.clear(id_)


class OwnHistories(Histories):
    is_folder = has_identity = False

    def open(self, path, original):
        provider = ListHistory()
        provider.rows = {id_: [*rows] for id_, rows in original.bare.rows.items()} if original else {}
        return provider


class Todos(Store):
    kind, wrapper, bare_type = "todos", VaultedTodoStore, TodoFileStore

    async def write(self, store, id_, text, previous):
        await store.save_state(AgentSession(session_id=id_), [TodoItem(1, text)], next_id=2, source_id="todo")

    async def read(self, store, id_):
        return [item.title for item in await store.load_items(AgentSession(session_id=id_), source_id="todo")]

    async def delete(self, store, id_):
        await store.save_state(AgentSession(session_id=id_), [], next_id=2, source_id="todo")

    async def has(self, id_):
        return len(await self.read(self.bare, id_)) > 1  # the first item is the marker, which an emptied list may keep


class Files(Store):
    kind, wrapper, bare_type = "file", VaultedFileStore, FileSystemAgentFileStore

    async def write(self, store, id_, text, previous):
        await store.write(f"notes/{id_}.md", text)

    async def read(self, store, id_):
        return [text] if (text := await store.read(f"notes/{id_}.md")) else []

    async def delete(self, store, id_):
        await store.delete(f"notes/{id_}.md")


class Approvals(Store):
    kind, bare_type = "approval", ApprovalFiles
    is_folder = has_identity = False

    @staticmethod
    def wrapper(store, vault, name, **options):
        return VaultedApprovalStore(store, vault, Options(**options), name)

    async def write(self, store, id_, text, previous):
        call = Content.from_function_call("call", "deploy", arguments={"note": text})
        await store.save_approval_request(id_, Content.from_function_approval_request("request", call))

    async def read(self, store, id_):
        return [(await store.load_approval_request(id_)).function_call.arguments["note"]]

    async def delete(self, store, id_):
        (self.path / id_).unlink()  # as the host does when a request expires

    async def has(self, id_):
        return (self.path / id_).exists()


STORES = (
    *(Checkpoints, SubclassCheckpoints, CheckpointTable),
    *(Sessions, SessionTable, Histories, OwnHistories, Todos, Files, Approvals),
)


@dataclass(eq=False)
class Save:
    """One saved text. A copy of a store shares it with the original, as it shares the record."""

    text: str
    day: int
    scope: str
    owner: Store
    has_record: bool
    is_given_up: bool = False
    """Whether its record may have been removed."""


@dataclass(frozen=True)
class Document:
    scope: str
    id: str
    saves: tuple[Save, ...]
    previous: str | None = None

    @property
    def day(self):
        return self.saves[-1].day

    @property
    def must_load(self):
        return not any(save.has_record and save.is_given_up for save in self.saves)


@dataclass
class Reach:
    """The stores and scopes that a command is given."""

    stores: list[Store]
    scopes: tuple[str, ...] = SCOPES
    arguments: dict = field(default_factory=dict)

    def documents(self):
        return [
            (store, each) for store in self.stores for each in store.documents.values() if each.scope in self.scopes
        ]

    def wrappers(self, scopes=None):
        return [
            store.wrappers[scope] for store in self.stores for scope in scopes or self.scopes if scope in store.scopes
        ]


class Model:
    """Each operation is a method that returns the documents which it may have removed, as `(store, document)`.

    With `is_shared` both scopes use each store. Otherwise each has its own stores, and both use the same session ids.
    """

    def __init__(self, root, vault, run, seed, *, encrypt_state, is_shared):
        self.root, self.vault, self.run, self.random = root, vault, run, random.Random(seed)
        self.encrypt_state, self.is_shared = encrypt_state, is_shared
        self.day, self.numbers, self.saves, self.log, self.seen = 0, itertools.count(), [], [], Counter()
        self._real_time_ns, self._start = time.time_ns, time.time()
        self.stores, self.with_orphans = [], []
        for type_, scopes in itertools.product(STORES, [SCOPES] if is_shared else [(scope,) for scope in SCOPES]):
            self.stores.append(type_(self._new_path(type_), scopes, vault, encrypt_state))

    def _time_ns(self):
        """This clock runs ahead of the real one, so a file with a real time on it is known to be newly written."""
        return self._real_time_ns() + (1 + self.day) * DAY * 10**9

    def _time(self):
        return self._time_ns() / 1e9

    def play(self, operations):
        """`operations` has each method's name with how often to play it. The order is random."""
        with mock.patch("time.time_ns", self._time_ns), mock.patch("time.time", self._time):
            self._play(operations)

    def _play(self, operations):
        self.log.append("the start:")
        for store in self.stores:
            for scope in store.scopes:
                self._save(store, scope)
        for name in self.random.sample(list(operations), sum(operations.values()), counts=operations.values()):
            self.log.append(f"day {self.day}: {name}")
            try:
                if (removable := getattr(self, name)()) is not None:
                    self.run(self._check(name, removable))
            except Exception as error:
                error.add_note("\n".join(["The last steps:", *self.log[-25:]]))
                raise
        self.run(self._check("the end", []))

    # What the application and its operators do to the stores.

    def save(self):
        store = self.random.choice(self.stores)
        scope = self.random.choice(store.scopes)
        for _ in range(self.random.randint(1, 3)):
            self._save(store, scope)

    def wait(self):
        self.day += 10

    def copy(self):
        type_ = self.random.choice([*STORES, Checkpoints, *[SubclassCheckpoints, CheckpointTable] * 2])
        if original := self._pick(lambda store: type(store) is type_ and store.documents):
            path = self._new_path(type(original))
            shutil.copytree(original.path, path)
            self.stores.append(copy := type(original)(path, original.scopes, self.vault, self.encrypt_state, original))
            copy.documents = dict(original.documents)
            self._note(original, copy)

    def delete(self):
        """Delete or clear through the wrapper."""
        return self._delete(self.stores, is_bare=False)

    def delete_bare(self):
        """Delete behind the wrapper's back, which leaves the record to `gc`."""
        return self._delete([store for store in self.stores if hasattr(store.bare, "delete")], is_bare=True)

    def _delete(self, stores, *, is_bare):
        store = self._pick(lambda store: store in stores and any(each.must_load for each in store.documents.values()))
        if not store:
            return None
        document = self.random.choice([each for each in store.documents.values() if each.must_load])
        self._note(store, document.id)
        self.run(store.delete(store.bare if is_bare else store.wrappers[document.scope], document.id))
        assert not self.run(store.has(document.id))
        if is_bare:
            self.with_orphans.append(store)
        return [(store, document)]

    # The commands.

    def expire(self):
        return self._expire(("checkpoint", "session", "approval"), SCOPES)

    def expire_chosen(self):
        kinds, scope = self.random.sample(KINDS, 2), self.random.choice(SCOPES)
        return self._expire(kinds, [scope], kinds=kinds, scope=scope)

    def prune_folder(self):
        reach, rule = self._one_folder("checkpoint"), self._checkpoint_rule()
        self._command(maintenance.prune, **reach.arguments, **rule)
        return self._prunable(reach, **rule)

    def prune_checkpoint_storage(self):
        reach, rule = self._one_wrapper("checkpoint"), self._checkpoint_rule()
        self._storage_command(maintenance.prune_storage, *reach.wrappers(), ["flow"], **rule)
        return self._prunable(reach, **rule)

    def prune_many(self):
        reach, rule = self._many_stores(), self._conversation_rule()
        self._command(maintenance.prune, **reach.arguments, **rule)
        return self._prunable(reach, **rule)

    def prune_storages(self):
        reach, rule = self._many_wrappers(), self._conversation_rule()
        self._storage_command(maintenance.prune_storage, reach.wrappers(), **rule)
        return self._prunable(reach, **rule)

    def gc_folder(self):
        self._command(maintenance.gc, **self._one_folder().arguments, grace=timedelta(0))
        return []

    def gc_many(self):
        self._command(maintenance.gc, **self._many_stores().arguments, grace=timedelta(0))
        return []

    def gc_storage(self):
        store = self.random.choice(self.with_orphans or self.stores)
        reach = Reach([store], (self.random.choice(store.scopes),))
        exists = {} if store.is_folder else {"exists": store.has}
        self._storage_command(maintenance.gc_storage, *reach.wrappers(), grace=timedelta(0), **exists)
        return []

    def erase(self):
        """It destroys the scope's secrets in every store, and removes documents only in those that it is given."""
        scope, reach = self.random.choice(SCOPES), self.random.choice([self._many_stores(), Reach([])])
        given = {"folders": reach.arguments.get("folder", ()), "app": reach.arguments.get("app")}
        self._command(maintenance.erase, scope=scope, **{name: each for name, each in given.items() if each})
        self._give_up(lambda save: save.scope == scope)
        return Reach(reach.stores, (scope,)).documents()

    def erase_storage(self):
        reach = self._one_wrapper()
        self._storage_command(maintenance.erase_storage, *reach.wrappers())
        # It also destroys the secrets of what the store cannot delete.
        self._give_up(lambda save: save.owner in reach.stores and save.scope in reach.scopes)
        return reach.documents()

    def adopt(self):
        """The folder becomes the owner of all that was written for its original, or for another copy of that."""
        if store := self._pick(lambda store: store.has_identity and self._has_foreign_records(store)):
            self._note(store)
            self.seen["adopted"] += maintenance.adopt(self.vault, store.path, dry_run=False).adopted
            for save in self.saves:
                if save.owner.token() == store.token():
                    save.owner = store
        return []

    def adopt_all(self):
        """Every copy lies beside its original, so none may be adopted."""
        assert maintenance.adopt(self.vault, self.root / "folders", recursive=True, dry_run=False).adopted == 0
        return []

    def look(self):
        """`verify`, and the commands without `--yes`, change nothing."""
        arguments, wrappers, now = self._many_stores().arguments, self._many_wrappers().wrappers(), timedelta(0)
        count = maintenance.verify(self.vault, **arguments).records
        self.run(maintenance.verify_storage(wrappers))
        maintenance.prune(self.vault, **arguments, older_than=now, kinds=["checkpoint", *CONVERSATION])
        maintenance.expire(self.vault, now, kinds=KINDS)
        self.run(maintenance.erase_storage(wrappers))
        assert maintenance.verify(self.vault).records == count
        return []

    # The model's rules.

    async def _check(self, operation, removable):
        allowed = {(store, document.id) for store, document in removable}
        for store in self.stores:
            for id_, document in list(store.documents.items()):
                if ((store, id_) in allowed or not document.must_load) and not await store.has(id_):
                    del store.documents[id_]
                    self.seen[operation] += 1
        self._give_up_unnamed()
        for store in self.stores:
            for id_, document in store.documents.items():
                if document.must_load:
                    try:
                        loaded = await store.read(store.wrappers[document.scope], id_)
                    except Exception as error:
                        loaded = type(error).__name__
                    assert loaded == [save.text for save in document.saves], (
                        f"{operation} harmed {id_} of {document.scope} in {store}: {loaded or 'it is gone'}"
                    )
                    self.seen["loads"] += 1

    def _give_up(self, is_selected):
        for save in filter(is_selected, self.saves):
            save.is_given_up = True

    def _give_up_unnamed(self):
        named = {(store, save) for store in self.stores for each in store.documents.values() for save in each.saves}
        self._give_up(lambda save: (save.owner, save) not in named)

    def _expire(self, taken, scopes, /, **arguments):
        age = self._age()
        self._command(maintenance.expire, older_than=age, **arguments)
        self._give_up(lambda save: save.owner.kind in taken and save.scope in scopes and self._is_older(save.day, age))
        return []

    def _prunable(self, reach, keep=None, older_than=None, kinds=("checkpoint",)):
        documents = reach.documents()
        active = {
            (each.scope, each.id)
            for store, each in documents
            if store.kind in CONVERSATION and each.must_load and not self._is_older(each.day, older_than)
        }
        due = [
            (store, each)
            for store, each in documents
            if store.kind in CONVERSATION and store.kind in kinds and (each.scope, each.id) not in active
        ]
        for store in reach.stores:
            if store.kind == "checkpoint" and "checkpoint" in kinds:
                kept, every = self._kept_checkpoints(store, keep, older_than), store.documents.values()
                others = [each for each in every if each.scope not in reach.scopes]
                # A checkpoint without a record passes for the scope's own, unless another scope shows in the store.
                shows = any(each.must_load and each.saves[0].has_record for each in others)
                spared = [each for each in others if shows or each.saves[0].has_record]
                due += [(store, each) for each in every if each.id not in kept and each not in spared]
        return due

    def _kept_checkpoints(self, store, keep, older_than):
        kept, followed = set(), {each.previous for each in store.documents.values()}
        for last in store.documents.values():
            if last.id not in followed and not self._is_older(last.day, older_than):
                run = [last]
                while run[-1].previous in store.documents:
                    run.append(store.documents[run[-1].previous])
                kept.update(each.id for each in run[:keep])
        return kept

    def _has_foreign_records(self, store):
        saves = (save for each in store.documents.values() for save in each.saves)
        return any(save.has_record and save.owner is not store for save in saves)

    def _is_older(self, day, age):
        return age is not None and self.day - day > age.days

    # Random choices, and the calls themselves.

    def _save(self, store, scope):
        own = [each.id for each in store.documents.values() if each.scope == scope]
        previous = own[-1] if own and store.kind == "checkpoint" and self.random.random() < 0.7 else None
        if store.kind in ("checkpoint", "approval"):
            id_ = f"{store.kind}-{next(self.numbers)}"
        else:
            id_ = f"{scope if self.is_shared else 'chat'}-{self.random.randrange(2)}"
        earlier = store.documents.get(id_)
        if earlier and not earlier.must_load:
            return
        is_plain = store.kind == "checkpoint" and self.random.random() < 0.25
        text = f"note {next(self.numbers)}" + ("" if is_plain else f" with {github_token()}")
        self._note(store, scope, id_)
        self.run(store.write(store.wrappers[scope], id_, text, previous))
        for path in store.path.rglob("*"):
            if path.name != ID_FILE and path.stat().st_mtime < self._start + DAY / 2:
                os.utime(path, (time.time(), time.time()))
        self.saves.append(save := Save(text, self.day, scope, store, self.encrypt_state or not is_plain))
        appended = earlier and store.kind == "history"
        store.documents[id_] = (
            replace(earlier, saves=(*earlier.saves, save)) if appended else Document(scope, id_, (save,), previous)
        )
        self._give_up_unnamed()

    def _pick(self, is_wanted):
        """Choose a store. Later ones, which are the copies, are the likelier."""
        wanted = list(filter(is_wanted, self.stores))
        return self.random.choices(wanted, range(1, len(wanted) + 1))[0] if wanted else None

    def _one_folder(self, kind=None):
        store = self._pick(lambda store: store.is_folder and kind in (None, store.kind))
        return Reach([store], arguments={"folder": store.path})

    def _one_wrapper(self, kind=None):
        store = self._pick(lambda store: kind in (None, store.kind))
        return Reach([store], (self.random.choice(store.scopes),))

    def _many_wrappers(self):
        scope = self.random.choice(SCOPES)
        stores = [store for store in self.stores if scope in store.scopes]
        return Reach(self.random.sample(stores, self.random.randint(1, len(stores))), (scope,))

    def _many_stores(self):
        """Choose some folders, all of them through their parent, or an `app` for one scope or for all."""
        folders = [store for store in self.stores if store.is_folder]
        way = self.random.choice(["folders", "parent", "app", "app and scope"])
        if way == "folders":
            chosen = self.random.sample(folders, 4)
            return Reach(chosen, arguments={"folder": [store.path for store in chosen]})
        if way == "parent":
            return Reach(folders, arguments={"folder": self.root / "folders", "recursive": True})
        reach = Reach(self.random.sample(self.stores, len(self.stores) * 2 // 3))
        reach.arguments["app"] = lambda vault, scope: reach.wrappers([scope])
        if way == "app and scope":
            reach.scopes = (self.random.choice(SCOPES),)
            reach.arguments["scope"] = reach.scopes[0]
        return reach

    def _age(self):
        """Return an age that falls between two of the days on which anything is saved."""
        return timedelta(days=self.random.choice([5, 15, 25]))

    def _checkpoint_rule(self):
        keep, age = {"keep": self.random.randint(1, 2)}, {"older_than": self._age()}
        return self.random.choice([keep, age, keep | age])

    def _conversation_rule(self):
        kinds = self.random.sample(["checkpoint", *CONVERSATION], self.random.randint(1, 4))
        return {"older_than": self._age(), "kinds": kinds}

    def _command(self, command, **arguments):
        self._note(**arguments)
        self.seen[f"records of {command.__name__}"] += command(self.vault, **arguments, dry_run=False).removable

    def _storage_command(self, command, given, *more, **arguments):
        wrappers = given if isinstance(given, list) else [given]
        self._note(
            [(s, scope) for s in self.stores for scope in s.scopes if s.wrappers[scope] in wrappers], **arguments
        )
        report = self.run(command(given, *more, **arguments, dry_run=False))
        self.seen[f"records of {command.__name__}"] += report.removable

    def _new_path(self, type_):
        return self.root / ("folders" if type_.is_folder else "databases") / f"{type_.__name__}-{next(self.numbers)}"

    def _note(self, *details, **named):
        self.log[-1:] = [" ".join([*self.log[-1:], *map(str, details), *(f"{k}={v}" for k, v in named.items())])]
