"""Keeps locks, threads and connections usable in a forked child."""

import os
import threading
import weakref
from typing import Protocol


class ForkAware(Protocol):
    def after_fork(self) -> None:
        """Drop, in the child, whatever belongs to the parent's threads or sockets."""
        ...


class Lock(Protocol):
    def acquire(self) -> bool: ...

    def release(self) -> None: ...


_registry = threading.RLock()
_members: "weakref.WeakKeyDictionary[ForkAware, Lock | None]" = weakref.WeakKeyDictionary()
_held: "list[Lock]" = []


def watch_forks(member: ForkAware, *, hold: "Lock | None" = None) -> None:
    """Arrange for `member.after_fork()` to be called in every forked child.

    The lock `hold` is held during each fork, so a child never inherits work that is half done under that lock.
    """
    with _registry:
        _members[member] = hold


def _before() -> None:
    _registry.acquire()
    for lock in list(_members.values()):
        if lock is not None:
            lock.acquire()
            _held.append(lock)


def _release() -> None:
    while _held:
        _held.pop().release()
    _registry.release()


def _in_child() -> None:
    _release()
    for member in list(_members):
        member.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before, after_in_parent=_release, after_in_child=_in_child)
