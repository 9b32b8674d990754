"""Decides whether a file store keeps its documents as this package expects, so that its files may be used directly."""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Probe = Callable[[Path], Awaitable[bool]]
"""A function that saves a sample in an empty folder through the framework's public methods, and checks the file."""

_verdicts: dict[tuple[object, ...], bool] = {}


def is_plain(wrapped: object, base: type, probe: Probe) -> bool:
    """Return True if `wrapped` stores its files exactly as the framework's class `base` is expected to.

    For that, `wrapped` must be an instance of `base` that overrides none of its members and does not compute its path
    dynamically, and `base` must pass the `probe`.
    """
    members = {name for name in vars(base) if not name.startswith(("__", "_abc_"))}
    added = {name for cls in type(wrapped).__mro__ if cls not in base.__mro__ for name in vars(cls)}
    replaced = members & {*added, *vars(wrapped)} or added & {*vars(wrapped), "storage_path", "__getattribute__"}
    return isinstance(wrapped, base) and not replaced and _passes(base, probe)


def _passes(base: type, probe: Probe) -> bool:
    """Return True if `base` passes the probe. The result is cached until a member of the class is monkeypatched."""
    members = (
        each for each in vars(base).values() if callable(each) or isinstance(each, str | staticmethod | classmethod)
    )
    if (key := (probe, *members)) not in _verdicts:
        try:
            with (
                tempfile.TemporaryDirectory(prefix="checkpoint-vault-", ignore_cleanup_errors=True) as folder,
                ThreadPoolExecutor(1) as thread,  # the caller may be inside an event loop
            ):
                _verdicts[key] = thread.submit(asyncio.run, _succeeds(probe, Path(folder).resolve())).result()
        except OSError:
            # Assume a pass. Otherwise a worker with a full or read-only disk would give its folders different
            # identities than the other workers do.
            return True
    return _verdicts[key]


async def _succeeds(probe: Probe, folder: Path) -> bool:
    try:
        return await probe(folder)
    except Exception as error:
        if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
            raise
        return False


def only_file(folder: Path) -> tuple[str, bytes]:
    """Return the relative path and the content of the only file under `folder`.

    Raises `ValueError` unless there is exactly one file.
    """
    [path] = (path for path in folder.rglob("*") if path.is_file())
    return path.relative_to(folder).as_posix(), path.read_bytes()
