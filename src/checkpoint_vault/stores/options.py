"""The options that every wrapper takes, checked once, and the redaction policy that follows from them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from agent_framework.exceptions import WorkflowCheckpointException

from ..config.declared import Config, Declared
from ..detect import Detect as Guessing
from ..detect import Detector, KnownValues
from ..errors import SetupError
from ..redaction import ObjectCodec, Policy
from ..vault import Vault, memory_of
from .refresh import Refresh

OnSaveError = Callable[[WorkflowCheckpointException, str], object]
Detect = Guessing | None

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
        if isinstance(self.detect, Iterator):  # each save reads it again
            object.__setattr__(self, "detect", list(self.detect))

    def declared(self, vault: Vault) -> Declared | None:
        """Raises `SetupError` for a wrong `config`."""
        return None if self.config is None else Declared(self.config, memory_of(vault).of(self.scope).loaded_config)

    def policy(self, vault: Vault, codec: ObjectCodec, declared: Declared | None, max_record_size: int) -> Policy:
        """Return the policy for one save or load. Raises `SetupError` for a wrong `detect`."""
        shared = memory_of(vault)
        memory = shared.of(self.scope)
        known = [shared.marked, memory.secrets, memory.copies, *self.also_known]
        detect = not self.config_only if self.detect is None else self.detect
        # Under `config_only` a find is a refusal, which neither a suspicion nor another wrapper's guess may cause.
        guessed = None if self.config_only else memory.guessed
        return Policy(
            codec=codec,
            detector=Detector(known, detect, guessed, shared.cache, suspects=not self.config_only),
            certain=Detector(known, detect=False),
            memory=memory,
            marked=shared.marked,
            loaded_as=declared.loaded_as if declared else None,
            encrypt_state=self.encrypt_state,
            config_only=self.config_only,
            allowed_types=self.allowed_types,
            max_plaintext=max_record_size - _LABEL_ROOM,
        )
