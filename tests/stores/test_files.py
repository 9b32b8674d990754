"""A wrapped file store, held against the bare one."""

import asyncio
import enum
import os

import pytest
from agent_framework import FileSystemAgentFileStore, InMemoryAgentFileStore

from checkpoint_vault import IntegrityError, SetupError, VaultedFileStore
from checkpoint_vault.stores.folder.folder import ID_FILE
from tests.support.data import MARKER, mode
from tests.support.platforms import is_private, needs_pipes, needs_posix

from .places import Files, MemoryFiles, github_token

TOKEN = github_token()


@pytest.fixture(params=[Files, MemoryFiles], ids=lambda place: place.__name__)
async def place(request):
    async with request.param(request).connected() as connected:
        yield connected


async def outcome(work):
    try:
        result = await work
    except Exception as error:
        return type(error)
    return sorted(map(repr, result)) if isinstance(result, list) else result


@pytest.mark.parametrize("scope", ["", "acme"])
async def test_every_call_answers_as_on_the_bare_store(place, tmp_path, vault, scope, encrypt_state):
    knows_directories = hasattr(place.bare, "delete_directory")  # core 1.19 does not tell them from files
    directories = ("a/b", "c/d", "none", "", "../up") if knows_directories else ()
    clashes = ("a/b", "empty/under") if knows_directories else ()
    steps = [
        lambda store: store.list_children(),
        lambda store: store.write("a/b/Login.md", f"first\r\ntoken {TOKEN}\nlast\n"),
        lambda store: store.write("empty", ""),
        lambda store: store.write("header.txt", f'\ufeff{{"{MARKER}": broken\n  text '),
        *(lambda store, path=path: store.read(path) for path in ("empty", "header.txt", "a", "none", "../up", "")),
        *(lambda store, path=path: store.read(path) for path in (" a\\b//Login.md", "a/b/login.md")),
        lambda store: store.write("a/b/Login.md", TOKEN, overwrite=False),
        *(lambda store, path=path: store.write(path, TOKEN) for path in (*clashes, "../up", "/top", "a/")),
        lambda store: store.search("", "gh._|last", recursive=True),
        lambda store: store.search("a", ".", "*.md", recursive=True),
        lambda store: store.search("", "vault:|record|[0-9a-f]{32}$"),
        lambda store: store.search("", "("),
        lambda store: store.find_matching_files("", TOKEN, recursive=True),
        lambda store: store.create_directory("c/d/"),
        lambda store: store.create_directory(""),
        lambda store: store.list_children(),
        *(lambda store, path=path: store.delete_directory(path) for path in directories),
        *(lambda store, path=path: store.file_exists(path) for path in ("empty", "a", "../up")),
        *(lambda store, path=path: store.delete(path) for path in ("a", "none", "../up", "empty", "header.txt")),
        lambda store: store.delete("a/b/Login.md"),
    ]
    bare = FileSystemAgentFileStore(tmp_path / "bare") if type(place) is Files else InMemoryAgentFileStore()
    store = place.wrap(vault, scope=scope, encrypt_state=encrypt_state)

    assert [await outcome(step(store)) for step in steps] == [await outcome(step(bare)) for step in steps]


async def test_in_readable_mode_plain_text_stays_plain(place, vault):
    store = place.wrap(vault, encrypt_state=False)
    await asyncio.gather(*(store.write("note.md", f"{number} {TOKEN}") for number in range(5)))
    assert TOKEN not in await place.bare.read("note.md")

    await store.write("note.md", "nothing to hide\n")

    assert await place.bare.read("note.md") == "nothing to hide\n"


async def test_only_text_is_written(place, vault, encrypt_state):
    store = place.wrap(vault, encrypt_state=encrypt_state)
    await store.write("state", enum.Enum("State", {"DONE": "done"}, type=str).DONE)
    for content in (b"bytes", None):
        with pytest.raises(TypeError):
            await store.write("state", content)
    assert await store.read("state") == "done"


