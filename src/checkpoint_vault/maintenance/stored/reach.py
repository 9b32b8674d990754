"""Builds a command's `Survey`: from folders and `--app` for a blocking command, or from wrappers for an async one.

The commands' own logic is ordinary blocking code. Each call on a wrapped store is handed to that store's event loop.
"""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Callable, Collection, Coroutine, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypedDict, TypeVar

from ...errors import SetupError, VaultError, raise_detached
from ...stores import Protector
from ...vault import Keys, Vault, application_scope, records_of, shared_records_of
from ..access import Progress, Target, opened_protectors, opened_vault
from ..records import Problem
from ..scopes import Names, Scopes
from .source import Run
from .survey import Survey
from .walk import Folders, require_folders

R = TypeVar("R")

App = Callable[[Vault, str], object]
"""A function, plain or async, that takes the vault and a scope, and returns the application's wrappers for it."""

_ASKED = "The --app function was asked for the scopes that have records. Give --scope for a tenant that has none yet."
_NOT_ASKED = (
    "No such scope has records, so the --app function was asked for no store. Check the vault, or give --scope."
)


class StoreOptions(TypedDict, total=False):
    """Keyword arguments shared by most commands that read stores. `maintenance/__init__.py` explains each."""

    key: Keys | None
    app: App | None
    scope: Names
    scope_prefix: Names
    progress: Progress | None


class Reach:
    """The stores and the scopes that a blocking command was given. Raises `SetupError` if one is invalid."""

    def __init__(
        self,
        folders: Folders,
        *,
        key: Keys | None = None,
        app: App | None = None,
        scope: Names = None,
        scope_prefix: Names = None,
        progress: Progress | None = None,
    ) -> None:
        self.folders, self.scopes = require_folders(folders), Scopes.of(scope, scope_prefix)
        self.key, self.app, self.progress = key, app, progress
        self.has_stores = bool(self.folders) or app is not None

    def require_stores(self) -> None:
        if not self.has_stores:
            raise SetupError("Give a store's FOLDER, or --app (`folder` or `app` in Python).")

    @contextlib.contextmanager
    def survey(self, vault: Target, *, recursive: bool = True, asks_all: bool = False) -> Iterator[Survey]:
        """Open the vault, and yield a `Survey` of the folders and of the wrappers that `app` returns.

        `app` is called for each scope that was named, and for each selected scope that has records. With `asks_all`, it
        is called for the other scopes that have records too, to learn which stores they share. The wrappers are closed
        on exit.
        """
        app, scopes = self.app, self.scopes
        with opened_vault(vault, self.key) as opened, _event_loop(has_app=app is not None) as run:
            survey = Survey(opened, scopes, run, self.progress)
            for folder in self.folders:
                survey.add_folder(folder, recursive=recursive)
            wrappers: list[object] = []
            try:
                if app is not None:
                    known = {application_scope(place.scope) for place in survey.places if place.scope in scopes}
                    asked = sorted(known.union(map(application_scope, scopes.named))) or [""] * scopes.is_everything
                    survey.add_wrappers(run(_protectors_from(app, opened, asked, wrappers)))
                    if not asked:
                        survey.unasked = Problem("not-reached", f"the scope {scopes}", _NOT_ASKED)
                    if asks_all:
                        others = {application_scope(place.scope) for place in survey.places}.difference(asked)
                        survey.note_others(run(_protectors_from(app, opened, sorted(others), wrappers)))
                    survey.notes += [_ASKED] if scopes.is_everything and asked != [""] else []
                yield survey
            finally:
                if wrappers:
                    run(_close(wrappers))


