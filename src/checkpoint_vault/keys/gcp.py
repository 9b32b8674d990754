"""A root key in Google Cloud KMS."""

import contextlib
import json
import logging
import re
from typing import TYPE_CHECKING, Any, Self

from .._extras import needs_extra
from ..errors import SetupError, VaultError
from .local import wrong_key
from .remote import DEFAULT_TIMEOUT, SIGN_IN_OUTAGE, RemoteKey, is_safe_to_log
from .urls import check_endpoint, check_part, join_address, split_address

if TYPE_CHECKING:
    from google.auth.credentials import Credentials
    from google.cloud.kms_v1 import KeyManagementServiceClient

_NAME = "projects/PROJECT/locations/LOCATION/keyRings/RING/cryptoKeys/NAME"
_KEY = r"projects/[a-z0-9][a-z0-9.:-]{0,127}/locations/[a-z0-9-]{1,63}/keyRings/[\w-]{1,63}/cryptoKeys/[\w-]{1,63}"
_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
_TRANSPORTS = "google.cloud.kms_v1.services.key_management_service.transports"
_LOGGERS = (f"{_TRANSPORTS}.rest", f"{_TRANSPORTS}.grpc", "google.auth.transport.requests")
# Faults of an external key manager, from https://cloud.google.com/kms/docs/reference/ekm_errors. Both sets count as
# outages and not as refusals. Only the first is retried, as Google advises.
_EKM_BUSY = {"EXTERNAL_RESOURCE_EXHAUSTED", "UNREACHABLE_NETWORK", "OVERLOADED_EKM", "TIMEOUT", "REQUEST_CANCELLED"}
_EKM_BROKEN = {"DNS", "TLS_CERT", "UNEXPECTED_RESPONSE", "EXTERNAL_SERVER_ERROR", "UNEXPECTED_ERROR"}
_OAUTH_REFUSAL = re.compile(r"(invalid|unauthorized|unsupported|access|admin|org)_\w+|\w+_client")


class ChecksumMismatch(Exception):
    """A request or its answer was changed on the way. Google asks for such a call to be repeated."""