async def test_deleting_a_directory_with_its_files(vault):
    class Recursive(InMemoryAgentFileStore):
        async def delete_directory(self, path):
            for name in await self.find_matching_files(path, "", recursive=True):
                await self.delete(f"{path}/{name}")
            return True

    store = VaultedFileStore(Recursive(), vault)
    await store.write("kept", TOKEN)
    for path in ("a/One", "a/b/two"):
        await store.write(path, TOKEN)

    assert await store.delete_directory("a")
    assert (await store.read("a/b/two"), await store.read("kept")) == (None, TOKEN)


async def test_a_store_that_tells_cases_apart(vault, encrypt_state):
    class CaseSensitive(InMemoryAgentFileStore):
        async def write(self, path, content, *, overwrite=True):
            await super().write(path.encode().hex(), content, overwrite=overwrite)

        async def read(self, path):
            return await super().read(path.encode().hex())

    store = VaultedFileStore(CaseSensitive(), vault, encrypt_state=encrypt_state)
    await store.write("Note", TOKEN)
    await store.write("note", "plain")

    assert (await store.read("Note"), await store.read("note")) == (TOKEN, "plain")


async def test_a_moved_or_damaged_file(place, vault, encrypt_state):
    store = place.wrap(vault, encrypt_state=encrypt_state)
    await store.write("ann/note", TOKEN)
    stored = await place.bare.read("ann/note")
    await place.bare.write("bob/note", stored)
    with pytest.raises(IntegrityError, match="another id"):
        await store.read("bob/note")
    assert await store.delete("bob/note")

    await place.bare.write("ann/note", "\ufeff" + stored.replace("\n", "\r\n") + "\r\n")  # as an editor saves it
    assert await store.read("ann/note") == TOKEN
    for damaged in (stored[:40], stored.partition("\n")[2]):
        await place.bare.write("ann/note", damaged)
        with pytest.raises(IntegrityError):
            await store.read("ann/note")


@pytest.mark.parametrize("path", [ID_FILE, f" {ID_FILE.upper()}", f"{ID_FILE}. ", f"sub\\{ID_FILE}", f"{ID_FILE}/x"])
async def test_the_identity_file_is_out_of_reach(folder, vault, path):
    store = VaultedFileStore(FileSystemAgentFileStore(folder), vault)
    await store.write("note", TOKEN)
    identity = (folder / ID_FILE).read_text()

    for change in (store.write(path, "x"), store.create_directory(path)):
        with pytest.raises(ValueError, match="reserved"):
            await change

    assert (await store.read(path), await store.file_exists(path), await store.delete(path)) == (None, False, False)
    assert [entry.name for entry in await store.list_children()] == ["note"]
    assert await store.search("", identity.strip()) == []
    assert (folder / ID_FILE).read_text() == identity


async def test_folders_and_files_are_private(folder, vault):
    store = VaultedFileStore(FileSystemAgentFileStore(folder), vault)
    for text in ("plain", TOKEN):
        await store.write("a/b/note", text)
    await store.create_directory("c/d")
    assert all(map(is_private, (folder, *folder.rglob("*"))))


@needs_posix("modes")
async def test_a_shared_folder_keeps_its_modes(folder, vault, monkeypatch):
    folder.mkdir(0o755)
    (folder / "run.sh").touch(0o755)
    monkeypatch.chdir(folder)
    with pytest.raises(SetupError, match="private_files=False"):
        VaultedFileStore(FileSystemAgentFileStore(folder), vault)
    modes = mode(folder), mode(folder / "run.sh")

    await VaultedFileStore(FileSystemAgentFileStore(folder), vault, private_files=False).write("run.sh", "true")

    assert (mode(folder), mode(folder / "run.sh")) == modes


@needs_pipes
async def test_a_delete_does_not_wait_on_a_named_pipe(folder, vault):
    bare = FileSystemAgentFileStore(folder)
    store = VaultedFileStore(bare, vault)
    await store.write("note", TOKEN)
    os.mkfifo(folder / "pipe")
    try:
        assert await asyncio.wait_for(store.delete("pipe"), 30) == await bare.delete("pipe")
    finally:
        os.close(os.open(folder / "pipe", os.O_RDWR))  # which frees a thread that does wait
