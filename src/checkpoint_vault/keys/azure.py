"""A root key in Azure Key Vault."""

import contextlib
import re
from typing import TYPE_CHECKING, Any, Self

from .._entra import is_sign_in_outage
from .._extras import needs_extra
from ..errors import SetupError, VaultError
from .local import wrong_key
from .remote import DEFAULT_TIMEOUT, SIGN_IN_OUTAGE, RemoteKey
from .urls import check_endpoint, split_address

if TYPE_CHECKING:
    from azure.core.credentials import TokenCredential
    from azure.keyvault.keys import KeyClient

_USAGE = "azurekeyvault://HOST/keys/NAME[/VERSION]"
_KEY_ID = re.compile(r"(https://[^/]+)/keys/([0-9A-Za-z-]{1,127})(?:/([0-9A-Fa-f]{32}))?/?")
_VERSION_SIZE = 32
# The SDK defaults to its newest API version, which sovereign clouds refuse until they support it.
_API_VERSION = "7.4"


class AzureKeyVaultKey(RemoteKey):
    """A root key in Azure Key Vault: an RSA key, with the address `azurekeyvault://HOST/keys/NAME[/VERSION]`.

    `key_id` is that address with `https://` as its scheme.

    Each wrapped key includes the key version that made it, so it still opens after Azure has rotated the key.
    """

    _service = "Azure Key Vault"
    _tag = b"Z1"
    _shape = re.compile(rb"[0-9a-f]{32}.{256,512}", re.DOTALL)

    def __init__(
        self,
        key_id: str,
        *,
        credential: "TokenCredential | None" = None,
        client: "KeyClient | None" = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        match = _KEY_ID.fullmatch(key_id) if isinstance(key_id, str) else None
        if match is None:
            raise SetupError(f"An Azure key is given as {_USAGE}, or to AzureKeyVaultKey as its https:// key id.")
        self._url = check_endpoint(match[1], "The Azure Key Vault address")
        self._key, self._version = match[2], (match[3] or "").lower()
        self._credential = credential
        if client is not None and (credential is not None or client.vault_url.lower().rstrip("/") != self._url):
            raise SetupError("AzureKeyVaultKey takes credential=, or a client= for the same host as the key id.")
        name = f"azurekeyvault{self._url.removeprefix('https')}/keys/{self._key}/{self._version}"
        super().__init__(name.rstrip("/"), client, timeout)
        with needs_extra("azure", "An Azure Key Vault key"):
            import azure.keyvault.keys.crypto
            import tenacity  # noqa: F401

            if client is None and credential is None:
                import azure.identity  # noqa: F401

    @classmethod
    def from_address(cls, rest: str) -> Self:
        """Return the provider for what follows the scheme and its colon in a key address."""
        place, options = split_address(rest, _USAGE, [])
        return cls(f"https://{place}", **options)

    def _connect(self, cleanup: contextlib.ExitStack) -> Any:
        from azure.keyvault.keys import KeyClient

        credential = self._credential or self._default_credential(_default_azure_credential)
        limits: dict[str, Any] = {"connection_timeout": self._timeout, "read_timeout": self._timeout, "retry_total": 1}
        return cleanup.enter_context(KeyClient(self._url, credential, api_version=_API_VERSION, **limits))

    def _may_be_mine(self, body: bytes) -> bool:
        return super()._may_be_mine(body) and body.startswith(self._version.encode())

    def _encrypt(self, client: "KeyClient", plaintext: bytes, context: bytes) -> bytes:
        from azure.keyvault.keys.crypto import KeyWrapAlgorithm

        # The version must be stored with the wrapped key, so look it up first. If the SDK picks the version, its result
        # does not always say which one it used.
        version = self._version or client.get_key(self._key).properties.version or ""
        key = client.get_cryptography_client(self._key, key_version=version)
        return version.encode() + key.wrap_key(KeyWrapAlgorithm.rsa_oaep_256, plaintext).encrypted_key

    def _decrypt(self, client: "KeyClient", body: bytes, context: bytes) -> bytes:
        from azure.core.exceptions import HttpResponseError
        from azure.keyvault.keys.crypto import KeyWrapAlgorithm

        key = client.get_cryptography_client(self._key, key_version=body[:_VERSION_SIZE].decode())
        try:
            return key.unwrap_key(KeyWrapAlgorithm.rsa_oaep_256, body[_VERSION_SIZE:]).key
        except HttpResponseError as error:
            if _bad_parameter(error) and not _bad_version(error):
                raise wrong_key(self._name) from None
            if error.status_code != 404 or not _code(error) or self._version:
                raise
        # The version does not exist. Either the whole key is gone, or the version belongs to another key.
        try:
            client.get_key(self._key)
        except HttpResponseError as error:
            if error.status_code != 403:
                raise
            raise wrong_key(
                self._name, " Or that key does not exist: without the get permission, the two cases look the same."
            ) from None
        raise wrong_key(self._name)

    def _is_transient(self, error: Exception) -> bool:
        from azure.core.exceptions import ServiceResponseError

        status = getattr(error, "status_code", None)
        is_busy = status in (408, 429, 500, 502, 503, 504)
        return is_busy or isinstance(error, ServiceResponseError) or is_sign_in_outage(error)

    def _explain(self, error: Exception) -> VaultError:
        from azure.core.exceptions import ClientAuthenticationError

        status = getattr(error, "status_code", None)
        if is_sign_in_outage(error):
            return self._unavailable(SIGN_IN_OUTAGE)
        if status == 401 or isinstance(error, ClientAuthenticationError):
            return self._denied("no valid credential", "Sign in to Azure, or set its credentials in the environment.")
        if status == 403 and _code(error):
            return self._denied(
                "HTTP 403",
                "Check that the key is enabled, that the firewall lets this machine in, and that the caller may "
                "wrapKey and unwrapKey. Wrapping also needs get, unless the address names a version.",
            )
        if status == 404 and _code(error):
            return self._missing()
        if _bad_version(error):
            return SetupError(
                f"{self._service} refuses the API version for {self._name}. Give client= a KeyClient with an "
                "api_version that this cloud has."
            )
        if status == 400:
            return SetupError(
                f"{self._service} rejected a request for {self._name} (HTTP 400). Check the address, and use an RSA "
                "key that allows wrapKey and unwrapKey."
            )
        return self._unavailable(f"HTTP {status}" if status else type(error).__name__)


def _default_azure_credential() -> "TokenCredential":
    from azure.identity import DefaultAzureCredential

    return DefaultAzureCredential()


def _code(error: Exception) -> object:
    """Return Key Vault's code for the error, or `None` if it has none, as when a proxy answered with 403 or 404."""
    return getattr(getattr(error, "error", None), "code", None)


def _bad_parameter(error: Exception) -> bool:
    """Return True for Key Vault's own `BadParameter` error. A failed sign-in or a proxy can answer 400 too."""
    return (getattr(error, "status_code", None), _code(error)) == (400, "BadParameter")


def _bad_version(error: Exception) -> bool:
    return _bad_parameter(error) and re.search(r"(?i)specified version|api-version", str(error)) is not None
