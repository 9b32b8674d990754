"""What every loopback server needs: finding its program, a port, and a start and stop that can be repeated."""

import contextlib
import importlib
import os
import secrets
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

import pytest

TOOLS = Path(os.environ.get("TEST_TOOLS", Path(__file__).parents[2] / ".tools"))


def unavailable(reason):
    """Skip under a plain `make test`; fail where `.ci/run` has set REQUIRE_SERVERS."""
    if os.environ.get("REQUIRE_SERVERS"):
        pytest.fail(f"{reason}, and REQUIRE_SERVERS is set", pytrace=False)
    pytest.skip(f"{reason}; .ci/run installs it", allow_module_level=True)


def need_module(name):
    try:
        return importlib.import_module(name)
    except ImportError:
        return unavailable(f"the Python package {name} is not installed")


def need_program(name, *folders):
    found = shutil.which(name, path=os.pathsep.join([*map(str, folders), os.environ["PATH"]]))
    return found or unavailable(f"the program {name} is not installed")


def free_port():
    """Below the range for outgoing connections, one of which could take the port before or between a server's runs."""
    for _ in range(1000):
        # Even, because HashiCorp Vault also listens on the next one.
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", 10_000 + 2 * secrets.randbelow(11_000)))
            return probe.getsockname()[1]
    pytest.fail("No loopback port could be bound.")


def pause(process):
    """The process keeps its sockets open and answers nothing."""
    process.send_signal(signal.SIGSTOP)
    if process.returncode is None:
        os.waitpid(process.pid, os.WUNTRACED)  # until then, its other threads still answer


@contextlib.contextmanager
def paused(process):
    try:
        pause(process)
        yield
    finally:
        process.send_signal(signal.SIGCONT)


class Server:
    """A process that listens on a loopback port."""

    def __init__(self, command, port, log, **popen):
        self.command, self.port, self.log, self.popen = command, port, log, popen
        self.process = None

    def start(self):
        with open(self.log, "ab") as log:
            self.process = subprocess.Popen(
                self.command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **self.popen
            )
        deadline = time.monotonic() + 90
        while not self.is_ready():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                pytest.fail(f"{self.command[0]} did not start:\n{Path(self.log).read_text()[-2000:]}")
            time.sleep(0.05)
        return self

    def is_ready(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def stop(self):
        self.process.terminate()
        try:
            self.process.wait(10)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()
