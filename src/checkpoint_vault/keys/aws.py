"""A root key in AWS KMS."""

import contextlib
import logging
import re
from typing import Any, Self

from .._extras import needs_extra
from ..errors import SetupError, VaultError
from .local import wrong_key
from .remote import DEFAULT_TIMEOUT, SIGN_IN_OUTAGE, RemoteKey, is_safe_to_log
from .urls import check_endpoint, check_part, join_address, split_address

_ID = r"(?:[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|mrk-[0-9a-f-]{32,36})"
_ALIAS = r"alias/[\w/-]{1,250}"
_KEY = rf"{_ID}|{_ALIAS}|arn:[\w-]+:kms:[\w-]+:\d+:(?:key/{_ID}|{_ALIAS})"

_BUSY = {"ThrottlingException", "LimitExceededException", "KeyUnavailableException", "DependencyTimeoutException"}
_STS_BUSY = {"Throttling", "RequestLimitExceeded", "IDPCommunicationError"}  # also sent with the status 400


class AwsKmsKey(RemoteKey):
    """A root key in AWS KMS, with the address `awskms://KEY`.

    `KEY` is a symmetric key's id, ARN or `alias/NAME`. `client` is a boto3 KMS client.
    """

    _service = "AWS KMS"
    _tag = b"K1"
    _shape = re.compile(rb".{1,4094}", re.DOTALL)

    def __init__(
        self,
        key_id: str,
        *,
        region: str | None = None,
        endpoint: str | None = None,
        client: Any = None,
        timeout: float = DEFAULT_TIMEOUT,
    ) -> None:
        self._key_id = check_part(key_id, _KEY, "a KMS key id, a key ARN or alias/NAME")
        self._region = None if region is None else check_part(region, r"[a-z0-9-]{1,32}", "an AWS region")
        self._endpoint = None if endpoint is None else check_endpoint(endpoint, "The KMS endpoint")
        super().__init__(join_address(f"awskms://{key_id}", region=region, endpoint=self._endpoint), client, timeout)
        if region is None and key_id.startswith("arn:"):
            self._region = key_id.split(":")[3]
        with needs_extra("aws", "An AWS KMS key"):
            import boto3  # noqa: F401
            import tenacity  # noqa: F401
        for logger in ("botocore.auth", "botocore.endpoint", "botocore.parsers"):
            logging.getLogger(logger).addFilter(is_safe_to_log)

    @classmethod
    def from_address(cls, rest: str) -> Self:
        """Return the provider for what follows the scheme and its colon in a key address."""
        key_id, options = split_address(rest, "awskms://KEY", ["region", "endpoint"])
        return cls(key_id, **options)

    def _connect(self, cleanup: contextlib.ExitStack) -> Any:
        import boto3
        from botocore.config import Config

        config = Config(
            connect_timeout=self._timeout,
            read_timeout=self._timeout,
            retries={"mode": "standard", "total_max_attempts": 2},
            proxies={} if (self._endpoint or "").startswith("http:") else None,
        )
        client = boto3.Session().client("kms", region_name=self._region, endpoint_url=self._endpoint, config=config)
        cleanup.callback(client.close)
        check_endpoint(client.meta.endpoint_url, "The KMS endpoint in the AWS settings")
        return client

    def _encrypt(self, client: Any, plaintext: bytes, context: bytes) -> bytes:
        return bytes(client.encrypt(Plaintext=plaintext, **self._arguments(context))["CiphertextBlob"])

    def _decrypt(self, client: Any, body: bytes, context: bytes) -> bytes:
        from botocore.exceptions import ClientError

        try:
            return bytes(client.decrypt(CiphertextBlob=body, **self._arguments(context))["Plaintext"])
        except ClientError as error:
            if _code(error) != "AccessDeniedException":
                raise
        # Access may have been denied only because another key made `body`. Test this key with a round trip: if that
        # works, it is the wrong key rather than a denied one.
        client.decrypt(CiphertextBlob=self._encrypt(client, b"probe", context), **self._arguments(context))
        raise wrong_key(self._name)

    def _arguments(self, context: bytes) -> dict[str, Any]:
        # Without KeyId, KMS decrypts under whichever key the stored bytes name.
        return {"KeyId": self._key_id, "EncryptionContext": {"checkpoint-vault": context.decode("latin-1")}}

    def _is_transient(self, error: Exception) -> bool:
        from botocore.exceptions import ClientError, ConnectionClosedError

        if isinstance(error, ClientError):
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 400)
            return _code(error) in _BUSY | _STS_BUSY or status not in (400, 401, 403)
        return isinstance(error, ConnectionClosedError)

    def _explain(self, error: Exception) -> VaultError:
        from botocore import exceptions as aws

        kind = type(error).__name__
        if isinstance(error, aws.NoRegionError):
            return SetupError(f"{self._name} needs a region. Add ?region=, use the ARN, or set AWS_DEFAULT_REGION.")
        if isinstance(error, aws.ProfileNotFound | aws.ConfigParseError):
            return SetupError(f"The AWS settings for {self._name} are wrong ({kind}). Check AWS_PROFILE and ~/.aws.")
        if isinstance(error, aws.MissingDependencyException):
            return SetupError(f"The AWS sign-in for {self._name} needs a package. Run pip install 'botocore[crt]'.")
        # A container's credential endpoint, or a credential_process. Only the endpoint's status can show a refusal.
        if isinstance(error, aws.CredentialRetrievalError) and not re.search("non 200 response 40[013]", str(error)):
            return self._unavailable(f"{kind}: {SIGN_IN_OUTAGE}")
        if re.search("Credential|Token|SSO|Login|Refresh", kind):
            return self._denied(kind, "Sign in to AWS, or set its credentials in the environment.")
        if not isinstance(error, aws.ClientError):
            return self._unavailable(kind)
        code = _code(error)
        if code in ("InvalidCiphertextException", "IncorrectKeyException"):
            return wrong_key(self._name)
        if code == "NotFoundException":
            return self._missing()
        if code == "InvalidKeyUsageException":
            return SetupError(f"{self._name} is not a symmetric encryption key. Use a SYMMETRIC_DEFAULT key.")
        if code.isdigit():  # botocore gives the status if the answer has no code, as a proxy's has not
            return self._unavailable(f"HTTP {code}")
        if self._is_transient(error):
            return self._unavailable(code)
        return self._denied(code, "Check the credentials, that the key is enabled, and kms:Encrypt and kms:Decrypt.")


def _code(error: Any) -> str:
    code = str(error.response.get("Error", {}).get("Code"))
    return code if code.isalnum() else "an unknown error"
