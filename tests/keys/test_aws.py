import pytest

from checkpoint_vault.errors import KeyDeniedError, KeyUnavailableError, SetupError, WrongKeyError
from checkpoint_vault.keys import AwsKmsKey
from checkpoint_vault.keys.address import resolve_key
from tests.keys.helpers import failure, opens, set_environment, wrap


def test_id_alias_and_arn_are_one_key(kms, monkeypatch):
    set_environment(monkeypatch, kms.environment)
    key = kms.client().create_key()["KeyMetadata"]
    kms.client().create_alias(AliasName="alias/my-app", TargetKeyId=key["KeyId"])
    wrapped = wrap(kms.provider("alias/my-app"))
    assert opens(kms.provider("alias/my-app"), wrapped)
    assert opens(kms.provider(key["KeyId"]), wrapped)
    assert opens(resolve_key(f"awskms://{key['Arn']}?endpoint={kms.url}"), wrapped)


def test_a_missing_region_is_a_setup_error(kms, monkeypatch):
    set_environment(monkeypatch, kms.environment)
    assert "?region=" in failure(SetupError, wrap, AwsKmsKey("alias/my-app", endpoint=kms.url))


@pytest.mark.parametrize(
    ("code", "status", "kind"),
    [
        ("IncorrectKeyException", 400, WrongKeyError),
        ("AccessDeniedException", 400, KeyDeniedError),
        ("DisabledException", 400, KeyDeniedError),
        ("KMSInvalidStateException", 400, KeyDeniedError),
        ("ExpiredTokenException", 400, KeyDeniedError),
        ("InvalidKeyUsageException", 400, SetupError),
        ("ThrottlingException", 400, KeyUnavailableError),
        ("IDPCommunicationError", 400, KeyUnavailableError),
        ("KMSInternalException", 500, KeyUnavailableError),
    ],
)
def test_answers_that_moto_does_not_give(kms, code, status, kind):
    from botocore.stub import Stubber

    name, client = kms.create_key(), kms.client()
    wrapped = wrap(kms.provider(name))
    with Stubber(client) as stubber:
        for operation in ("decrypt", "encrypt"):
            stubber.add_client_error(operation, code, "the service's own text", status)
        timeout = 0.5 if kind is KeyUnavailableError else 15  # only an outage is retried until the time-out
        assert "own text" not in failure(kind, opens, AwsKmsKey(name, client=client, timeout=timeout), wrapped)


@pytest.mark.parametrize("name", ["LoginRefreshRequired", "LoginInsufficientPermissions", "UnauthorizedSSOTokenError"])
def test_a_sign_in_that_has_ended_says_to_sign_in(kms, name):
    from botocore import exceptions

    def expired(**_):
        raise getattr(exceptions, name)

    client = kms.client()
    client.meta.events.register("before-sign.kms", expired)
    assert "Sign in to AWS" in failure(KeyDeniedError, wrap, AwsKmsKey(kms.create_key(), client=client))
