"""Key providers: where a root key lives."""

from .env import EnvKey
from .file import FileKey
from .os_keyring import KeyringKey
from .protocol import KeyProvider

__all__ = ["EnvKey", "FileKey", "KeyProvider", "KeyringKey"]
