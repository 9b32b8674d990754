"""Ready-made config sources. Each reads only the names that it is given."""

import functools
import os
import re
from collections.abc import Awaitable, Callable
from pathlib import Path

from .._files import user_path
from .._text import decode_saved
from ..errors import SetupError
from ..keys.os_keyring import read_keyring
from .source import CACHE_SECONDS, Cache, ConfigSource, ConfigValue


class EnvSource(ConfigSource):
    """Reads an environment variable directly, with no thread and no cache."""

    def __init__(self) -> None:
        pass

    async def value(self, name: str, *, fresh: bool) -> str | None:
        return os.environ.get(name) or None


def from_env(*names: str) -> dict[str, ConfigSource]:
    """Return config sources that read the environment variables `names` at every save and load."""
    return dict.fromkeys(names, EnvSource())


def from_files(folder: str | os.PathLike[str], *names: str) -> dict[str, ConfigSource]:
    """Return config sources that read `folder/<name>` at every save and load.

    This suits the secret files that Docker and Kubernetes mount. A byte order mark, final line ends and final blank
    lines are removed from text. A file that is not text is returned as bytes, unchanged.
    """
    root = Path(user_path(folder, "The folder's path")).absolute()
    if not root.is_dir():
        raise SetupError(f"The folder of secret files {root} does not exist. Check the path and the mount.")
    if any(Path(name).name != name or name == ".." for name in names):
        raise SetupError("A config name for from_files must be a file's name, with no folder in it.")
    return from_callable(lambda name: _read_file(root / name), *names, cache_seconds=0)


def from_keyring(
    service: str, *names: str, cache_seconds: float = CACHE_SECONDS, timeout: float = 5
) -> dict[str, ConfigSource]:
    """Return config sources that read the OS keyring's entries for `service`, with each name as the user name.

    A read, including any prompt to unlock the keyring, may take `timeout` seconds. Saves reuse a value for
    `cache_seconds`.
    """
    return from_callable(lambda name: read_keyring(service, name, timeout=timeout), *names, cache_seconds=cache_seconds)


def from_callable(
    read: Callable[[str], ConfigValue | Awaitable[ConfigValue]], *names: str, cache_seconds: float = CACHE_SECONDS
) -> dict[str, ConfigSource]:
    """Return config sources that call `read(name)`, which may be a plain or an async function.

    Every load calls it. Saves reuse its last result for `cache_seconds`.
    """
    if not names:
        raise SetupError("A config source needs the names to read. Pass them after its first argument.")
    return {name: ConfigSource(functools.partial(read, name), Cache(cache_seconds)) for name in names}


def _read_file(path: Path) -> str | bytes | None:
    try:
        data = path.read_bytes()
    except FileNotFoundError:
        return None
    except OSError as error:
        raise SetupError(f"{path}: {error.strerror}. Check the file and its mode.") from None
    try:
        text = decode_saved(data)
    except UnicodeDecodeError:
        return data
    value = text.rstrip()
    return value + re.split(r"[\r\n]", text[len(value) :], maxsplit=1)[0]
