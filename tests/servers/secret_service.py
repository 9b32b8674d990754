"""A real Secret Service: gnome-keyring on a D-Bus of its own, in a home folder of its own."""

import contextlib
import os
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from .common import need_module, need_program, paused

# No service folders, so the bus starts nothing by itself: no second keyring, no unlock window.
BUS_CONFIG = """<busconfig><type>session</type><listen>{address}</listen>
<policy context="default"><allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy>
</busconfig>"""


class SecretService:
    """`with SecretService() as service`. A process that has `service.environment` sees this keyring and no other."""

    def __init__(self):
        self.secretstorage = need_module("secretstorage")
        self.dbus, self.keyring = need_program("dbus-daemon"), need_program("gnome-keyring-daemon")

    def start(self):
        self._cleanup = contextlib.ExitStack()
        # Not pytest's folder: a socket's path may be only about 100 characters long.
        self.home = Path(self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="keyring-")))
        self.bus = f"unix:path={self.home}/bus"
        self.environment = {
            "HOME": str(self.home),
            "XDG_RUNTIME_DIR": str(self.home),
            "DBUS_SESSION_BUS_ADDRESS": self.bus,
            "PYTHON_KEYRING_BACKEND": "keyring.backends.SecretService.Keyring",
        }
        (self.home / "bus.conf").write_text(BUS_CONFIG.format(address=self.bus))
        try:
            self._run([self.dbus, "--nofork", f"--config-file={self.home}/bus.conf"])
            self._wait_for(lambda: self._connect().close())
            self.process = self._run([self.keyring, "--foreground", "--unlock", "--components=secrets"], b"password")
            self._wait_for(lambda: self._with_collection(lambda collection: collection.ensure_not_locked()))
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self):
        self._cleanup.close()

    __enter__ = start

    def __exit__(self, *_):
        self.stop()

    def lock(self):
        self._with_collection(lambda collection: collection.lock())

    def count(self):
        return self._with_collection(lambda collection: len(list(collection.get_all_items())))

    def outage(self):
        """The keyring is on the bus and never answers."""
        return paused(self.process)

    def _run(self, command, password=b""):
        environment = {"PATH": os.environ["PATH"], **self.environment}
        with open(self.home / "log", "ab") as log:
            process = subprocess.Popen(command, env=environment, stdin=subprocess.PIPE, stdout=log, stderr=log)
        self._cleanup.callback(process.wait)
        self._cleanup.callback(process.kill)
        with process.stdin:
            process.stdin.write(password)
        return process

    def _connect(self):
        return need_module("jeepney.io.blocking").open_dbus_connection(self.bus)

    def _with_collection(self, use):
        with self._connect() as connection:
            return use(self.secretstorage.Collection(connection))

    def _wait_for(self, attempt):
        deadline = time.monotonic() + 30
        while time.monotonic() < deadline:
            with contextlib.suppress(OSError, self.secretstorage.SecretStorageException):
                attempt()
                return
            time.sleep(0.05)
        pytest.fail(f"The Secret Service did not start:\n{(self.home / 'log').read_text()[-2000:]}")
