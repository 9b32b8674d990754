"""A vault with a folder of checkpoints and one of sessions, and a ledger of what they must hold."""

import asyncio
import contextlib
import functools
import itertools
import os
from pathlib import Path

from agent_framework import SecretString

from checkpoint_vault import Vault
from checkpoint_vault._files import create_private
from checkpoint_vault.maintenance import keygen
from tests.faults.kinds import ABSENT, CANARY, EVERY_KIND, kind_of
from tests.support.data import holds

SOAK = os.environ.get("SOAK", "0") not in ("", "0")
EVERY_MODE = [f"{kind}{mode}" for kind in EVERY_KIND for mode in ("", "-readable")]
FOLDER_MODES = [mode for mode in EVERY_MODE if kind_of(mode).is_folder]
SCOPES = ("tenant", "rival")
KINDS = ("checkpoint", "checkpoint-readable", "session", "session-readable")


def scale(short, soak):
    return soak if SOAK else short


def names(label, count=1, kinds=KINDS):
    """A name tells its kind and the mode that it is saved in. One with "tenant" or "rival" has that scope."""
    return [f"{kind}-{label}{number}" for number in range(count) for kind in kinds]


def conversation(session_id, mode=""):
    """What follows "@" in a name is its id in the store, so these three share a session id."""
    return [f"{kind}{mode}-of@{session_id}" for kind in ("session", "history", "todos")]


def made_key(address):
    """Write a key to the file at a `file:` address, and return the address."""
    create_private(Path(address.removeprefix("file:")), keygen().key.encode())
    return address


@functools.lru_cache(256)
def holds_canary(data):
    return holds(data, CANARY.encode())


def cleartext_in(*folders):
    """Temporary files and journals count. Workers may be removing files meanwhile."""
    found = []
    for folder in folders:
        for parent, _, files in os.walk(folder):
            for path in (os.path.join(parent, name) for name in files):
                with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
                    found += [path] * holds_canary(file.read())
    return found


class Stores:
    """The stores under `folder`, each made when it is first needed. Without a vault, nothing is wrapped."""

    def __init__(self, vault, folder, wrap=SecretString, **options):
        self.vault, self._folder, self._wrap, self._options, self._made = vault, folder, wrap, options, {}

    def kind(self, name, scope=None):
        kind, encrypt = kind_of(name), "readable" not in name
        scope = scope or next((each for each in SCOPES if each in name), "")
        if (kind, encrypt, scope) not in self._made:
            options = {"encrypt_state": encrypt, "scope": scope, **self._options}
            self._made[kind, encrypt, scope] = kind(self.vault, self._folder, self._wrap, **options)
        return self._made[kind, encrypt, scope]

    def wrapper(self, name):
        return self.kind(name).store

    async def write(self, name, version, scope=None):
        """Writing `ABSENT` deletes."""
        kind, id_ = self.kind(name, scope), name.rpartition("@")[2]
        await (kind.delete(id_) if version == ABSENT else kind.write(id_, version))

    async def read(self, name, scope=None):
        return await self.kind(name, scope).read(name.rpartition("@")[2])


class Site:
    def __init__(self, root):
        self.root, self.key = root, f"file:{root / 'keys' / 'root.key'}"
        self.vault_path, self.data = root / "vault" / "vault.db", root / "data"
        self.folders = [self.data / "checkpoints", self.data / "sessions"]

    @contextlib.contextmanager
    def open(self, location=None, key=None, create=False, **options):
        with Vault(location or self.vault_path, key=key or self.key, create=create) as vault:
            stores = Stores(vault, self.data, **options)
            for name in KINDS:
                stores.wrapper(name)
            yield stores

    def cleartext(self):
        return cleartext_in(self.vault_path.parent, self.data)


class Ledger:
    """The versions that each name may have: one after an acknowledged write, and either after a failed one."""

    def __init__(self, site, first=()):
        self.site, self.possible = site, {}
        self._versions = itertools.count(2, 2)  # each has a new secret
        with site.open(create=True) as stores:
            asyncio.run(self.write_all(stores, first))

    async def write(self, stores, name, *, delete=False):
        version = ABSENT if delete else next(self._versions)
        self.possible.setdefault(name, {ABSENT}).add(version)
        await stores.write(name, version)
        self.possible[name] = {version}

    async def write_all(self, stores, many):
        for name in many:
            await self.write(stores, name)

    async def check(self, stores):
        for name, possible in self.possible.items():
            version = await stores.read(name)
            assert version in possible, f"{name} is at version {version}, not one of {possible}"
            self.possible[name] = {version}

    def check_afresh(self, **opening):
        """What a new process would see."""
        with self.site.open(**opening) as stores:
            asyncio.run(self.check(stores))
        assert self.site.cleartext() == [], "cleartext was written"


class OldFolder:
    """Checkpoints and sessions that were saved without the wrapper, with their credentials as plain text."""

    def __init__(self, path, count):
        self.path = path
        self._names = [f"{kind}-old{number}" for number in range(count) for kind in ("checkpoint", "session")]
        for name in self._names:
            asyncio.run(Stores(None, path, str).write(name, 1))
        self._original = {file: file.read_bytes() for file in path.rglob("*.json")}
        self.size = len(self._names)
        assert len(cleartext_in(path)) == self.size

    def reset(self):
        for file, data in self._original.items():
            file.write_bytes(data)

    def check(self, vault):
        """Each file is wholly old or wholly new, and loads as it was saved. Return how many are old."""
        old = {str(file) for file, data in self._original.items() if file.read_bytes() == data}
        assert set(cleartext_in(self.path)) == old, "a new or temporary file holds cleartext"

        async def load_all(stores):
            return {await stores.read(name) for name in self._names}

        assert asyncio.run(load_all(Stores(vault, self.path, str, private_files=False, allow_unencrypted=True))) == {1}
        return len(old)
