"""Chooses the `Store` for a history provider."""

from agent_framework import FileHistoryProvider, HistoryProvider

from ..._framework import file_of, has_plain_rows
from ...options import Settings
from ..folder.folder import Folder
from ..folder.plain import is_plain
from .folder import HistoryFolder, probe
from .redis import RedisHistory
from .store import History, defined_by

_REDIS_METHODS = ("get_messages", "save_messages")


def history_store(provider: HistoryProvider, settings: Settings) -> History:
    """Return the `Store` for a provider. Raises `SetupError` for a folder that cannot be made private."""
    if isinstance(provider, FileHistoryProvider):
        path = file_of(provider, FileHistoryProvider, "check").parent
        plain = not hasattr(provider, "clear") and is_plain(provider, FileHistoryProvider, probe)
        return (HistoryFolder if plain else History)(provider, settings, Folder.of(lambda: path, settings))
    is_redis = all(defined_by(provider, method) == "RedisHistoryProvider" for method in _REDIS_METHODS)
    return (RedisHistory if is_redis and has_plain_rows(provider) else History)(provider, settings)
