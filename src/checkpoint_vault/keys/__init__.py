"""Key providers: where a root key lives."""

from .aws import AwsKmsKey
from .azure import AzureKeyVaultKey
from .env import EnvKey
from .file import FileKey
from .gcp import GcpKmsKey
from .hashicorp import HashiCorpVaultKey
from .os_keyring import KeyringKey
from .passphrase import PassphraseKey
from .protocol import KeyProvider

__all__ = [
    "AwsKmsKey",
    "AzureKeyVaultKey",
    "EnvKey",
    "FileKey",
    "GcpKmsKey",
    "HashiCorpVaultKey",
    "KeyProvider",
    "KeyringKey",
    "PassphraseKey",
]
