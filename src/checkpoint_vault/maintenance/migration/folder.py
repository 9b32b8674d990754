"""Migrates the files in a folder."""

import asyncio
import contextlib
import importlib
import os
import stat
import sys
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from ..._files import TEMPORARY_PREFIX, sync, why_wide
from ...detect import limits
from ...errors import RootKeyError, SetupError, UnprotectableError, VaultError, VaultUnavailableError
from ...stores import (
    SUFFIXES,
    make_file_private,
    make_folder_private,
    open_regular,
)
from ...vault import Keys, Vault
from ..access import Progress, Target, command
from ..records import Problem, known_values
from ..scanning import scan
from ..stored.walk import FolderPath, Type, require_folder, walk
from .agent_files import history_rewrite, text_files, text_rewrite, todos_rewrite
from .documents import rewrite_of
from .report import MigrateReport
from .rewrite import Migration, credentials_to_remember

_LEFTOVER = (
    "It holds cleartext and is not a checkpoint, session, history, todo list or memory that can be rewritten. If it is "
    "a file store's, migrate that store's own folder with --files. Otherwise move it out of the folder."
)
_NOT_TEXT = (
    "It is a {} file, and is left as it is. Use --files only on a file store's own folder. If the file does belong to "
    "that store, read it and write it through VaultedFileStore."
)


@command("migrate", count="migrated", instead="migrate_storage")
def migrate(
    vault: Target,
    folder: FolderPath,
    *,
    key: Keys | None = None,
    encrypt_state: bool = False,
    imports: Iterable[str] = (),
    allowed_checkpoint_types: Iterable[str] = (),
    scope: str = "",
    files: bool = False,
    dry_run: bool = True,
    progress: Progress | None = None,
) -> MigrateReport:
    """Move the secrets that `scan` finds in a folder's stored files into the vault, and make the files private.

    Each rewritten file is checked before it atomically replaces the old one. It is safe to kill a migration and run it
    again.

    Args:
        vault: An open `Vault` or a location.
        folder: A store's folder. Folders inside it are migrated too.
        key: The root key, if `vault` is a location.
        encrypt_state: Rewrite every file as `encrypt_state=True` would save it.
        imports: Modules to import. The classes that they define or register may then be unpickled.
        allowed_checkpoint_types: More `"module:qualname"` types that may be unpickled.
        scope: The scope of the wrapper that will load the folder.
        files: `folder` is the root of a `FileSystemAgentFileStore`, and every text file in it is that store's. The
            folders of a `FileMemoryProvider` are recognised without this.
        dry_run: Report, but write nothing.
        progress: Called with the share of the files that is done.
    """
    root, modules = require_folder(folder), _import(imports)
    with contextlib.ExitStack() as stack:
        opened = vault if isinstance(vault, Vault) else stack.enter_context(Vault(vault, key=key, create=False))
        paths = sorted(each.path for each in walk(root, follow_links=False) if each.type is not Type.LINKED_FOLDER)
        texts = text_files(root, paths, is_file_store=files)
        candidates = [path for path in paths if path in texts or (path.suffix in (*SUFFIXES, ".jsonl") and not files)]
        known = known_values(opened)
        known.add_copies(each for data in _contents(candidates) for each in credentials_to_remember(data))
        allowed = {*allowed_checkpoint_types, *(name for module in modules for name in _types_of(module))}
        run = _Migration(Migration(opened, scope, encrypt_state, dry_run, known, allowed, modules), root, texts)
        for path in paths:
            if path.name.startswith(TEMPORARY_PREFIX) and not dry_run:
                with contextlib.suppress(OSError):  # left by a run that was killed; it holds no cleartext
                    path.unlink()
        _outside_event_loop(lambda: run.rewrite(candidates, progress))
        if not dry_run:  # a killed run may not have synced, and a power cut would then bring the cleartext back
            for parent in {path.parent for path in candidates}:
                sync(parent)
        run.sweep()
    return MigrateReport(dry_run, run.migrated, run.unchanged, list(run.failed.values()), run.tightened)


