"""The options that every wrapper takes, checked once, and the redaction policy that follows from them."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from agent_framework.exceptions import WorkflowCheckpointException

from ..config.declared import Config, Declared
from ..detect import Detector, KnownValues
from ..errors import SetupError
from ..redaction import ObjectCodec, Policy
from ..vault import Vault, memory_of, records_of
from .refresh import Refresh

OnSaveError = Callable[[WorkflowCheckpointException, str], object]
Detect = bool | Sequence[str | re.Pattern[str]] | None

_LABEL_ROOM = 2048


@dataclass(frozen=True, kw_only=True)
class Options:
    """As for `VaultedCheckpointStorage`. `also_known` has more values to protect, for a migration."""

    config: Config | None = field(default=None, repr=False)
    config_only: bool = False
    encrypt_state: bool = False
    allow_unencrypted: bool = False
    allowed_types: Collection[str] = ()
    scope: str = ""
    verify_saves: bool = False
    on_save_error: OnSaveError | None = None
    detect: Detect = None
    refresh: Refresh | None = None
    also_known: Sequence[KnownValues] = ()

    @classmethod
    def among(cls, arguments: Mapping[str, Any], **others: Any) -> Self:
        """Take the options by name from a wrapper's `arguments`, so that none can be left out on the way."""
        return cls(**{name: arguments[name] for name in cls.__dataclass_fields__ if name in arguments} | others)

    def __post_init__(self) -> None:
        if not isinstance(self.scope, str):
            raise SetupError("`scope` must be a str, such as a tenant's id.")
        if self.on_save_error is not None and not callable(self.on_save_error):
            raise SetupError("`on_save_error` must be a function that takes the error and the id.")
        if self.refresh is not None and not callable(self.refresh):
            raise SetupError("`refresh` must be a function that takes the secret and its owner.")

    def declared(self, vault: Vault) -> Declared | None:
        """Raises `SetupError` for a wrong `config`."""
        return None if self.config is None else Declared(self.config, memory_of(vault).of(self.scope).loaded_config)

    def policy(self, vault: Vault, codec: ObjectCodec, declared: Declared | None) -> Policy:
        """Raises `SetupError` for a wrong `detect`."""
        memory = memory_of(vault).of(self.scope)
        certain = [memory_of(vault).marked, memory.known, *self.also_known]
        # Under `config_only` a find is a refusal, which another wrapper's guess must not cause.
        known = certain if self.config_only else [*certain, memory.guessed]
        return Policy(
            codec=codec,
            detector=Detector(known, not self.config_only if self.detect is None else self.detect),
            certain=Detector(certain, detect=False),
            memory=memory,
            loaded_as=declared.loaded_as if declared else None,
            encrypt_state=self.encrypt_state,
            config_only=self.config_only,
            allowed_types=self.allowed_types,
            max_plaintext=records_of(vault).backend.max_record_size - _LABEL_ROOM,
        )
