"""The options that the wrappers share, their validation, and the redaction policy that is built from them."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

from agent_framework.exceptions import WorkflowCheckpointException

from ..config.declared import Config, Declared, declare
from ..detect import Detect, Detector, KnownValues
from ..errors import SetupError, raise_detached
from ..redaction import Mode, ObjectCodec, Policy
from ..vault import Memory
from .refresh import Refresh

OnSaveError = Callable[[WorkflowCheckpointException, str], object]
DetectOption = Detect | None
Scope = str | Callable[[], str]

_LABEL_ROOM = 2048
_SET_THE_TENANT = "It must return the current tenant's id as a str. Set the tenant before a store is used."


@dataclass(frozen=True, kw_only=True)
class Options:
    """The validated options of a wrapper. `VaultedCheckpointStorage` describes them.

    `also_known` is for migrations: it holds further values to protect. An invalid option raises `SetupError` when the
    object is created, so that the mistake shows at start-up.
    """

    config: Config | None = field(default=None, repr=False)
    config_only: bool = False
    encrypt_state: bool = False
    allow_unencrypted: bool = False
    allowed_types: Collection[str] = ()
    scope: Scope = ""
    verify_saves: bool = False
    on_save_error: OnSaveError | None = None
    detect: DetectOption = None
    refresh: Refresh | None = None
    also_known: Sequence[KnownValues] = ()

    @classmethod
    def among(cls, arguments: Mapping[str, Any], **others: Any) -> Self:
        """Build `Options` from the entries of a wrapper's `arguments` that are named after an option, plus `others`.

        Picking them by name means that a wrapper cannot forget to pass an option on.
        """
        return cls(**{name: arguments[name] for name in cls.__dataclass_fields__ if name in arguments} | others)

    def __post_init__(self) -> None:
        if not isinstance(self.scope, str) and not callable(self.scope):
            raise SetupError("`scope` must be a str, such as a tenant's id, or a function that returns one.")
        if self.is_shared and (not self.encrypt_state or self.allow_unencrypted):
            raise SetupError(
                "With a function as `scope`, tenants share the store, so every document must have an owner. Pass "
                "encrypt_state=True, without allow_unencrypted. `checkpoint-vault migrate` encrypts older data."
            )
        if self.on_save_error is not None and not callable(self.on_save_error):
            raise SetupError("`on_save_error` must be a function that takes the error and the id.")
        if self.refresh is not None and not callable(self.refresh):
            raise SetupError("`refresh` must be a function that takes the secret and its owner.")
        if isinstance(self.detect, Iterator):  # each save reads it again
            object.__setattr__(self, "detect", list(self.detect))
        Detector(detect=self.detect is None or self.detect)
        if self.config is not None:
            object.__setattr__(self, "config", declare(self.config))
            Declared(self.config)

    @property
    def is_shared(self) -> bool:
        """Whether `scope` is a function, so that many scopes share one wrapper and its store."""
        return callable(self.scope)

    def mode(self, codec: ObjectCodec) -> Mode:
        return Mode(
            codec=codec,
            encrypt_state=self.encrypt_state,
            config_only=self.config_only,
            allowed_types=self.allowed_types,
        )

    def policy(
        self, shared: Memory, scope: str, codec: ObjectCodec, declared: Declared | None, max_record_size: int
    ) -> Policy:
        """Return the policy for one save or load."""
        memory = shared.of(scope)
        known = [*shared.marks(), memory.secrets, memory.copies, *self.also_known]
        detect = not self.config_only if self.detect is None else self.detect
        # With `config_only`, a match makes the save fail. A suspicion or another wrapper's guess must not do that.
        guessed = None if self.config_only else memory.guessed
        return Policy(
            **vars(self.mode(codec)),
            detector=Detector(known, detect, guessed, shared.cache, suspects=not self.config_only),
            certain=Detector(known, detect=False),
            memory=memory,
            marked=shared.marks(),
            loaded_as=declared.loaded_as if declared else None,
            max_plaintext=max_record_size - _LABEL_ROOM,
        )


def scope_now(scope: Scope) -> str:
    """Return the scope for an operation that starts now, calling `scope` if it is a function.

    Raises `SetupError` if the function raises, or returns anything but a non-empty str.
    """
    if isinstance(scope, str):
        return scope
    try:
        given = scope()
    except Exception as error:
        raise_detached(SetupError(f"The `scope` function raised {type(error).__name__}. {_SET_THE_TENANT}"))
    if not isinstance(given, str) or not given:
        what = "an empty str" if isinstance(given, str) else f"a {type(given).__name__}"
        raise SetupError(f"The `scope` function returned {what}. {_SET_THE_TENANT}")
    return str.__str__(given)
