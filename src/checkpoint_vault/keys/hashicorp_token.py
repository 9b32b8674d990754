"""Keeps a HashiCorp Vault token alive between the rare calls that use it."""

import contextlib
import logging
import threading
import time
import weakref
from collections.abc import Callable
from typing import Any

from .._fork import watch_forks
from .._threads import TIMER

logger = logging.getLogger(__name__)

_FIRST_PAUSE, _LONGEST_PAUSE = 1.0, 300.0
_ADVICE = (
    "After it expires, saves keep working until the next rotation or recheck, and then fail. Use a periodic token "
    "with the default policy, or a token_file that is kept fresh."
)

_Connect = Callable[[contextlib.ExitStack], Any]


class TokenRenewer:
    """Renews a key provider's token in the background, each time half of its remaining life has passed.

    `connect` is the provider's method that makes a client. Renewal stops when the provider is garbage-collected.
    """

    def __init__(self, name: str, connect: _Connect) -> None:
        self._name, self._connect = name, weakref.WeakMethod(connect)
        self._token: int | None = None  # the hash of the token in use, once it has been looked up
        self._expires = self._latest_expiry = 0.0
        self._pause, self._warned = _FIRST_PAUSE, False
        self._running = threading.Lock()  # held for as long as a step is running or scheduled
        watch_forks(self)

    def watch(self, client: Any) -> None:
        """Look up the client's token if it is new, and start renewing it or warn that it cannot be renewed."""
        if hash(client.token) != self._token and self._running.acquire(blocking=False):
            self._step(lambda _: client)

    def after_fork(self) -> None:
        if self._running.locked():
            self._schedule()

    def _step(self, connect: _Connect) -> None:
        """Renew the token, or look up its lifetime if the token is new. Then schedule the next call of this method."""
        latest = self._latest_expiry
        # An error is not logged, because its text could hold the token. A failed renewal is reported below.
        with contextlib.suppress(Exception), contextlib.ExitStack() as cleanup:
            client, asked = connect(cleanup), time.monotonic()
            if hash(client.token) == self._token:
                # Subtract a second. The server counts in whole seconds, so a token that was not extended could
                # otherwise seem to have gained time.
                self._expires = asked + client.auth.token.renew_self()["auth"]["lease_duration"] - 1
            else:
                self._token, latest = None, 0
                seconds = self._renewable_seconds(client)
                self._token, self._expires = hash(client.token), asked + seconds if seconds else 0
        if self._expires > latest:
            self._latest_expiry, self._warned = self._expires, False
        elif self._expires and not self._warned:
            self._warned = True
            self._warn(f"could not be renewed, and expires in {max(0, self._expires - time.monotonic()):.0f} s")
        self._schedule()

    def _renewable_seconds(self, client: Any) -> float:
        """Return the seconds that the token has left. Return 0 if it never expires, or cannot be renewed."""
        from hvac.exceptions import Forbidden, InvalidRequest

        try:
            try:
                found = client.auth.token.lookup_self()["data"]
            except Forbidden:
                found = client.auth.token.renew_self()["auth"]
                found["ttl"] = found["lease_duration"]
        except (Forbidden, InvalidRequest):
            self._warn("will not be renewed: it is used up, is not renewable, or may not update auth/token/renew-self")
            return 0
        if found.get("num_uses"):
            self._warn("will not be renewed: it has a limited number of uses, and each renewal would spend one")
            return 0
        return float(found["ttl"])

    def _schedule(self) -> None:
        """Arrange to repeat a failed lookup or to renew the token. Stop if there is nothing left to renew."""
        if self._token is None:
            TIMER.start_in(self._pause, self._step_in_background)
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        elif (left := self._expires - time.monotonic()) > 0:
            self._pause = _FIRST_PAUSE
            TIMER.start_in(max(left / 2, 1), self._step_in_background)
        else:
            self._running.release()

    def _step_in_background(self) -> None:
        if (connect := self._connect()) is not None:
            self._step(connect)

    def _warn(self, problem: str) -> None:
        logger.warning("The HashiCorp Vault token for %s %s. %s", self._name, problem, _ADVICE)
