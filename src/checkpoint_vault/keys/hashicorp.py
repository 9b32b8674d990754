"""A root key in the transit engine of HashiCorp Vault or OpenBao."""

import base64
import contextlib
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from .._extras import needs_extra
from .._files import user_path
from .._text import decode_saved, printable, unquote
from ..errors import SetupError, VaultError, WrongKeyError
from .hashicorp_token import TokenRenewer
from .local import wrong_key
from .remote import DEFAULT_TIMEOUT, RemoteKey
from .text import looks_like_key
from .urls import check_endpoint, check_part, join_address, split_address

_NAME = r"\w[\w.-]{0,127}"
_PATH = rf"{_NAME}(?:/{_NAME})*/?"
_OPTIONS = ["mount", "namespace", "scheme", "prefix", "token_file"]
_NOT_FOUND = "encryption key not found"
_SOFT_DELETED = "refusing to use soft-deleted key"  # OpenBao only


class HashiCorpVaultKey(RemoteKey):
    """A root key in the transit engine of HashiCorp Vault or OpenBao.

    Its address is `hashivault://HOST/KEY`, or `hashivault://KEY` at VAULT_ADDR. `client` is an `hvac.Client`.

    Each use reads `token_file` again, or calls `token` if that is a function. The token is renewed in the background
    while this object exists, unless it comes from such a function or from `client`.
    """

    _service = "HashiCorp Vault"
    _tag = b"H1"
    _shape = re.compile(rb"vault:v\d{1,9}:[A-Za-z0-9+/]{1,4000}={0,2}")

    def __init__(
        self,
        key: str,
        *,
        url: str | None = None,
        mount: str = "transit",
        namespace: str | None = None,
        token: str | Callable[[], str] | None = None,
        token_file: str | os.PathLike[str] | None = None,
        client: Any = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        self._key = check_part(key, rf"(?!hv[sbr]\.){_NAME}", "the name of a transit key")
        if looks_like_key(key):
            raise SetupError("hashivault:// takes the name of a transit key, never a key itself.")
        self._mount = check_part(mount, _PATH, "the path of a transit mount").rstrip("/")
        self._namespace = None if namespace is None else check_part(namespace, _PATH, "a namespace")
        self._url = None if url is None else check_endpoint(url, "The HashiCorp Vault address")
        self._token = token
        self._token_file = None if token_file is None else Path(user_path(token_file, "token_file")).absolute()
        if client is not None and (url, namespace, token, token_file) != (None,) * 4:
            raise SetupError("HashiCorpVaultKey takes url=, namespace= and a token, or a client= that holds them.")
        if token is not None and token_file is not None:
            raise SetupError("HashiCorpVaultKey takes token= or token_file=, not both.")
        if re.match(r"hv[sbr]\.", str(token_file)):
            raise SetupError("token_file is the path of a file that holds the token, never the token itself.")
        scheme, _, place = (self._url or "").partition("://")
        host, _, prefix = place.partition("/")
        name = join_address(
            f"hashivault://{host}/{key}" if host else f"hashivault://{key}",
            mount=None if self._mount == "transit" else self._mount,
            namespace=namespace,
            scheme="http" if scheme == "http" else None,
            prefix=prefix,
        )
        self._renewer: TokenRenewer | None = None
        super().__init__(name, client, timeout)
        with needs_extra("hashicorp", "A HashiCorp Vault key"):
            import hvac  # noqa: F401
            import tenacity  # noqa: F401

    @classmethod
    def from_address(cls, rest: str) -> Self:
        """Return the provider for what follows the scheme and its colon in a key address."""
        place, options = split_address(rest, "hashivault://HOST[:PORT]/KEY", _OPTIONS)
        host, _, key = place.rpartition("/")
        if "/" in host or (options.keys() & {"scheme", "prefix"} and not host):
            raise SetupError("The key address must read hashivault://HOST[:PORT]/KEY. Give a mount as ?mount=PATH.")
        url = f"{options.pop('scheme', 'https')}://{host}/{options.pop('prefix', '').strip('/')}"
        return cls(key, url=url if host else None, **options)

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"_renewer": None}

    def _read_token(self) -> str | None:
        try:
            if self._token_file is not None:
                return decode_saved(self._token_file.read_bytes())
            token = self._token() if callable(self._token) else self._token
        except Exception as error:
            source = printable(str(self._token_file or "token="))
            raise self._denied(f"{source} gave {type(error).__name__}", "Check what supplies the token.") from None
        if self._token is not None and not isinstance(token, str):
            raise SetupError("token= is a str, or a plain function that returns one.")
        return token

    def _connect(self, cleanup: contextlib.ExitStack) -> Any:
        import hvac

        url = self._url or check_endpoint(unquote(os.environ.get("VAULT_ADDR", "")), f"VAULT_ADDR, for {self._name},")
        client = hvac.Client(
            url,
            token=self._read_token(),
            namespace=self._namespace or os.environ.get("VAULT_NAMESPACE"),
            verify=os.environ.get("VAULT_CACERT") or None,
            timeout=self._timeout,
            allow_redirects=False,  # a redirect could send the token and the data key to any host
        )
        cleanup.callback(client.adapter.close)
        client.token = unquote(client.token or "")
        if not (client.token.isascii() and client.token.isprintable()):
            raise self._denied("the token is malformed", "Check VAULT_TOKEN, token= or token_file.")
        client.adapter.session.trust_env = url.startswith("https:")  # never plain http through a proxy
        return client

    def _encrypt(self, client: Any, plaintext: bytes, context: bytes) -> bytes:
        # Encrypting would create a missing transit key, so first check that it exists by decrypting dummy bytes. That
        # creates nothing, and needs no further permission.
        with contextlib.suppress(WrongKeyError):
            self._decrypt(client, b"vault:v1:" + base64.b64encode(bytes(60)), context)
        answer = client.secrets.transit.encrypt_data(plaintext=_base64(plaintext), **self._arguments(context))
        return str(self._data(answer)["ciphertext"]).encode()

    def _decrypt(self, client: Any, body: bytes, context: bytes) -> bytes:
        from hvac.exceptions import InternalServerError, InvalidRequest

        try:
            answer = client.secrets.transit.decrypt_data(ciphertext=body.decode(), **self._arguments(context))
        except (InvalidRequest, InternalServerError) as error:
            if "too old" in str(error):
                raise wrong_key(self._name, " Or its version is below the key's min_decryption_version.") from None
            if re.search("authentication failed|invalid ciphertext|invalid key version|RSA decrypt|base64", str(error)):
                raise wrong_key(self._name) from None
            raise
        plaintext = base64.b64decode(self._data(answer)["plaintext"])
        if self._client is None and not callable(self._token):
            self._renewer = self._renewer or TokenRenewer(self._name, self._connect)
            self._renewer.watch(client)  # only after decrypting, because looking a token up spends one of its uses
        return plaintext

    def _arguments(self, context: bytes) -> dict[str, str]:
        # Keys made with derived=true require `context`; the others ignore it.
        return {"name": self._key, "mount_point": self._mount, "context": _base64(self._binding(context))}

    def _data(self, answer: Any) -> Any:
        if isinstance(answer, dict):
            return answer["data"]
        if answer.status_code != 200:
            raise self._unavailable(f"HTTP {answer.status_code}; redirects are not followed")
        return answer.json()["data"]

    def _is_transient(self, error: Exception) -> bool:
        from hvac import exceptions as hvac

        if isinstance(error, hvac.VaultDown):
            return "sealed" not in str(error)
        busy = hvac.RateLimitExceeded | hvac.InternalServerError | hvac.BadGateway | hvac.UnexpectedError
        return isinstance(error, busy) or "Connection aborted" in str(error)

    def _explain(self, error: Exception) -> VaultError:
        from hvac import exceptions as hvac

        refusals = hvac.Forbidden | hvac.Unauthorized | hvac.InvalidPath | hvac.InvalidRequest
        if isinstance(error, refusals) and '"errors"' not in (error.text or ""):  # Vault's own errors have that key
            return self._unavailable(f"{type(error).__name__} from another server, such as a proxy")
        if _SOFT_DELETED in str(error):
            return self._denied("the key is soft-deleted", "Restore it with soft-delete-restore.")
        if isinstance(error, hvac.Forbidden | hvac.Unauthorized):
            paths = f"{self._mount}/encrypt/{self._key} and {self._mount}/decrypt/{self._key}"
            remedy = f"Give a token (VAULT_TOKEN or token_file) that has not expired, and may update {paths}."
            return self._denied(type(error).__name__, remedy)
        if isinstance(error, hvac.InvalidPath) or (isinstance(error, hvac.InvalidRequest) and _NOT_FOUND in str(error)):
            return self._missing()
        if isinstance(error, hvac.InvalidRequest):
            return SetupError(f"{self._service} cannot encrypt or decrypt with {self._name}. Use an aes256-gcm96 key.")
        return self._unavailable("it is sealed or down" if isinstance(error, hvac.VaultDown) else type(error).__name__)


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
