"""A back end of your own: a file for each record, in one folder. It needs `flock`, so Linux or macOS."""

import asyncio
import contextlib
import fcntl
import os
import tempfile
import time
from pathlib import Path

from agent_framework import InMemoryCheckpointStorage, SecretString, WorkflowCheckpoint

from checkpoint_vault import Vault, VaultedCheckpointStorage
from checkpoint_vault.errors import VaultUnavailableError


class FolderBackend:
    def __init__(self, folder):
        self.folder = Path(folder)

    def __str__(self):
        return str(self.folder)

    def read_header(self):
        return self.get("header") if self.folder.exists() else None

    def swap_header(self, expected, new):
        if expected is None:
            self.folder.mkdir(mode=0o700, exist_ok=True)
        return self.folder.exists() and self.replace([("header", expected, new)]) == 1

    def put(self, records):
        with self._locked():
            for name, data in records.items():
                self._write(name, data)

    def get(self, record_id):
        with self._locked():
            return self._read(record_id)

    def replace(self, changes):
        with self._locked():
            return len([self._write(name, new) for name, expected, new in changes if self._read(name) == expected])

    def delete(self, record_ids):
        with self._locked():
            for name in record_ids:
                (self.folder / name).unlink(missing_ok=True)

    def page(self, after, limit):
        with self._locked():
            names = sorted(name for name in os.listdir(self.folder) if len(name) == 32 and name > after)
            return [(name, self._read(name)) for name in names[:limit]]

    def close(self):
        """Nothing stays open between calls."""

    def _read(self, name):
        return (self.folder / name).read_bytes() if (self.folder / name).exists() else None

    def _write(self, name, data):
        with tempfile.NamedTemporaryFile(dir=self.folder, delete=False) as file:  # made 0600
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        os.replace(file.name, self.folder / name)

    @contextlib.contextmanager
    def _locked(self):
        try:
            with contextlib.ExitStack() as stack:
                stack.callback(os.close, folder := os.open(self.folder, os.O_RDONLY))
                for _ in range(5000):
                    with contextlib.suppress(BlockingIOError):
                        fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        break
                    time.sleep(0.002)
                else:
                    raise TimeoutError("it stayed locked for 10 s")
                yield
                os.fsync(folder)
        except OSError as error:
            raise VaultUnavailableError(f"The vault at {self} cannot be used: {error}") from error


async def main(folder):
    with Vault(FolderBackend(folder / "vault"), key=f"file:{folder / 'root.key'}", create=True) as vault:
        storage = VaultedCheckpointStorage(InMemoryCheckpointStorage(), vault)
        saved = await storage.save(WorkflowCheckpoint("demo", "graph", state={"token": SecretString("demo-token")}))
        print("files in the vault:", sorted(os.listdir(folder / "vault")))
        print("secret is back:", (await storage.load(saved)).state["token"].get_secret_value() == "demo-token")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        asyncio.run(main(Path(temporary)))
