"""Every write of this process, shown to a listener that makes it, or does something else instead.

The hooks are in the libraries beneath the product and the framework, so a write that either adds is seen too.
"""

import _sqlite3
import builtins
import contextlib
import ctypes
import errno
import functools
import io
import os
import sqlite3
import sys
from collections.abc import Callable
from dataclasses import dataclass

_CHANGES = ("mkdir", "rmdir", "rename", "replace", "link", "unlink", "remove", "chmod", "fchmod", "chown", "utime")
_ON_CONTENT = ("write", "truncate", "ftruncate", "fsync")
_open = io.open
_listener = None


def _disk_error():
    return OSError(errno.EIO, os.strerror(errno.EIO))


def _sqlite_error():
    error = sqlite3.OperationalError("disk I/O error")
    error.sqlite_errorcode, error.sqlite_errorname = sqlite3.SQLITE_IOERR, "SQLITE_IOERR"
    return error


@dataclass(frozen=True)
class Write:
    """`make` carries it out, and `error` builds what its caller would see if it failed.

    `layer` is "file", "database" for a statement, or "sqlite" for a system call inside one. A write of data has `half`,
    which writes that much and leaves the disk full.
    """

    layer: str
    name: str
    target: object
    make: Callable
    error: Callable = _disk_error
    half: Callable | None = None

    def __call__(self):
        return self.make() if _listener is None else _listener(self)


@contextlib.contextmanager
def listening(listener):
    """Within `hooks()`, hand each write to `listener`, which returns the write's result."""
    global _listener
    earlier, _listener = _listener, listener
    try:
        yield listener
    finally:
        _listener = earlier


@contextlib.contextmanager
def hooks(monkeypatch):
    for name in (*_CHANGES, *_ON_CONTENT, "open"):
        monkeypatch.setattr(os, name, functools.partial(_system_call, name, getattr(os, name)))
    for module in (builtins, io):
        monkeypatch.setattr(module, "open", _open_file)
    monkeypatch.setattr(sqlite3, "connect", functools.partial(sqlite3.connect, factory=_Connection))
    if psycopg := sys.modules.get("psycopg"):
        monkeypatch.setattr(psycopg.Connection, "execute", _statements_of(psycopg))
    with _inside_sqlite() if SEES_INSIDE_SQLITE else contextlib.nullcontext():
        yield


def _system_call(name, call, target, *arguments, **options):
    make = functools.partial(call, target, *arguments, **options)
    if _listener is None or _changes_nothing(name, target, arguments, options):
        return make()
    return Write("file", "create" if name == "open" else name, target, make)()


def _changes_nothing(name, target, arguments, options):
    if name not in ("open", "mkdir", "unlink", "remove") or options.get("dir_fd") is not None:
        return name == "open" and not arguments[0] & (os.O_CREAT | os.O_TRUNC)
    exists = os.path.lexists(target)
    if name == "open":
        flags = arguments[0]
        return bool(flags & os.O_EXCL or not flags & os.O_TRUNC) if exists else not flags & os.O_CREAT
    return exists or not os.path.isdir(os.path.dirname(target)) if name == "mkdir" else not exists


class _File(io.FileIO):
    _is_full = False

    def write(self, data):
        if self._is_full:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

        def half():
            self._is_full = True
            return write(data[: len(data) // 2])

        write = super().write
        return Write("file", "write", self.fileno(), lambda: write(data), half=half)()

    def truncate(self, size=None):
        return Write("file", "truncate", self.fileno(), functools.partial(super().truncate, size))()


def _open_file(file, mode="r", buffering=-1, encoding=None, errors=None, newline=None, closefd=True, opener=None):
    if _listener is None or not {*mode} & {*"wxa+"}:
        return _open(file, mode, buffering, encoding, errors, newline, closefd, opener)
    raw = _File(file, mode.replace("t", ""), closefd, opener or (lambda path, flags: os.open(path, flags, 0o666)))
    if buffering == 0:
        return raw
    buffered = (io.BufferedRandom if "+" in mode else io.BufferedWriter)(raw)
    return buffered if "b" in mode else io.TextIOWrapper(buffered, encoding, errors, newline)


class _Connection(sqlite3.Connection):
    def execute(self, statement, *values):
        make = functools.partial(super().execute, statement, *values)
        if statement not in ("COMMIT", "VACUUM"):
            return make()
        return Write("database", statement, self, make, _sqlite_error)()


def _statements_of(psycopg):
    execute = psycopg.Connection.execute

    def hooked(connection, statement, *values):
        make, verb = functools.partial(execute, connection, statement, *values), statement.split()[0]
        if verb in ("SELECT", "BEGIN"):
            return make()
        return Write("database", verb, connection, make, lambda: psycopg.OperationalError("the connection is lost"))()

    return hooked


class _Vfs(ctypes.Structure):
    """SQLite's `sqlite3_vfs`, as far as its two calls for fault tests."""

    _fields_ = (
        ("numbers", ctypes.c_int * 3),
        ("pointers", ctypes.c_void_p * 16),
        ("set", ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_void_p)),
        ("get", ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_char_p)),
    )


_library = ctypes.CDLL(getattr(_sqlite3, "__file__", None))
SEES_INSIDE_SQLITE = hasattr(_library, "sqlite3_vfs_find")
"""A Python that has SQLite linked into it may hide the symbol."""

_DATA = (ctypes.c_ssize_t, ctypes.c_int, ctypes.c_void_p, ctypes.c_size_t)
_SIGNATURES = {
    "write": _DATA,
    "pwrite": (*_DATA, ctypes.c_int64),
    "pwrite64": (*_DATA, ctypes.c_int64),
    "ftruncate": (ctypes.c_int, ctypes.c_int, ctypes.c_int64),
}


@contextlib.contextmanager
def _inside_sqlite():
    def hook(name, call, descriptor, *arguments):
        try:
            return Write("sqlite", name, descriptor, lambda: call(descriptor, *arguments))()
        except OSError as error:
            ctypes.set_errno(error.errno)
            return -1

    _library.sqlite3_vfs_find.restype = ctypes.POINTER(_Vfs)
    pointer = _library.sqlite3_vfs_find(None)
    vfs, alive = pointer.contents, []
    for name, signature in _SIGNATURES.items():
        if address := vfs.get(pointer, name.encode()):
            function = ctypes.CFUNCTYPE(*signature, use_errno=True)
            alive.append(function(functools.partial(hook, name, function(address))))
            vfs.set(pointer, name.encode(), ctypes.cast(alive[-1], ctypes.c_void_p))
    try:
        yield
    finally:
        vfs.set(pointer, None, None)
