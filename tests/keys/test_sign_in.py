"""An outage of a cloud's sign-in service is no refusal. The SDKs' real credential classes sign in on loopback."""

import types

import pytest

from checkpoint_vault.errors import KeyDeniedError, KeyUnavailableError
from checkpoint_vault.keys import AzureKeyVaultKey
from checkpoint_vault.keys.address import resolve_key
from tests.keys.helpers import failure, opens, set_environment, wrap
from tests.servers import azure_keyvault, gcp_kms
from tests.servers.certificate import write_certificate
from tests.servers.common import need_module
from tests.servers.sign_in import PAGE, SignInServer


@pytest.fixture
def one_attempt(monkeypatch):
    """Without retries, an error shows how the first answer was judged, and is never the time-out's."""
    monkeypatch.setattr("checkpoint_vault.keys.remote.repeat", lambda call, *_: call())


def oauth(code, description="hunter2"):
    return {"error": code, "error_description": description}


def google(code, status):
    return code, {"error": {"code": code, "status": status, "message": "hunter2"}}


def check(kind, key):
    assert "hunter2" not in failure(kind, wrap, key)


def google_credentials(way, sign_in, folder):
    if way == "user":
        options = {"token_uri": f"{sign_in.url}/token", "client_id": "id", "client_secret": "dummy"}
        return need_module("google.oauth2.credentials").Credentials(None, refresh_token="dummy", **options)
    if way == "impersonation":
        return need_module("google.auth.impersonated_credentials").Credentials(
            gcp_kms.static_credentials(), "worker", ["scope"], iam_endpoint_override=f"{sign_in.url}/token"
        )
    (folder / "subject").write_text("dummy")
    return need_module("google.auth.identity_pool").Credentials(
        audience="audience",
        subject_token_type="urn:ietf:params:oauth:token-type:jwt",
        token_url=f"{sign_in.url}/token",
        credential_source={"file": str(folder / "subject")},
    )


@pytest.fixture
def google_sign_in(gcp, monkeypatch):
    """With a token in hand, newer SDKs look up its regional boundary at a fixed host of Google's. That is left out."""
    base = need_module("google.auth.credentials").CredentialsWithRegionalAccessBoundary
    monkeypatch.setattr(base, "_maybe_start_regional_access_boundary_refresh", lambda *_, **__: None)
    monkeypatch.setattr("google.auth._exponential_backoff.time", types.SimpleNamespace(sleep=lambda _: None))
    with SignInServer(gcp.certificate) as server:
        yield server


@pytest.mark.usefixtures("one_attempt")
@pytest.mark.parametrize("way", ["exchange", "impersonation", "user"])
def test_google(gcp, google_sign_in, tmp_path, way):
    key = gcp.provider(credentials=google_credentials(way, google_sign_in, tmp_path))
    outages = [(429, oauth("quota_exceeded")), google(503, "UNAVAILABLE"), (502, PAGE), (502, ""), (None, "")]
    for google_sign_in.answer in outages:
        check(KeyUnavailableError, key)
    for google_sign_in.answer in [(400, oauth("invalid_grant")), google(403, "PERMISSION_DENIED")]:
        check(KeyDeniedError, key)


@pytest.mark.usefixtures("one_attempt")
@pytest.mark.parametrize("in_a_chain", [False, True])
@pytest.mark.parametrize("way", ["secret", "assertion"])
def test_entra(azure, monkeypatch, way, in_a_chain):
    """`DefaultAzureCredential` is such a chain, and a workload identity is such an assertion."""
    identity, key_id = need_module("azure.identity"), f"{azure.url}/keys/{azure.create_key()}"
    set_environment(monkeypatch, azure.environment)

    def key_when(answer):
        sign_in.answer = answer
        options = {"authority": sign_in.url, "disable_instance_discovery": True, "retry_total": 0}
        if way == "secret":
            credential = identity.ClientSecretCredential("tenant", "client", "dummy", **options)
        else:
            credential = identity.ClientAssertionCredential("tenant", "client", lambda: "dummy", **options)
        credential = identity.ChainedTokenCredential(credential) if in_a_chain else credential
        return AzureKeyVaultKey(key_id, credential=credential)

    with SignInServer(azure.certificate) as sign_in:
        busy = [(503, oauth("temporarily_unavailable", "AADSTS90033")), (429, oauth("throttled", "AADSTS90055"))]
        for answer in [*busy, (503, PAGE), (429, PAGE), (500, ""), (None, "")]:
            check(KeyUnavailableError, key_when(answer))
        check(KeyDeniedError, key_when((401, oauth("invalid_client", "AADSTS7000215: hunter2"))))
        key = key_when((200, {"access_token": azure_keyvault.TOKEN, "expires_in": 3600}))
        assert opens(key, wrap(key))
    check(KeyUnavailableError, key_when(None))


def test_a_containers_credentials_on_aws(kms, tmp_path, monkeypatch):
    from botocore import credentials, httpsession, utils

    set_environment(monkeypatch, kms.environment)
    key = resolve_key(kms.address())
    with SignInServer(write_certificate(tmp_path / "sign-in.pem")) as sign_in:
        fetcher = utils.ContainerMetadataFetcher(httpsession.URLLib3Session(sign_in.certificate), lambda _: None)
        provider = credentials.ContainerProvider({"AWS_CONTAINER_CREDENTIALS_FULL_URI": sign_in.url}, fetcher)
        only_it = credentials.CredentialResolver([provider])
        monkeypatch.setattr(credentials, "create_credential_resolver", lambda *_, **__: only_it)
        for sign_in.answer in [(503, PAGE), (429, PAGE), (None, "")]:
            check(KeyUnavailableError, key)
        sign_in.answer = 403, PAGE
        check(KeyDeniedError, key)
