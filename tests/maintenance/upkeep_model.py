"""Real stores beside a model of every version of every document that they have held.

After each step, two rules are checked. Nothing is lost: a document goes only if the command's own rule selects it, and
an earlier version keeps its records until its scope is erased or a grace has passed. And a command that reports success
has left nothing undone. The model reads the stores and the vault directly, and shares no code with the commands.
"""

import asyncio
import contextlib
import itertools
import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from datetime import timedelta
from unittest import mock

from checkpoint_vault import Vault, maintenance
from checkpoint_vault.stores import folder_identity
from checkpoint_vault.vault import Role, read_label, shared_records_of
from tests.maintenance.helpers import WRITES, At, die, exit_codes, forked, hooked, made_key
from tests.maintenance.upkeep_stores import STORES, Store
from tests.support.data import records
from tests.support.pages import ROOT

SCOPES = ("acme", "globex")
CONVERSATION = ("session", "history", "todos")
DAY = 86400
CACHED, EXPIRY = 15, 25
"""For how many days the cache keeps a session, and the age that `expire` is given. Time passes ten days at a step."""
NOT_DONE = 3


@dataclass(eq=False)
class Version:
    """What a store held under one id.

    `day` is that of the last save. `safe_since` is the first day on which a `gc` may have marked one of its records.
    """

    store: Store
    scope: str
    id: str
    values: tuple
    previous: str | None
    day: int
    safe_since: int
    raw: bytes = b""
    is_given_up: bool = False

    def __str__(self):
        return f"{self.id} in {self.store}"

    @property
    def place(self):
        return self.store, self.id


