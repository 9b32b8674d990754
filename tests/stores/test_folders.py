"""The framework's own folders, in which the wrappers write each file themselves."""

import os
import shutil
import stat

import pytest
from agent_framework import FileSystemAgentFileStore

from checkpoint_vault import StorageError, VaultedFileStore
from checkpoint_vault.stores import protector_of
from checkpoint_vault.stores.folder import lock
from checkpoint_vault.stores.folder.folder import folder_identity
from tests.support.platforms import is_private, needs_posix

from . import places
from .places import FOLDERS, github_token, labels

TOKEN = github_token()


@pytest.fixture(params=FOLDERS)
async def place(request):
    async with request.param(request).connected() as connected:
        yield connected


@needs_posix("umask, and no sync of a folder")
async def test_a_file_is_private_and_synced_before_it_gets_its_name(place, vault, encrypt_state, monkeypatch):
    events, store = [], place.wrap(vault, encrypt_state=encrypt_state)
    real = {name: getattr(os, name) for name in ("open", "fsync", "replace")}

    def open_(path, flags, *arguments, **options):
        descriptor = real["open"](path, flags, *arguments, **options)
        if flags & os.O_CREAT:
            events.append(("made", os.fstat(descriptor).st_ino, stat.S_IMODE(os.fstat(descriptor).st_mode)))
        return descriptor

    def fsync(descriptor):
        real["fsync"](descriptor)
        status = os.fstat(descriptor)
        events.append(("synced", status.st_ino, status.st_size if stat.S_ISREG(status.st_mode) else "folder"))

    def replace(source, target):
        events.append(("named", os.stat(source).st_ino))
        real["replace"](source, target)

    for name, spy in (("open", open_), ("fsync", fsync), ("replace", replace)):
        monkeypatch.setattr(os, name, spy)
    umask = os.umask(0)
    try:
        await place.put(store, "one", TOKEN)
    finally:
        os.umask(umask)

    [path] = (path for path in place.folder.rglob("[!.]*") if path.is_file())
    inode, remaining = path.stat().st_ino, iter(events)
    named = [] if place.kind == "history" else [("named", inode)]  # a history is made empty, and then grows
    expected = [("made", inode, 0o600), ("synced", inode, path.stat().st_size), *named]
    assert all(event in remaining for event in [*expected, ("synced", path.parent.stat().st_ino, "folder")]), events


async def test_a_write_waits_for_the_folders_lock_and_a_read_does_not(place, vault, monkeypatch):
    monkeypatch.setattr(lock, "TIMEOUT_SECONDS", 0.05)
    store = place.wrap(vault)
    await place.put(store, "one", "first")
    before = place.stored()

    with protector_of(place.wrap(vault)).store.files.locked():
        for change in filter(None, [lambda *at: place.put(*at, "second"), place.delete]):
            with pytest.raises(StorageError, match="held the lock"):
                await change(store, "one")
        assert await place.get(store, "one") == "first"

    assert place.stored() == before
    await place.put(store, "one", "third")
    assert await place.get(store, "one") == "third"


async def test_a_folder_that_is_emptied_gets_a_new_identity(folder, vault, vault_path):
    store, identities = VaultedFileStore(FileSystemAgentFileStore(folder), vault), set()
    for _ in range(2):
        await store.write("note", TOKEN)
        identities.add(folder_identity(folder))
        shutil.rmtree(folder)
        folder.mkdir(0o700)
    assert (len(identities), {label.place.identity for label in labels(vault_path)}) == (2, identities)


@pytest.mark.parametrize("scope", ["", "acme"])
async def test_a_save_into_a_removed_folder_ends_as_it_does_on_the_bare_store(place, vault, encrypt_state, scope):
    store = place.wrap(vault, encrypt_state=encrypt_state, scope=scope)
    await place.put(store, "one", TOKEN)
    shutil.rmtree(place.folder)
    try:
        await place.put(place.bare, "one", "text")
    except FileNotFoundError:
        with pytest.raises(StorageError, match="FileNotFoundError"):
            await place.put(store, "one", TOKEN)
        assert not place.folder.exists()
    else:
        shutil.rmtree(place.folder)
        await place.put(store, "one", TOKEN)
        assert await place.get(store, "one") == TOKEN
        assert all(map(is_private, [place.folder, *place.folder.rglob("*")]))


class OwnFiles(FileSystemAgentFileStore):
    async def write(self, *arguments, **options):
        await super().write(*arguments, **options)


@needs_posix("no sync of a folder")
@pytest.mark.parametrize("cls", [FileSystemAgentFileStore, OwnFiles])
@pytest.mark.parametrize("private_files", [True, False])
@pytest.mark.parametrize(
    "change", [lambda store: store.write("note", TOKEN), lambda store: store.create_directory("a")]
)
async def test_a_folder_that_is_made_again_is_synced_into_its_parent(
    folder, vault, monkeypatch, cls, private_files, change
):
    store, synced, fsync = VaultedFileStore(cls(folder), vault, private_files=private_files), [], os.fsync
    monkeypatch.setattr("checkpoint_vault.stores.folder.folder._state", lambda _: "an inode that is used again")
    await store.write("note", TOKEN)
    shutil.rmtree(folder)
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append(os.fstat(descriptor).st_ino) or fsync(descriptor))
    await change(store)
    assert folder.parent.stat().st_ino in synced


@pytest.mark.parametrize(
    ("place", "methods"),
    [
        (places.JsonHistory, ["save_messages", "get_messages"]),
        (places.Files, ["write", "read", "delete"]),
        (places.Todos, ["save_state", "load_state"]),
    ],
    indirect=["place"],
)
async def test_a_method_that_the_application_patches_is_called(place, methods, vault, monkeypatch):
    store, calls = place.wrap(vault, scope="acme"), {}
    for name in methods:

        async def traced(self, *arguments, name=name, real=getattr(type(place.bare), name), **options):  # noqa: B008
            calls[name] = repr(arguments)
            return await real(self, *arguments, **options)

        monkeypatch.setattr(type(place.bare), name, traced)

    await place.put(store, "one", TOKEN)
    assert await place.get(store, "one") == TOKEN
    assert all(map(is_private, place.folder.rglob("*")))
    if place.delete:
        await place.delete(store, "one")
    assert (calls.keys(), TOKEN in str(calls)) == (set(methods), False)
