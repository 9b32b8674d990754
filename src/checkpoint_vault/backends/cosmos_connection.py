"""Manages the connection to one Cosmos DB container: its client, consistency level, time-out and errors."""

import contextlib
import inspect
import re
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

from .._deadline import call_each, call_within, check_timeout, repeat
from .._entra import is_sign_in_outage
from .._extras import needs_extra
from .._fork import watch_forks
from .._text import printable
from ..errors import SetupError, VaultError, VaultUnavailableError, raise_detached
from .protocol import closed_error

if TYPE_CHECKING:
    from azure.core.credentials import TokenCredential
    from azure.cosmos import CosmosClient

T = TypeVar("T")
R = TypeVar("R")

PARTITION_PATH = "/part"
_REPLICA_BEHIND = 1002  # a sub-status of 404
_PARTITION_FULL = 1014  # a sub-status of 403
_FAILING_OVER = (3, 1008)  # sub-statuses of 403
_THREADS = 8
_SIGN_IN_SECONDS = 30
_ENDPOINT = re.compile(r"(https)://([a-z0-9.-]+(?::\d+)?)/?|(http)://((?:localhost|127\.0\.0\.1)(?::\d+)?)/?", re.I)


class CosmosConnection:
    def __init__(
        self,
        account: "str | CosmosClient",
        database: str,
        container: str,
        *,
        credential: "str | TokenCredential | None" = None,
        timeout: float = 10,
    ) -> None:
        with needs_extra("azure", "A Cosmos DB vault"):
            import tenacity  # noqa: F401
            from azure.cosmos import CosmosClient

        if isinstance(account, str):
            self._host = _check_endpoint(account, credential)
        elif isinstance(account, CosmosClient) and credential is None:
            self._host = account.client_connection.url_connection.split("/")[2].rpartition("@")[2]
        else:
            raise SetupError("Give an endpoint and its credential, or else a synchronous CosmosClient (not .aio).")
        if not all(re.fullmatch(r"[^/\\#?;=]{1,255}", name) for name in (database, container)):
            raise SetupError("A Cosmos DB database or container name has 1 to 255 characters, none of / \\ # ? ; =")
        if ".sqlx." in self._host.lower():
            raise SetupError(
                f"A vault cannot be kept behind the dedicated gateway {self._host}: its cache could hide a rotation "
                "from a writer. Use the account's own endpoint, which has .documents. in its name."
            )
        self.timeout = check_timeout(timeout)
        self._account, self._credential = account, credential
        self._database_name, self._container_name = database, container
        self._client: Any = None if isinstance(account, str) else account
        self._container: Any = None
        self._needs_fence = True
        self._closed = False
        self._lock, self._owned = threading.Lock(), contextlib.ExitStack()
        watch_forks(self)

    def __str__(self) -> str:
        return printable(f"cosmos://{self._host}/{self._database_name}/{self._container_name}")

    def close(self) -> None:
        """Close the client and credential that this back end made. Those that the caller passed in stay open."""
        self._closed = True
        self._owned.close()

    def after_fork(self) -> None:
        # Drop the client, whose sockets belong to the parent process.
        self._client = self._container = None
        self._lock, self._owned = threading.Lock(), contextlib.ExitStack()

    def _call(self, method: str, *args: object, **options: object) -> Any:
        return getattr(self._container, method)(*args, timeout=self.timeout, **options)

    def _succeeds(self, method: str, *args: object, or_else: Sequence[int], **options: Any) -> bool:
        """Call the container's `method`. Return True, or False for a non-transient error with a status in `or_else`."""
        from azure.cosmos.exceptions import CosmosHttpResponseError

        try:
            self._call(method, *args, **options)
        except CosmosHttpResponseError as error:
            if error.status_code in or_else and not is_transient(error):
                return False
            raise
        return True

    def _connect(self, deadline: float) -> None:
        if not self._lock.acquire(timeout=max(0, deadline - time.monotonic())):
            raise self._silent()
        try:
            if self._container is None:
                self._client = self._client or self._new_client()
                self._needs_fence = self._check_consistency() == "Session"
                database = self._client.get_database_client(self._database_name)
                self._container = database.get_container_client(self._container_name)
        finally:
            self._lock.release()

    def _new_client(self) -> Any:
        if not isinstance(self._account, str):
            raise SetupError(f"The client given for {self} cannot be used after a fork. Open the vault in the child.")
        with needs_extra("azure", "A Cosmos DB vault"):
            import requests
            from azure.core.pipeline.transport import RequestsTransport
            from azure.cosmos import CosmosClient
            from azure.identity import DefaultAzureCredential

        session = self._owned.enter_context(requests.Session())
        # The default of 10 connections would be opened and dropped over and over by parallel batches.
        session.mount(self._account.partition("//")[0], requests.adapters.HTTPAdapter(pool_maxsize=8 * _THREADS))
        client = CosmosClient(
            self._account,
            self._credential or self._owned.enter_context(DefaultAzureCredential()),
            transport=RequestsTransport(session=session, session_owner=False),
            connection_timeout=self.timeout,
            read_timeout=self.timeout,
            retry_total=100,  # when throttled, retry until the time-out rather than the default 9 times
            enable_endpoint_discovery=self._account.lower().startswith("https"),
        )
        return self._owned.enter_context(client)

    def _check_consistency(self) -> str:
        account = self._client.get_database_account()
        level: str = (
            self._client.client_connection.default_headers.get("x-ms-consistency-level")
            or account.ConsistencyPolicy["defaultConsistencyLevel"]
        )
        if len(account.WritableLocations) > 1:
            problem = "its account writes in several regions, where two writers can both win a swap"
        elif level == "BoundedStaleness" and len(account.ReadableLocations) > 1:
            problem = "bounded staleness lets another region miss a finished write"
        elif level not in ("Strong", "BoundedStaleness", "Session"):
            problem = f"at the consistency level {printable(level)}, a read can miss a finished write"
        else:
            return level
        raise SetupError(f"A vault cannot be kept at {self}: {problem}. Use one write region, and Session or Strong.")

    def _run(self, action: Callable[[], R]) -> R:
        return self._run_each(lambda _: action(), [None])[0]

    def _run_each(self, action: Callable[[T], R], items: Sequence[T]) -> list[R]:
        """Run `action` on each item in parallel, and return the results in any order.

        An action is run again after a transient fault, so it must be safe to repeat.
        """
        if self._closed:
            raise closed_error(self)
        if items and self._container is None:
            # Connecting has a limit of its own, since a sign-in through the Azure CLI can take all of the time-out.
            signs_in = isinstance(self._account, str) and not isinstance(self._credential, str)
            limit = self.timeout + _SIGN_IN_SECONDS * signs_in
            call_within(limit, lambda end: self._repeat(lambda: self._connect(end), end), self._silent)

        def run(item: T, deadline: float) -> R:
            return self._repeat(lambda: action(item), deadline)

        return call_each(self.timeout, run, items, self._silent, _THREADS)

    def _repeat(self, action: Callable[[], R], deadline: float) -> R:
        try:
            return repeat(action, is_transient, deadline)
        except Exception as error:
            raise_detached(self._explain(error))

    def _explain(self, error: Exception) -> VaultError:
        """Return the vault error for one of the client's errors.

        Neither the client's error nor its text is passed on, because they hold the request, including its HTTP header
        `Authorization`.
        """
        from azure.core.exceptions import ClientAuthenticationError

        status, detail = getattr(error, "status_code", None), getattr(error, "sub_status", None)
        reason = f"status {status}" + (f".{detail}" if detail else "") if status else type(error).__name__
        if isinstance(error, VaultError):
            return error
        if (status, detail) == (403, _PARTITION_FULL):
            remedy = "A partition is full. Remove records with `checkpoint-vault gc` or `expire`."
        elif status == 429:
            remedy = "Raise the container's throughput, or retry."
        elif is_transient(error) or not (status or isinstance(error, ClientAuthenticationError)):
            remedy = "Retry when the service is back."
        elif isinstance(error, ClientAuthenticationError) or status in (401, 403):
            return SetupError(
                f"Access to {self} was refused ({reason}). Check the account key (?key_env=NAME), or the Entra ID "
                "log-in and its Data Contributor role, and the account's firewall. Entra ID cannot create a container: "
                f"create it first, with the partition key {PARTITION_PATH}."
            )
        elif status == 404:
            return self._gone()
        elif status == 413:
            return SetupError(f"A record is too large for {self} ({reason}). Store less, or use another back end.")
        else:
            return SetupError(
                f"A request to {self} was rejected ({reason}). Check that the account uses the API for NoSQL, that "
                "the container indexes /id and /part, and that a client of your own asks for no stronger consistency "
                "than the account has."
            )
        return VaultUnavailableError(f"The vault at {self} cannot be used ({reason}). {remedy}")

    def _silent(self) -> VaultError:
        return VaultUnavailableError(
            f"The vault at {self} did not answer within {self.timeout:g} s: it is unreachable or is throttled. "
            "Retry when the service is back."
        )

    def _gone(self) -> VaultError:
        return SetupError(f"The vault at {self} is gone. Check the address, or restore the container from a backup.")


