"""What differs between Windows and POSIX, so that one test serves both."""

import contextlib
import ctypes
import multiprocessing
import os
import re
import stat
import threading
from pathlib import Path

import pytest

WINDOWS = os.name == "nt"
WINE = WINDOWS and hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")

needs_windows = pytest.mark.skipif(not WINDOWS, reason="needs Windows: run `make test-windows`")


def needs_posix(what):
    return pytest.mark.skipif(WINDOWS, reason=f"Windows has no {what}")


needs_fork = needs_posix("fork")
needs_pipes = needs_posix("named pipes among its files")
needs_symlinks = pytest.mark.skipif(WINDOWS, reason="a symbolic link takes a privilege on Windows, and Wine makes none")


def in_forked_child(action):
    child = multiprocessing.get_context("fork").Process(target=action, daemon=True)
    child.start()
    return child


def is_private(path):
    """Whether `path` is 0600 (a folder: 0700), or on Windows grants nothing to a group of ordinary users."""
    if WINDOWS:
        return not {"WD", "BU", "AU", "IU"} & set(re.findall(r";(\w+)\)", access_list(path)))
    return stat.S_IMODE(os.stat(path).st_mode) == (0o700 if os.path.isdir(path) else 0o600)


def tighten(path):
    if WINDOWS:
        set_access_list(path, re.sub(r"\([^)]*;(WD|BU|AU|IU)\)", "", access_list(path)))
    else:
        Path(path).chmod(0o700 if os.path.isdir(path) else 0o600)


def widen(path):
    """Let everyone read `path`."""
    if WINDOWS:
        set_access_list(path, access_list(path) + "(A;;FR;;;WD)")
    else:
        Path(path).chmod(0o755 if os.path.isdir(path) else 0o644)


def access_list(path):
    """Return a Windows access list as SDDL, read through other calls than the package's own."""
    advapi, descriptor, text = ctypes.windll.advapi32, ctypes.create_string_buffer(8192), ctypes.c_wchar_p()
    assert advapi.GetFileSecurityW(str(path), 4, descriptor, len(descriptor), ctypes.byref(ctypes.c_ulong()))
    assert advapi.ConvertSecurityDescriptorToStringSecurityDescriptorW(descriptor, 1, 4, ctypes.byref(text), None)
    return text.value


def set_access_list(path, sddl):
    advapi, descriptor = ctypes.windll.advapi32, ctypes.c_void_p()
    assert advapi.ConvertStringSecurityDescriptorToSecurityDescriptorW(sddl, 1, ctypes.byref(descriptor), None)
    assert advapi.SetFileSecurityW(str(path), 4, descriptor)


@contextlib.contextmanager
def held(path, seconds=None):
    """Hold a file on Windows and share it with nobody, as a virus scanner can, for `seconds` or to the block's end."""
    import _winapi

    handle = _winapi.CreateFile(str(path), _winapi.GENERIC_READ, 0, 0, _winapi.OPEN_EXISTING, 0, 0)
    ended = threading.Event()
    holder = threading.Thread(target=lambda: (ended.wait(seconds), _winapi.CloseHandle(handle)))
    holder.start()
    try:
        yield
    finally:
        ended.set()
        holder.join()