class _Migration:
    """Rewrites the files of one `migrate` run, and collects the results for its report."""

    def __init__(self, migration: Migration, root: Path, texts: dict[Path, Path]) -> None:
        self.migrated: list[str] = []
        self.unchanged = 0
        self.failed: dict[str, Problem] = {}
        self.tightened: list[str] = []
        self._migration, self._root, self._texts = migration, root, texts
        self._folders: set[Path] = set()

    def rewrite(self, paths: list[Path], progress: Progress | None) -> None:
        for done, path in enumerate(paths, 1):
            try:
                self._rewrite(path)
            except (VaultUnavailableError, RootKeyError):
                raise
            except VaultError as error:
                self._fail(str(path), str(error))
            except OSError as error:
                if os.path.lexists(path):
                    self._fail(str(path), f"{error.strerror}. Fix that, and run migrate again.")
            if progress is not None:
                progress(done / len(paths))

    def sweep(self) -> None:
        """Scan the folder, tighten permissions, and add to `failed` what is unreadable or still has cleartext."""
        report = scan(self._root, vault=self._migration.vault)
        due = set(self.migrated) if self._migration.dry_run else set()
        for finding in report.findings:
            if finding.kind == "wide-mode":
                self._tighten(Path(finding.file))
            elif finding.file not in due:
                self._fail(finding.file, _LEFTOVER)
        for folder in sorted(self._folders):  # a scan looks only at the folders that have files in them
            if str(folder) not in self.tightened and why_wide(folder):
                self._tighten(folder)
        for unreadable in report.unreadable:
            self._fail(unreadable.file, f"It cannot be searched: {unreadable.reason}. Fix that, or move it away.")

    def _rewrite(self, path: Path) -> None:
        before, data = path.lstat(), _read(path)
        file = (self._migration, path, before, data)
        recognised = rewrite_of(*file) or history_rewrite(*file) or todos_rewrite(*file, self._root)
        found = text_rewrite(*file, self._texts[path]) if path in self._texts else recognised
        if found is None:
            return  # the final scan reports the file if it holds cleartext
        rewrite, is_encrypted = found
        self._folders.update(folder for folder in path.parents if folder.is_relative_to(rewrite.root))
        if not rewrite.holds_credential() and (is_encrypted or not self._migration.encrypt_state):
            self.unchanged += 1
            return
        if recognised and rewrite.is_text:  # it would no longer load from its own store
            raise UnprotectableError(_NOT_TEXT.format(recognised[0].kind))
        if not stat.S_ISREG(before.st_mode) or before.st_nlink > 1:
            raise UnprotectableError("It is a link, so its cleartext would stay under the other name. Remove one name.")
        asyncio.run(rewrite.run())
        self.migrated.append(str(path))

    def _tighten(self, path: Path) -> None:
        try:
            if why_wide(path) and not self._migration.dry_run:
                (make_folder_private if path.is_dir() else make_file_private)(path)
        except FileNotFoundError:
            return
        except (OSError, SetupError) as error:
            self._fail(
                str(path),
                f"Other users can access it, and it cannot be made private. {getattr(error, 'strerror', error)}",
            )
        else:
            self.tightened.append(str(path))

    def _fail(self, subject: str, detail: str) -> None:
        self.failed.setdefault(subject, Problem("not-migrated", subject, detail))


def _outside_event_loop(work: Callable[[], None]) -> None:
    """Call `work` where it can use `asyncio.run`: in this thread, or in a new one if an event loop is running here."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(work).result()
    return work()


def _read(path: Path) -> bytes:
    with open_regular(path) as file:
        return file.read() if os.fstat(file.fileno()).st_size <= limits.MAX_FILE_BYTES else b""


def _contents(paths: list[Path]) -> Iterator[bytes]:
    for path in paths:
        with contextlib.suppress(OSError):
            yield _read(path)


def _types_of(module: str) -> list[str]:
    """Return the `"module:qualname"` of each class that an imported module defines, including nested classes."""
    names, pending = [], list(vars(sys.modules[module]).values())
    while pending:
        cls = pending.pop()
        if isinstance(cls, type) and cls.__module__ == module and f"{module}:{cls.__qualname__}" not in names:
            names.append(f"{module}:{cls.__qualname__}")
            pending += vars(cls).values()
    return names


def _import(modules: Iterable[str]) -> list[str]:
    """Import the modules and return their names. Raises `SetupError` if an import fails.

    The working directory is searched too, last, because an installed command does not have it on `sys.path`.
    """
    names = [modules] if isinstance(modules, str) else list(modules)
    sys.path.append(here := os.getcwd())
    try:
        for name in names:
            importlib.import_module(name)
    except Exception as error:
        raise SetupError(
            f"The module {name!r} cannot be imported ({type(error).__name__}). Run migrate in the application's own "
            "environment and folder."
        ) from error
    finally:
        del sys.path[len(sys.path) - 1 - sys.path[::-1].index(here)]
    return names