class Model:
    """Each public method without arguments is a step. `kills` is the share of commands that get a moment to die at."""

    def __init__(self, root, redis_url, seed, *, encrypt_state, kills=0.35):
        self.root, self.redis_url, self.random, self.encrypt_state = root, redis_url, random.Random(seed), encrypt_state
        self.location, self.key = root / "vault.db", f"file:{root / 'root.key'}"
        self.stores = [each(root, redis_url) for each in STORES.values()]
        self.day, self.numbers, self.log, self.seen = 0, itertools.count(), [], Counter()
        self.held, self.versions, self.backups, self.gc_days = {}, [], [], []
        self.tokens, self.replaced = {scope: self._new_token() for scope in SCOPES}, {}
        self.record_ids, self.old_keys = set(), set()
        self.kills = kills
        self.may_go, self.may_change = set(), False
        """The places whose documents the running command may remove, and whether it may rewrite documents."""

    def play(self, steps, release=None):
        """Take the steps with these names. With the source folder of release 0.3, begin with documents of format 1."""
        real = time.time
        with contextlib.ExitStack() as self._stack:
            self._stack.enter_context(mock.patch.object(time, "time", lambda: real() + self.day * DAY))  # noqa: PT008
            thread, runner = self._stack.enter_context(ThreadPoolExecutor(1)), asyncio.Runner()
            self._stack.callback(lambda: thread.submit(runner.close).result())
            self._run = lambda call: thread.submit(runner.run, call).result()
            maintenance.init(self.location, key=self.key)
            self._start_worker()
            self._begin(release)
            for name in steps:
                self.log.append(f"day {self.day}: {name}")
                try:
                    getattr(self, name)()
                    self._check()
                except Exception as error:
                    error.add_note("\n".join(["The last steps:", *self.log[-25:]]))
                    raise
                self.may_go, self.may_change = set(), False

    # What the application and its operators do to the stores.

    def save(self):
        for _ in range(3):
            self._save(self.random.choice(self.stores), self.random.choice(SCOPES))

    def delete(self):
        for version in self.random.sample(list(self.held.values()), min(2, len(self.held))):
            self._put(version.place, None)

    def wait(self):
        self.day += 10
        shared_records_of(self.vault).forget()
        for version in self.versions:
            if version.store.name == "Cache" and self.day - version.day > CACHED:
                version.is_given_up = True
                if self.held.get(version.place) is version:
                    self._put(version.place, None)

    def copy_stores(self):
        self.backups.append(dict(self.held))

    def restore_stores(self):
        backup, stores = self.random.choice(self.backups), self.random.sample(self.stores, 4)
        for place in (place for place in self.held | backup if place[0] in stores):
            version = backup.get(place)
            self._put(place, None if version is None or version.is_given_up else version)
            self.seen["restored"] += place in self.held

    def drill(self):
        """Clean a copy of a folder up against the live vault, even with the original's identity."""
        store = self.random.choice([each for each in self.stores if each.is_folder and each.holds_secrets])
        copy = shutil.copytree(store.path, self.root / f"drill-{next(self.numbers)}")
        self._command("prune", copy, older_than=timedelta(0), kinds=[store.kind], dry_run=False)
        for claimed in (None, folder_identity(store.path)):
            self._command("gc", copy, grace=timedelta(0), store=claimed, old_keys=True, dry_run=False)

    # The commands.

    def gc(self):
        stores, scopes, reach = self._reach()
        grace, old_keys = self.random.choice([0, 15, 15]), self.random.random() < 0.5
        self._gc(stores, scopes, grace, old_keys, **reach)

    def upgrade(self):
        """The whole answer to a leaked key, which also ends format 1."""
        self.rotate()
        self.migrate()
        format1 = sorted({it.place.identity for it in self._labels().values() if it.role is Role.DOCUMENT})
        self._gc(self.stores, SCOPES, 0, True, app=self._app(self.stores), store=format1)

    def expire(self):
        before, limit = self._labels(), time.time() - EXPIRY * DAY
        if self._command("expire", timedelta(EXPIRY), store="Cache", dry_run=False):
            for label in self._labels().values():
                is_due = label.place.identity == "name:Cache" and label.created < limit
                assert not is_due or label.marked > limit, "expire left an old record"
        self.seen["records expired"] += len(before.keys() - self._labels().keys())

    def prune(self):
        stores, scopes, reach = self._reach()
        kinds, age = self.random.sample(["checkpoint", *CONVERSATION], 3), self.random.choice([5, 15])
        keep = self.random.choice([None, 1]) if "checkpoint" in kinds else None
        due = self._prunable(stores, scopes, kinds, age, keep)
        self.may_go, self.seen["pruned"] = set(due), self.seen["pruned"] + len(due)

        def then():  # a new checkpoint takes the place of one that `keep` would have kept
            self.may_go |= self._prunable(stores, scopes, kinds, age, keep)

        if self._command("prune", **reach, kinds=kinds, older_than=timedelta(age), keep=keep, dry_run=False, then=then):
            assert not due & self._prunable(stores, scopes, kinds, age, keep), "prune left what was due"

    def erase(self):
        """It is given some stores, then all, and if one of those is empty it is finished with `vault_only`."""
        scope, some = self.random.choice(SCOPES), self._app(self.random.sample(self.stores, 5))
        self._give_up(lambda version: version.scope == scope)
        self.may_go = {place for place, version in self.held.items() if version.scope == scope}
        options = {"dry_run": False, "beside": [each for each in SCOPES if each != scope]}
        is_done = (
            self._command("erase", scope_prefix=scope[:2], app=some, **options)
            or self._command("erase", scope, app=self._app(self.stores), **options)
            or self._command("erase", scope, app=self._app(self.stores), may_kill=False, **options)
        )
        assert scope not in {version.scope for version in self.held.values()}, "erase left a document"
        assert is_done or self._command("erase", scope, vault_only=True, may_kill=False, **options)
        assert scope not in {label.place.scope for label in self._labels().values()}, "erase left a record"
        for store in self.stores:
            self._save(store, scope)

    def replace(self):
        scope = self.random.choice(SCOPES)
        old, new = self.tokens[scope], self._new_token()
        self.tokens[scope], options = new, {"app": self._app(self.stores), "dry_run": False}
        assert self._command("replace", old, new, **options) or self._command(
            "replace", old, new, may_kill=False, **options
        )
        self.replaced[old] = new

    def migrate(self):
        self.may_change, live = True, [store for store in self.stores if not hasattr(store, "ids")]
        if self._command("migrate", app=self._app(self.stores), stopped=True, dry_run=False, writes_to=live):
            labels = self._labels()
            for version in (each for each in self.held.values() if each.day < self.day):
                its = self._records_of(version)
                assert Role.DOCUMENT not in {labels[id_].role for id_ in its}, f"migrate left {version} in format 1"
                assert not its & self.old_keys, f"migrate left {version} under an old key"

    def rotate(self):
        keys = {id_ for id_, label in self._labels().items() if label.role is Role.KEY}
        if self._command("rotate"):
            assert len(maintenance.status(self.location).data_keys) == 1, "rotate left an old data key"
            self.old_keys |= keys

    def change_root_key(self):
        old, new = self.key, made_key(f"file:{self.root / f'root-{next(self.numbers)}.key'}")
        assert self._command("add_key", new) or self._command("add_key", new, may_kill=False)
        self.key = new
        self._start_worker()
        assert self._command("remove_key", old, may_kill=False)
        assert [key.name for key in maintenance.list_keys(self.location).root_keys] == [new]

    def move_vault(self):
        """Go on with a backup or a copy of the vault."""
        name, path = self.random.choice(["backup", "copy"]), self.root / f"vault-{next(self.numbers)}.db"
        if self._command(name, path, beside=[]):
            self.location = path
            self._start_worker()

    def copy_scope(self):
        scope, path = self.random.choice(SCOPES), self.root / f"tenant-{next(self.numbers)}.db"
        if self._command("copy", path, scope=scope, new_key=(key := f"file:{path}.key"), beside=[]):
            with Vault(path, key=key) as vault, contextlib.ExitStack() as stack:
                self._check_loads(self._wrappers(vault, stack), [scope])

    def look(self):
        """The commands that only read agree with the model, and they and the dry runs change nothing."""
        before, now = records(self.location), timedelta(0)
        options, token = {"key": self.key, "app": self._app(self.stores)}, self.tokens[self.random.choice(SCOPES)]

        def rows(report):
            assert report.findings == []
            return sorted((row.kind, row.scope, row.id) for row in report.records if row.form not in ("secrets", ""))

        def expected(is_wanted):
            versions = filter(is_wanted, self.held.values())
            return sorted((each.store.kind, each.scope, each.store.listed_as(each.id)) for each in versions)

        verified = maintenance.verify(self.location, **options)
        assert (verified.findings, verified.files) == ([], len(self.held))
        assert rows(maintenance.list_records(self.location, **options)) == expected(bool)
        found = Counter(rows(maintenance.find(self.location, token, **options)))
        assert found >= Counter(expected(lambda each: token in dict(self._values(each)).values()))
        assert not maintenance.scan(vault=self.vault, app=options["app"]).findings
        version = self.random.choice(list(self.held.values()))
        one = options | {"app": self._app([version.store]), "scope": version.scope, "kind": version.store.kind}
        shown = str(maintenance.show(self.location, version.store.listed_as(version.id), **one, text=True))
        assert not re.search("ghp_|a token", shown)
        maintenance.gc(self.location, grace=now, old_keys=True, **options)
        maintenance.prune(self.location, older_than=now, kinds=["checkpoint", *CONVERSATION], **options)
        maintenance.erase(self.location, SCOPES, **options)
        maintenance.migrate(self.location, stopped=True, **options)
        maintenance.expire(self.location, now, key=self.key, store="Cache")
        assert records(self.location) == before

    # The model's rules.

    def _gc(self, stores, scopes, grace, old_keys, **options):
        def is_reached(version):
            return version.store in stores and version.scope in scopes

        def unused():
            used = {id_ for version in self.held.values() for id_ in self._records_of(version)}
            return {id_: label for id_, label in self._labels().items() if id_ not in used}

        def give_up():
            first = [day for day in self.gc_days if self.day - day >= grace]
            unheld = (it for it in self.versions if is_reached(it) and self.held.get(it.place) is not it)
            for version in unheld:
                version.is_given_up |= any(day >= version.safe_since for day in first)

        self.gc_days.append(self.day)
        before, held, limit = unused(), list(self.held.values()), time.time() - grace * DAY
        give_up()
        options |= {"grace": timedelta(grace), "old_keys": old_keys, "dry_run": False, "then": give_up}
        if self._command("gc", **options):
            for version in (it for it in held if is_reached(it) and self.held.get(it.place) is it):
                version.safe_since = self.day
            identities = {folder_identity(it.path) if it.is_folder else f"name:{it.name}" for it in stores}
            claimed = options.get("store", ())
            for id_, label in unused().items():
                is_ours = label.place.identity in (claimed if label.role is Role.DOCUMENT else identities)
                is_due = label.role is not Role.KEY or (old_keys and id_ in self.old_keys)
                if id_ in before and is_ours and is_due and label.place.scope in scopes:
                    assert grace and label.marked > limit, f"gc left an unused record: {label}"  # noqa: PT018
            if old_keys:
                used = {
                    id_ for version in self.held.values() if is_reached(version) for id_ in self._records_of(version)
                }
                assert not used & self.old_keys, "gc is silent about an old key that is in use"
        gone = [label for id_, label in before.items() if id_ not in self._labels()]
        self.seen.update(f"{label.role.name.lower()} records collected" for label in gone)

    def _prunable(self, stores, scopes, kinds, age, keep):
        versions = [each for each in self.held.values() if each.store in stores and each.scope in scopes]
        recent = [each for each in versions if self.day - each.day < age]
        active = {each.id for each in recent if each.store.kind in CONVERSATION}
        kept = {each.place for each in versions if each.store.kind in CONVERSATION and each.id in active}
        followed = {each.previous for each in versions}
        for last in (each for each in recent if each.store.kind == "checkpoint" and each.id not in followed):
            run = [last]
            while earlier := self.held.get((last.store, run[-1].previous)):
                run.append(earlier)
            kept.update(each.place for each in run[:keep])
        return {each.place for each in versions if each.store.kind in kinds} - kept

    def _observe(self):
        """Take note of what the running command has done to the stores, and check that it was allowed to."""
        for place, version in list(self.held.items()):
            if (raw := version.store.raw(version.id)) is None:
                assert place in self.may_go, f"lost {version}"
                del self.held[place]
            elif raw != version.raw:
                assert self.may_change, f"changed {version}"
                self._hold(replace(version, safe_since=self.day))
                self.seen["rewritten"] += 1

    def _check(self):
        self._observe()
        labels = self._labels()
        for version in (each for each in self.versions if not each.is_given_up):
            roles = [labels[id_].role if id_ in labels else Role.EMPTY for id_ in self._records_of(version)]
            assert roles, f"{version} is not protected"
            assert Role.EMPTY not in roles, f"lost a record of {version}, as saved on day {version.day}"
        shared_records_of(self._reader).forget()
        self._check_loads(self._readers, SCOPES)

    def _check_loads(self, wrappers, scopes):
        async def check():
            for version in (each for each in self.held.values() if each.scope in scopes):
                loaded = await version.store.read(wrappers[version.store, version.scope], version.id)
                assert loaded == self._values(version), f"{version} loads with other values"
                self.seen["loads"] += 1

        self._run(check())

    def _values(self, version):
        def current(secret):
            return current(self.replaced[secret]) if secret in self.replaced else secret

        return [(text, current(secret)) for text, secret in version.values]

    def _give_up(self, is_selected):
        for version in filter(is_selected, self.versions):
            version.is_given_up = True

    def _labels(self):
        labels = {id_: read_label(id_, data) for id_, data in records(self.location).items()}
        self.record_ids.update(labels)
        return labels

    def _records_of(self, version):
        return self.record_ids.intersection(map(bytes.decode, re.findall(b"(?=([0-9a-f]{32}))", version.raw)))

    # The worker.

    def _start_worker(self):
        """The worker keeps its records in memory from step to step. The checks have a vault object of their own."""
        self.vault, self._reader = (self._stack.enter_context(Vault(self.location, key=self.key)) for _ in range(2))
        self._writers, self._readers = (self._wrappers(vault, self._stack) for vault in (self.vault, self._reader))

    def _wrappers(self, vault, stack):
        wrappers = {(store, scope): self._wrap(store, vault, scope) for store in self.stores for scope in SCOPES}
        for (store, _), wrapper in wrappers.items():
            if store.name == "RedisHistories":
                stack.callback(lambda wrapper=wrapper: self._run(wrapper.aclose()))
        return wrappers

    def _wrap(self, store, vault, scope):
        ids = {"ids": store.ids} if hasattr(store, "ids") else {}
        return store.wrap(vault, scope=scope, encrypt_state=self.encrypt_state, **ids)

    def _begin(self, release):
        if release:
            planned = [self._plan(store, scope) for store in self.stores for scope in SCOPES]
            saves = [(version.store.name, version.scope, *arguments) for version, arguments in planned]
            subprocess.run(
                [sys.executable, "-m", "tests.maintenance.upkeep_stores"],
                input=json.dumps([str(self.root), self.redis_url, self.encrypt_state, saves]).encode(),
                env=os.environ | {"PYTHONPATH": os.pathsep.join([release, str(ROOT)])},
                check=True,
            )
            for version, _ in planned:
                self._hold(version)
            assert [label.role for label in self._labels().values()] == [Role.DOCUMENT] * len(planned)
        self.day += 10
        for store, scope in itertools.product(self.stores, SCOPES):
            self._save(store, scope)
        self.copy_stores()

    def _plan(self, store, scope):
        """Return a new version, and the arguments with which `write` makes it."""
        own = [each.id for each in self.held.values() if (each.store, each.scope) == (store, scope)]
        is_checkpoint = store.kind == "checkpoint"
        previous = own[-1] if own and is_checkpoint and self.random.random() < 0.7 else None
        id_ = f"{scope}-{next(self.numbers) + 3 if is_checkpoint else self.random.randrange(3)}"
        text = f"note {next(self.numbers)} with ghp_{self.random.randbytes(18).hex()}"
        secret = self.random.choice([self.tokens[scope], self._new_token()]) if store.holds_secrets else None
        earlier = self.held.get((store, id_)) if store.keeps > 1 else None
        values = (*(earlier.values if earlier else ()), (text, secret))[-store.keeps :]
        version = Version(store, scope, id_, values, previous, self.day, earlier.safe_since if earlier else self.day)
        return version, (id_, text, secret, previous)

    def _save(self, store, scope):
        version, arguments = self._plan(store, scope)
        self._run(store.write(self._writers[store, scope], *arguments))
        self._hold(version)
        self.may_go.discard(version.place)

    def _hold(self, version):
        version.raw = version.store.raw(version.id)
        self.versions.append(version)
        self.held[version.place] = version

    def _put(self, place, version):
        if version:
            place[0].put_raw(place[1], version.raw)
            self.held[place] = version
        elif self.held.pop(place, None):
            place[0].put_raw(place[1], None)

    def _new_token(self):
        return f"a token, number {next(self.numbers):06}"

    # The calls of the commands.

    def _app(self, stores):
        return lambda vault, scope: [self._wrap(store, vault, scope) for store in stores]

    def _reach(self):
        """Choose stores and scopes, and return them with the arguments that give them to a command."""
        scopes, stores = self.random.choice([SCOPES, SCOPES[:1], SCOPES[1:]]), self.random.sample(self.stores, 6)
        chosen = self.random.choice([{"scope": list(scopes)}, {"scope_prefix": [scope[:2] for scope in scopes]}])
        if self.random.random() < 0.6:
            return stores, scopes, chosen | {"app": self._app(stores)}
        folders = [store for store in self.stores if store.is_folder]
        return folders, scopes, chosen | {"folder": self.root / "stores", "recursive": True}

    def _command(self, name, *arguments, may_kill=True, beside=SCOPES, writes_to=None, then=None, **options):
        """Run a command, and return True if it reports success.

        It is either killed at a random write, or a worker of the scopes `beside` saves at a random moment. After that
        save, `then` is called.
        """
        options |= {} if name == "backup" else {"key": self.key}
        self.log[-1] += f"\n    {name} {arguments} { {key: it for key, it in options.items() if key != 'key'} }"

        def run(hook):
            with hooked(self.location, hook) as backend:
                report = getattr(maintenance, name)(backend, *arguments, **options)
            self.log[-1] += f" -> {report.ok} {getattr(report, 'findings', '')}"
            return report.ok

        def run_until_killed(hook):
            for function in ("replace", "unlink", "link"):
                real = getattr(os, function)
                setattr(os, function, lambda *args, real=real, **more: hook("file", "before") or real(*args, **more))
            sys.exit(0 if run(hook) else NOT_DONE)

        def save():
            self._observe()
            for _ in range(2 * bool(beside)):
                self._save(self.random.choice(writes_to or self.stores), self.random.choice(beside))
            self.seen["saves beside a command"] += bool(beside)
            return then and then()

        if may_kill and self.random.random() < self.kills:
            with forked(lambda it=At(die, self.random.randrange(6), [*WRITES, "file"]): run_until_killed(it)) as jobs:  # noqa: B008
                [code] = exit_codes(jobs)
            self.log[-1] += f" -> exit code {code}"
            assert code in (0, NOT_DONE, -signal.SIGKILL)
            self.seen["kills"] += code < 0
            is_done = code == 0
        else:
            is_done = run(At(save, self.random.randrange(24), [*WRITES, "get", "page"]))
        self._observe()
        self.seen[f"{name} done"] += is_done
        return is_done
