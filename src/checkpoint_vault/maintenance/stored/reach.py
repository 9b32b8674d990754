"""Builds a command's `Survey`: from folders and `--app` for a blocking command, or from wrappers for an async one.

The commands' own logic is ordinary blocking code. Each call on a wrapped store is handed to that store's event loop.
"""

import asyncio
import contextlib
import contextvars
import inspect
import threading
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from ...errors import SetupError, VaultError, raise_detached
from ...stores import Protector
from ...vault import Keys, Vault, application_scope, records_of
from ..access import Progress, Target, opened_protectors, unlocked
from ..records import in_scope
from .survey import Survey

R = TypeVar("R")

App = Callable[[Vault, str], object]
"""A function, plain or async, that takes the vault and a scope, and returns the application's wrappers for it."""


@contextlib.contextmanager
def surveyed(
    vault: Target,
    key: Keys | None,
    folders: Iterable[Path],
    *,
    recursive: bool,
    app: App | None = None,
    scope: str | None = None,
    progress: Progress | None = None,
) -> Iterator[Survey]:
    """Open the vault, and yield a `Survey` of the documents in `folders` and in the wrappers that `app` returns.

    `app` is called for `scope`, or by default for each scope that has records. The wrappers are closed on exit.
    """
    with contextlib.ExitStack() as stack:
        if app is None:
            survey = Survey(stack.enter_context(unlocked(vault, key)))
        else:
            _require_no_loop()
            opened = vault if isinstance(vault, Vault) else stack.enter_context(Vault(vault, key=key, create=False))
            survey = Survey(records_of(opened))
        for folder in folders:
            survey.add_folder(folder, recursive=recursive)
        if app is not None or survey.sources:
            survey.read_labels(lambda its: app is not None if scope is None else in_scope(its, scope), progress)
        if app is not None:
            run = stack.enter_context(asyncio.Runner()).run
            scopes = sorted({application_scope(label.owner.scope) for label in survey.labels.values()})
            wrappers: list[object] = []
            stack.callback(lambda: run(_close(wrappers)))
            asked = scopes if scope is None else [scope]
            survey.add_wrappers(
                [its for each in asked for its in run(_protectors_from(app, opened, each, wrappers))], run
            )
        yield survey


def require_stores(folders: list[Path], app: App | None, scope: str | None, *, at_least_one: bool = False) -> None:
    """Check the arguments that choose a command's stores.

    Raises `SetupError` if `at_least_one` store is needed and none is given. Also raises it if `scope` comes with
    folders or without `app`, because `scope` limits only the stores of `app`.
    """
    if at_least_one and not folders and app is None:
        raise SetupError("Give a store's FOLDER, or --app (`folder` or `app` in Python).")
    if scope is not None and (folders or app is None):
        raise SetupError("--scope chooses among the stores of --app. Give it with --app, and without a folder.")


async def with_wrappers(wrappers: object, plan: Callable[[Survey], R]) -> R:
    """Survey the wrappers' stores, call `plan` with the survey in a worker thread, and return its result.

    If the caller is cancelled, `plan` stops at its next call on a store.
    """
    protectors, loop, stopped = await opened_protectors(wrappers), asyncio.get_running_loop(), threading.Event()
    scopes = {protector.scope for protector in protectors}

    def run(call: Coroutine[Any, Any, Any]) -> Any:
        if stopped.is_set():
            call.close()
            raise asyncio.CancelledError
        return asyncio.run_coroutine_threadsafe(call, loop).result()

    def work() -> R:
        survey = Survey(records_of(protectors[0].vault))
        survey.read_labels(scopes.__contains__, None)
        survey.add_wrappers(protectors, run)
        return plan(survey)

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


def names_in(workflow_names: Iterable[str]) -> list[str]:
    """Return one workflow name, or several, as a list without duplicates."""
    return [workflow_names] if isinstance(workflow_names, str) else list(dict.fromkeys(workflow_names))


async def _protectors_from(app: App, vault: Vault, scope: str, to_close: list[object]) -> list[Protector[Any]]:
    """Call `app` for one scope, and return the protectors of the wrappers that it returns.

    The wrappers are added to `to_close`. If a wrapper's `scope` is a function, it is called now, while the context that
    `app` set up still applies.
    """
    try:
        given = app(vault, scope)
        given = await given if inspect.isawaitable(given) else given
        wrappers = list(given) if isinstance(given, Iterable) else [given]
    except VaultError:
        raise
    except Exception as error:
        raise_detached(
            SetupError(
                f"The --app function raised {type(error).__name__} for the scope {scope!r}. Its text is withheld, as "
                "it may hold a password. The function takes (vault, scope), and returns that scope's wrappers."
            )
        )
    to_close += wrappers
    protectors = await opened_protectors(wrappers) if wrappers else []
    for protector in protectors:
        _require_match(protector, vault, scope)
    return protectors


def _require_match(protector: Protector[Any], vault: Vault, scope: str) -> None:
    if not in_scope(protector.scope, scope):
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
    for wrapper in wrappers:
        with contextlib.suppress(Exception):
            close = getattr(wrapper, "aclose", None) or getattr(wrapper, "close", None)
            if close and inspect.isawaitable(result := close()):
                await result


def _require_no_loop() -> None:
    with contextlib.suppress(RuntimeError):
        asyncio.get_running_loop()
        raise SetupError("`app` runs an event loop of its own. In async code, await the command's `*_storage` form.")
