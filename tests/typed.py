"""What a type checker must make of the public names. `make lint` runs mypy on this file, and nothing runs it."""

from typing import assert_type

from agent_framework import (
    FileCheckpointStorage,
    FileHistoryProvider,
    FileSessionStore,
    FileSystemAgentFileStore,
    TodoFileStore,
)

import checkpoint_vault as cv

protection = cv.Protection(cv.Vault(), scope="acme")

assert_type(protection.wrap(FileCheckpointStorage("."), name="runs"), cv.VaultedCheckpointStorage)
assert_type(protection.wrap(FileSessionStore(".")), cv.VaultedSessionStore)
assert_type(protection.wrap(FileHistoryProvider(".")), cv.VaultedHistoryProvider)
assert_type(protection.wrap(FileSystemAgentFileStore(".")), cv.VaultedFileStore)
assert_type(protection.wrap(TodoFileStore(".")), cv.VaultedTodoStore)
assert_type(protection.wrap(object(), kind="json"), cv.VaultedJsonStore)

# Each of these is a mistake. mypy reports an `ignore` that is not needed, so it must find them all.
cv.Protection(cv.Vault(), encrypt=True)  # type: ignore[call-arg]
cv.Protection(cv.Vault(), name="runs")  # type: ignore[call-arg]
cv.VaultedSessionStore(FileSessionStore("."), cv.Vault(), durable="yes")  # type: ignore[arg-type]
protection.wrap(FileSessionStore("."), scopes="acme")  # type: ignore[call-overload]
protection.wrap(FileSessionStore(".")).load("id")  # type: ignore[attr-defined]
