"""The package's errors, grouped by what the operator has to do about them."""

import json
from typing import NoReturn

from agent_framework.exceptions import WorkflowCheckpointException


class VaultError(WorkflowCheckpointException):
    """The base class of this package's errors.

    It derives from `WorkflowCheckpointException` because the framework replaces other exceptions with a generic
    message.
    """


class SetupError(VaultError):
    """An argument, address, path or installation is wrong. Correct it and start again."""


class RootKeyError(VaultError):
    """There is no usable root key. This class itself is raised for a malformed key or a faulty key provider."""


class KeyMissingError(RootKeyError):
    """Nothing is stored at the key's address."""


class WrongKeyError(RootKeyError):
    """The key exists, but it is not one of this vault's root keys."""


class KeyDeniedError(RootKeyError):
    """The key service or keyring refuses access: permission is missing, the key is disabled, or it is locked."""


class VaultUnavailableError(VaultError):
    """The back end cannot be reached, read or written. Nothing is lost; retry when it is back."""


class KeyUnavailableError(VaultUnavailableError):
    """The key service or keyring does not answer. Retry when it is back."""


class RecordMissingError(VaultError):
    """The vault does not hold the record that a stored document refers to."""


class ConfigMissingError(VaultError):
    """A config name is undeclared, unset or empty, or its source failed."""


class IntegrityError(VaultError):
    """Stored data fails authentication: it is damaged, was changed, or belongs to something else."""


class FormatVersionError(VaultError):
    """A later release wrote the stored data. Upgrade checkpoint-vault."""


class UnprotectableError(VaultError):
    """The save was refused, because a value cannot be protected in a way that a load could restore."""


class RestoreError(VaultError):
    """The stored data is authentic, but this process cannot rebuild an object in it. Import or allow its type."""


class StorageError(VaultError):
    """The wrapped storage failed."""


class DamagedCheckpointError(StorageError):
    """A checkpoint file exists and cannot be loaded. Restore it or delete it."""


def raise_detached(error: Exception) -> NoReturn:
    """Raise `error` with no link to the exception being handled, whose text or attributes may hold a secret.

    `raise ... from None` only hides the link; error trackers still follow `__context__`.
    """
    try:
        raise error from None
    finally:
        error.__context__ = None


def drop_decoders_input(error: BaseException | None, *, until: BaseException | None) -> None:
    """Erase the input that JSON and Unicode decoding errors keep, because it may hold a secret.

    This covers `error` and its `__context__` chain up to, but not including, `until`: the exception that the caller was
    already handling.
    """
    while error is not None and error is not until:
        if isinstance(error, json.JSONDecodeError):
            error.doc = ""
        elif isinstance(error, UnicodeDecodeError):
            error.object, error.args = b"", (error.encoding, b"", error.start, error.end, error.reason)
        error = error.__context__
