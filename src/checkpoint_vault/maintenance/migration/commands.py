"""The entry points of `migrate`: `migrate` takes folders or `--app`, and `migrate_storage` takes wrappers."""

import importlib
import os
import sys
from collections.abc import Iterable
from typing import Any, Unpack

from ...errors import SetupError
from ...options import Settings
from ...stores import VaultedCheckpointStorage, Wrapper
from ...vault import Vault
from ..access import Target, command
from ..scopes import names_in
from ..stored import Folders, Reach, StoreOptions, with_wrappers
from .report import MigrateReport
from .run import Migration
from .writers import Writers


@command("migrate", count="migrated_count")
def migrate(
    vault: Target,
    folder: Folders = None,
    *,
    stopped: bool = False,
    encrypt_state: bool | None = None,
    imports: Iterable[str] = (),
    files: bool = False,
    dry_run: bool = True,
    **options: Unpack[StoreOptions],
) -> MigrateReport:
    """Rewrite each document as its wrapper would write it now, in place.

    This encrypts unprotected documents, upgrades format 1, and re-encrypts under the current key. Wrappers with
    `write_unprotected=True` get their documents decrypted. It is safe to kill a migration and to run it again.

    Args:
        scope: A folder's unprotected documents get this scope, if no other scope uses the folder.
        stopped: Confirms that no worker writes to the stores. Every store but a folder or Redis needs this.
        encrypt_state: For folders: `False` if their wrappers have `encrypt_state=False`.
        imports: For folders: modules to import. The classes that they define or register may then be unpickled.
        files: `folder` is the root of a `FileSystemAgentFileStore`, and every text file in it is that store's. The
            folders of a `FileMemoryProvider` are recognised without this.
    """
    reach, modules = Reach(folder, **options), _import(imports)
    reach.require_stores()
    if not reach.folders and (encrypt_state is not None or files):
        raise SetupError("--encrypt-state and --files describe a FOLDER. With --app, each wrapper's options apply.")
    allowed = [name for module in modules for name in _types_of(module)]
    settings = Settings.of({"encrypt_state": encrypt_state is not False, "allowed_checkpoint_types": allowed})
    with reach.survey(vault, recursive=not files, asks_all=True) as survey:
        for source in survey.folders if files else ():
            source.holds_text |= not source.protectors
        return Migration(survey, Writers(survey, settings), dry_run=dry_run, stopped=stopped).run()


@command("migrate", count="migrated_count")
async def migrate_storage(
    wrapper: object,
    storage: Any = None,
    workflow_names: Iterable[str] = (),
    *,
    dry_run: bool = True,
    stopped: bool = False,
    **options: Any,
) -> MigrateReport:
    """Do what `migrate` does, for the store and the scope of a wrapper, or of each wrapper in a list.

    It can also be called as `migrate_storage(vault, storage, workflow_names, **options)`, where `options` are a
    wrapper's. It then migrates those workflows' checkpoints in a storage that has no wrapper. Stop the workers first.
    """
    names = names_in(workflow_names)
    if isinstance(wrapper, Vault) and storage is not None and not isinstance(storage, Wrapper):
        wrapper, stopped = VaultedCheckpointStorage(storage, wrapper, private_files=not dry_run, **options), True
    elif storage is not None or options:
        raise SetupError("Give migrate_storage a wrapper, or a vault, a bare storage and the workflows' names.")
    return await with_wrappers(
        wrapper,
        lambda survey: Migration(survey, Writers(survey), dry_run=dry_run, stopped=stopped, workflows=names).run(),
        names,
    )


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
    names = names_in(modules)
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
