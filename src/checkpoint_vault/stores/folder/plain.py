"""Decides whether a file store keeps its documents as this package expects, so that its files may be used directly."""

import asyncio
import tempfile
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

Probe = Callable[[Path], Awaitable[bool]]
"""Saves a sample in an empty folder through the framework's public methods, and says if its file is as expected."""

_verdicts: dict[tuple[object, ...], bool] = {}


def is_plain(wrapped: object, base: type, probe: Probe) -> bool:
    """Return True if `wrapped` replaces no member of `base`, computes no path, and `base` passes the probe."""
    members = {name for name in vars(base) if not name.startswith(("__", "_abc_"))}
    added = {name for cls in type(wrapped).__mro__ if cls not in base.__mro__ for name in vars(cls)}
    replaced = members & {*added, *vars(wrapped)} or added & {*vars(wrapped), "storage_path", "__getattribute__"}
    return isinstance(wrapped, base) and not replaced and _passes(base, probe)


def _passes(base: type, probe: Probe) -> bool:
    """Run the probe once in a process, and again if a member of the class is patched."""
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
        except OSError:  # a full or read-only disk must not give this worker's folders other identities than the rest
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
    """Return the path and the content of the one file under a probe's folder. Raises `ValueError` for none or more."""
    [path] = (path for path in folder.rglob("*") if path.is_file())
    return path.relative_to(folder).as_posix(), path.read_bytes()
