"""Shares one `DefaultAzureCredential` sign-in among a key provider's many short-lived clients."""

import os
import time
from typing import Any

_MARGIN_SECONDS = 300


class KeptSignIn:
    """A token credential that caches a `DefaultAzureCredential` and its tokens.

    Some credentials, such as the Azure CLI's, take seconds to get a token and do not cache it.
    """

    def __init__(self) -> None:
        self.forget()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return KeptSignIn, ()  # so that a pickled provider carries no token

    def forget(self) -> None:
        self._process = os.getpid()
        self._credential: Any = None
        self._tokens: dict[object, Any] = {}

    def get_token(self, *scopes: str, **options: Any) -> Any:
        from azure.identity import DefaultAzureCredential

        if self._process != os.getpid():
            self.forget()  # the credential's sockets are the parent's
        wanted = (scopes, options.get("tenant_id"))
        token = self._tokens.get(wanted)
        if token is None or options.get("claims") or token.expires_on < time.time() + _MARGIN_SECONDS:
            credential = self._credential = self._credential or DefaultAzureCredential()
            token = self._tokens[wanted] = credential.get_token(*scopes, **options)
        return token