class GcpKmsKey(RemoteKey):
    """A root key in Google Cloud KMS, which must be a symmetric key.

    Its address is `gcpkms://projects/PROJECT/locations/LOCATION/keyRings/RING/cryptoKeys/NAME`.

    `key_name` is the same without `gcpkms://`. It names no version. The service wraps with the primary version and
    unwraps with whichever version wrapped, so a vault still opens after Google has rotated the key.
    """

    _service = "Google Cloud KMS"
    _tag = b"G1"
    _shape = re.compile(rb".{1,4094}", re.DOTALL)

    def __init__(
        self,
        key_name: str,
        *,
        endpoint: str | None = None,
        credentials: "Credentials | None" = None,
        client: "KeyManagementServiceClient | None" = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        self._key = check_part(key_name, _KEY, f"a Cloud KMS key as {_NAME}, without a version")
        self._endpoint = None if endpoint is None else check_endpoint(endpoint, "The Cloud KMS endpoint")
        if self._endpoint is not None and not self._endpoint.startswith("https:"):
            raise SetupError("The Cloud KMS endpoint must use https. For an emulator, give GcpKmsKey a client=.")
        if client is not None and (endpoint is not None or credentials is not None):
            raise SetupError("GcpKmsKey takes endpoint= and credentials=, or a client= that holds them.")
        self._credentials = credentials
        super().__init__(join_address(f"gcpkms://{key_name}", endpoint=self._endpoint), client, timeout)
        with needs_extra("gcp", "A Google Cloud KMS key"):
            import google.cloud.kms_v1  # noqa: F401
            import google_crc32c  # noqa: F401
            import tenacity  # noqa: F401
        for logger in _LOGGERS:
            logging.getLogger(logger).addFilter(is_safe_to_log)

    @classmethod
    def from_address(cls, rest: str) -> Self:
        """Return the provider for what follows the scheme and its colon in a key address."""
        key_name, options = split_address(rest, f"gcpkms://{_NAME}", ["endpoint"])
        return cls(key_name, **options)

    def _connect(self, cleanup: contextlib.ExitStack) -> Any:
        import google.auth
        from google.cloud.kms_v1 import KeyManagementServiceClient

        credentials = self._credentials or self._default_credential(lambda: google.auth.default(scopes=[_SCOPE])[0])
        # REST, because gRPC starts threads of its own and does not survive a fork.
        options = {"api_endpoint": self._endpoint}
        client = KeyManagementServiceClient(credentials=credentials, transport="rest", client_options=options)
        return cleanup.enter_context(client)

    def _encrypt(self, client: Any, plaintext: bytes, context: bytes) -> bytes:
        answer = self._send(client.encrypt, plaintext=plaintext, additional_authenticated_data=context)
        was_checked = answer.verified_plaintext_crc32c and answer.verified_additional_authenticated_data_crc32c
        if not was_checked or answer.ciphertext_crc32c != _checksum(answer.ciphertext):
            raise ChecksumMismatch
        return bytes(answer.ciphertext)

    def _decrypt(self, client: Any, body: bytes, context: bytes) -> bytes:
        try:
            answer = self._send(client.decrypt, ciphertext=body, additional_authenticated_data=context)
        except Exception as error:
            if _status(error) == "INVALID_ARGUMENT":
                raise wrong_key(self._name) from None
            raise
        if answer.plaintext_crc32c != _checksum(answer.plaintext):
            raise ChecksumMismatch
        return bytes(answer.plaintext)

    def _send(self, method: Any, **fields: bytes) -> Any:
        """Call `method` once, with a checksum for each field. `RemoteKey` does the retries, within the time-out."""
        checksums = {f"{name}_crc32c": _checksum(data) for name, data in fields.items()}
        try:
            return method(request={"name": self._key, **fields, **checksums}, retry=None, timeout=self._timeout)
        except Exception as error:
            # Remove the key's name from the message first, because the name could contain "checksum".
            message = str(error).replace(self._key, "")
            if _status(error) == "INVALID_ARGUMENT" and re.search("(?i)checksum|crc32c", message):
                raise ChecksumMismatch from None
            raise

    def _is_transient(self, error: Exception) -> bool:
        from google.api_core.exceptions import GoogleAPICallError

        if isinstance(error, GoogleAPICallError):
            return error.code in (408, 409, 429, 500, 502, 503, 504) or bool(_violations(error) & _EKM_BUSY)
        was_cut = re.search("Connection (aborted|broken)", str(error)) is not None
        return was_cut or isinstance(error, ChecksumMismatch) or _is_sign_in_outage(error)

    def _explain(self, error: Exception) -> VaultError:
        from google.api_core.exceptions import GoogleAPICallError
        from google.auth.exceptions import GoogleAuthError

        status = _status(error)
        if _is_sign_in_outage(error):
            return self._unavailable(SIGN_IN_OUTAGE)
        if status == "UNAUTHENTICATED" or isinstance(error, GoogleAuthError):
            remedy = "Attach a service account, set GOOGLE_APPLICATION_CREDENTIALS, or sign in with gcloud."
            return self._denied("no valid credential", remedy)
        if status == "PERMISSION_DENIED":
            remedy = "Check that the key exists, and cloudkms.cryptoKeyVersions.useToDecrypt and useToEncrypt."
            return self._denied(status, remedy)
        if faults := _violations(error) & (_EKM_BUSY | _EKM_BROKEN):
            return self._unavailable(f"its external key manager failed with {min(faults)}")
        if status == "FAILED_PRECONDITION":
            return self._denied(
                status,
                "Check that the key version is neither disabled nor destroyed, that the key's purpose is "
                "ENCRYPT_DECRYPT, and that an external key's manager allows its use.",
            )
        if status == "NOT_FOUND":
            return self._missing()
        if status == "INVALID_ARGUMENT":
            return SetupError(f"{self._service} cannot encrypt with {self._name}. Use an ENCRYPT_DECRYPT key.")
        code = error.code if isinstance(error, GoogleAPICallError) else None
        return self._unavailable(f"HTTP {code:d}" if code else type(error).__name__)


def _checksum(data: bytes) -> int:
    import google_crc32c

    return int(google_crc32c.value(data))


def _status(error: Any) -> object:
    """Return Google's name for the error, or `None` if Google did not send it, as with a proxy's 403 or 404.

    Over REST the SDK raises `BadRequest` for a disabled key and for a wrong one alike, so the body is read.
    """
    if not hasattr(getattr(error, "response", None), "json"):
        return getattr(getattr(error, "grpc_status_code", None), "name", None)
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return error.response.json()["error"]["status"]
    return None


def _violations(error: Exception) -> set[str]:
    """Return the violation types in the error's details. Each detail is a dict over REST, and an object over gRPC."""
    types: set[str] = set()
    for detail in getattr(error, "details", ()):
        if isinstance(detail, dict):
            types.update(violation.get("type") for violation in detail.get("violations", ()))
        else:
            types.update(getattr(violation, "type", "") for violation in getattr(detail, "violations", ()))
    return types


def _is_sign_in_outage(error: Exception) -> bool:
    """Return True if the sign-in service failed or could not be reached, rather than refused.

    When a token exchange or an impersonation fails, google-auth never marks the error `retryable`, and gives the
    response's body without its status. So the failure counts as an outage unless that body states a refusal.
    """
    from google.auth import exceptions as auth

    if not isinstance(error, auth.GoogleAuthError):
        return False
    unanswered = auth.TransportError | auth.TimeoutError
    if error.retryable or isinstance(error, unanswered) or isinstance(error.__cause__, unanswered):
        return True
    if not isinstance(error, auth.RefreshError | auth.OAuthError) or not error.args:
        return False
    if len(error.args) == 1:  # no body: an outage only if the text is empty or is a gateway's HTML page
        return str(error).lstrip()[:1] in ("<", "")
    return not _states_refusal(error.args[1])


def _states_refusal(body: Any) -> bool:
    """Return True if `body` is a refusal in OAuth's form, or in that of Google's other APIs."""
    try:
        reason = (json.loads(body) if isinstance(body, str) else body)["error"]
        return bool(_OAUTH_REFUSAL.fullmatch(reason)) if isinstance(reason, str) else 400 <= reason["code"] <= 404
    except (ValueError, LookupError, TypeError):
        return False
