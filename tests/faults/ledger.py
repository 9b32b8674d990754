"""A vault with a folder of checkpoints and one of sessions, and a ledger of what they must hold."""

import asyncio
import contextlib
import itertools
import os

from agent_framework import AgentSession, FileCheckpointStorage, FileSessionStore, SecretString
from agent_framework.exceptions import WorkflowCheckpointException

from checkpoint_vault import Vault, VaultedCheckpointStorage, VaultedSessionStore, VaultError
from tests.support.data import checkpoint, holds

SOAK = os.environ.get("SOAK", "0") not in ("", "0")
CANARY = "canary7Q2x"
KINDS = ("checkpoint", "checkpoint-encrypted", "session", "session-encrypted")
ABSENT = 0


def scale(short, soak):
    return soak if SOAK else short


def names(label, count=1):
    """A name tells whether it is a checkpoint or a session, and the mode that it is saved in."""
    return [f"{kind}-{label}{number}" for number in range(count) for kind in KINDS]


def is_session(name):
    return name.startswith("session")


def state_of(name, version, wrap=SecretString):
    """A secret, a copy of it, and in a checkpoint a pickle that holds it. A negative version has no secret."""
    if version < 0:
        return {"version": version}
    secret = f"{CANARY}-{name}-{version}-9fK3"
    state = {"version": version, "api_key": wrap(secret), "header": f"Bearer {secret}"}
    return state if is_session(name) else state | {"pair": (1, wrap(secret))}


def revealed(value):
    if isinstance(value, dict | tuple):
        return {key: revealed(item) for key, item in (value.items() if isinstance(value, dict) else enumerate(value))}
    return type(value), value.get_secret_value() if isinstance(value, SecretString) else value


def cleartext_in(*folders):
    """Temporary files and journals count. Workers may be removing files meanwhile."""
    found = []
    for folder in folders:
        for parent, _, files in os.walk(folder):
            for path in (os.path.join(parent, name) for name in files):
                with contextlib.suppress(FileNotFoundError), open(path, "rb") as file:
                    found += [path] * holds(file.read(), CANARY.encode())
    return found


class Stores:
    """Checkpoints and sessions under `folder`, as names with a version. Without a vault, nothing is wrapped."""

    def __init__(self, vault, folder, wrap=SecretString, **options):
        self.vault, self._wrap = vault, wrap
        storage, store = FileCheckpointStorage(folder / "checkpoints"), FileSessionStore(folder / "sessions")
        self.storages, self.stores = [storage] * 2, [store] * 2
        if vault is not None:
            self.storages = [VaultedCheckpointStorage(storage, vault, encrypt_state=on, **options) for on in (0, 1)]
            self.stores = [VaultedSessionStore(store, vault, encrypt_state=on, **options) for on in (0, 1)]

    def wrapper(self, name, encrypt=None):
        return (self.stores if is_session(name) else self.storages)["encrypted" in name if encrypt is None else encrypt]

    async def write(self, name, version, encrypt=None):
        """Writing `ABSENT` deletes."""
        wrapper, state = self.wrapper(name, encrypt), state_of(name, version, self._wrap)
        if version == ABSENT:
            await wrapper.delete(name)
        elif is_session(name):
            session = AgentSession(session_id=name)
            session.state = state
            await wrapper.set(name, session)
        else:
            await wrapper.save(checkpoint(name, state))

    async def read(self, name, encrypt=None):
        """Return the stored version, having checked every value and type in it."""
        wrapper = self.wrapper(name, encrypt)
        try:
            loaded = await (wrapper.get if is_session(name) else wrapper.load)(name)
        except WorkflowCheckpointException as error:
            if isinstance(error, VaultError) or "No checkpoint found" not in str(error):
                raise
            loaded = None
        if loaded is None:
            return ABSENT
        version = loaded.state["version"]
        assert revealed(loaded.state) == revealed(state_of(name, version, self._wrap)), f"{name} has wrong values"
        return version


class Site:
    def __init__(self, root):
        self.root, self.key = root, f"file:{root / 'keys' / 'root.key'}"
        self.vault_path, self.data = root / "vault" / "vault.db", root / "data"
        self.folders = [self.data / "checkpoints", self.data / "sessions"]

    @contextlib.contextmanager
    def open(self, location=None, key=None, create=False, **options):
        with Vault(location or self.vault_path, key=key or self.key, create=create) as vault:
            yield Stores(vault, self.data, **options)

    def cleartext(self):
        return cleartext_in(self.vault_path.parent, self.data)


class Ledger:
    """The versions that each name may have: one after an acknowledged write, and either after a failed one."""

    def __init__(self, site, first=()):
        self.site, self.possible = site, {}
        self._versions = itertools.count(1)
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

        assert asyncio.run(load_all(Stores(vault, self.path, str, private_files=False))) == {1}
        return len(old)