async def with_wrappers(wrappers: object, plan: Callable[[Survey], R], workflows: Collection[str] = ()) -> R:
    """Survey the wrappers' stores, call `plan` with the survey in a worker thread, and return its result.

    If a checkpoint storage cannot be listed and has no `ids` function, the checkpoints of `workflows` are read. If the
    caller is cancelled, `plan` stops at its next call on a store.
    """
    protectors, loop, stopped = await opened_protectors(wrappers), asyncio.get_running_loop(), threading.Event()

    def run(call: Coroutine[Any, Any, Any]) -> Any:
        if stopped.is_set():
            call.close()
            raise asyncio.CancelledError
        return asyncio.run_coroutine_threadsafe(call, loop).result()

    def work() -> R:
        survey = Survey(protectors[0].vault, Scopes.of(each.scope for each in protectors), run)
        survey.has_every_store = False
        survey.add_wrappers(protectors, workflows)
        try:
            return plan(survey)
        finally:  # so that this process sees a change at once, and not after five seconds
            shared_records_of(survey.vault).forget()

    # The loop's own executor will not do: the stores need it, and many commands at once would fill it.
    thread = ThreadPoolExecutor(1, "checkpoint-vault-command")
    result = loop.run_in_executor(thread, contextvars.copy_context().run, work)
    thread.shutdown(wait=False)
    try:
        return await asyncio.shield(result)
    except asyncio.CancelledError:
        stopped.set()
        await asyncio.gather(result, return_exceptions=True)
        raise


@contextlib.contextmanager
def _event_loop(*, has_app: bool) -> Iterator[Run]:
    """Yield a function that runs a coroutine on a new event loop.

    If this thread already runs a loop, the new loop runs in another thread. With `has_app`, that case raises
    `SetupError` instead.
    """
    runner = asyncio.Runner(loop_factory=asyncio.new_event_loop)
    if not _is_in_event_loop():
        with contextlib.closing(runner):
            yield runner.run
        return
    if has_app:
        raise SetupError("`app` runs an event loop of its own. In async code, await the command's `*_storage` form.")
    with ThreadPoolExecutor(1) as thread:
        try:
            yield lambda call: thread.submit(runner.run, call).result()
        finally:
            thread.submit(runner.close).result()


def _is_in_event_loop() -> bool:
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        return False
    return True


async def _protectors_from(app: App, vault: Vault, scopes: list[str], to_close: list[object]) -> list[Protector[Any]]:
    """Call `app` for each scope, and return the protectors of the wrappers that it returns.

    The wrappers are added to `to_close`. If a wrapper's `scope` is a function, it is called at once, while the context
    that `app` set up still applies.
    """
    protectors = []
    for scope in scopes:
        try:
            given = app(vault, scope)
            given = await given if inspect.isawaitable(given) else given
            wrappers = list(given) if isinstance(given, Iterable) else [given]
        except VaultError:
            raise
        except Exception as error:
            raise_detached(
                SetupError(
                    f"The --app function raised {type(error).__name__} for the scope {scope!r}. Its text is withheld, "
                    "as it may hold a password. The function takes (vault, scope), and returns that scope's wrappers."
                )
            )
        to_close += wrappers
        for protector in await opened_protectors(wrappers) if wrappers else []:
            _require_match(protector, vault, scope)
            protectors.append(protector)
    return protectors


def _require_match(protector: Protector[Any], vault: Vault, scope: str) -> None:
    if application_scope(protector.scope) != scope:
        raise SetupError(
            f"Asked for the scope {scope!r}, the --app function returned a {protector.store.kind} wrapper of the scope "
            f"{protector.scope!r}. Pass `scope=scope` to every wrapper."
        )
    if records_of(protector.vault).header.vault_id != records_of(vault).header.vault_id:
        raise SetupError("The --app function returned a wrapper on another vault. Use the vault that it is given.")


async def _close(wrappers: list[object]) -> None:
    """Close the stores' connections while their event loop still runs.

    Errors are ignored, because the command's result no longer depends on the stores.
    """
    for wrapper in {id(each): each for each in wrappers}.values():
        with contextlib.suppress(Exception):
            close = getattr(wrapper, "aclose", None) or getattr(wrapper, "close", None)
            if close and inspect.isawaitable(result := close()):
                await result