def is_transient(error: Exception) -> bool:
    """Return True if the same call may succeed when it is repeated."""
    from azure.core.exceptions import ServiceRequestError, ServiceResponseError

    status, detail = getattr(error, "status_code", None) or 0, getattr(error, "sub_status", None)
    return (
        isinstance(error, ServiceRequestError | ServiceResponseError)
        or is_sign_in_outage(error)
        or status in (408, 410, 429, 449)
        or status >= 500
        or (status == 403 and detail in _FAILING_OVER)
        or (status, detail) == (404, _REPLICA_BEHIND)
        # The SDK adds its retry counts to the headers of the client's latest response, which may be another thread's.
        # If that thread is copying them just then, it gets this error.
        or (isinstance(error, RuntimeError) and "during iteration" in str(error))
    )


def _check_endpoint(endpoint: str, credential: object) -> str:
    """Check the endpoint and its credential, and return the endpoint's host."""
    found = _ENDPOINT.fullmatch(endpoint)
    if not found:
        raise SetupError("A Cosmos DB endpoint is https://HOST. Plain http is for localhost and 127.0.0.1 only.")
    if isinstance(credential, str):
        if not re.fullmatch(r"[A-Za-z0-9+/]+={0,2}", credential) or len(credential) % 4:
            raise SetupError("The Cosmos DB account key is not base64. Give the key alone, not a connection string.")
    elif found[3]:
        raise SetupError("Plain http needs an account key (?key_env=NAME): an Entra ID token is sent over https only.")
    elif credential is not None:
        get_token = getattr(credential, "get_token", None)
        if get_token is None or inspect.iscoroutinefunction(get_token):
            raise SetupError(
                "A Cosmos DB credential is the account key as a str, or a synchronous credential (not .aio)."
            )
    return found[2] or found[4]
