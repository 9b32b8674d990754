"""The options of `Protection` and of every wrapper: their types, their defaults and their validation."""

import functools
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self, TypedDict

from .config.declared import Config, Declared, declare
from .detect import Detect, Detector
from .envelope import Owner
from .errors import SetupError, WorkflowCheckpointException, raise_detached

OnSaveError = Callable[[WorkflowCheckpointException, str], object]
Refresh = Callable[[Any, Owner], object]
Scope = str | Callable[[], str]
Ids = Callable[[str], Iterable[Any] | Awaitable[Iterable[Any]]]

_SET_THE_TENANT = "It must return the current tenant's id as a str. Set the tenant before a store is used."


class Options(TypedDict, total=False):
    """The keyword arguments of `Protection` and of every wrapper. A wrapper ignores those that its store cannot use."""

    scope: Scope
    """A tenant's id, or a function that returns the current one. A scope cannot touch another's protected documents."""
    encrypt_state: bool
    """Encrypt all of a document but its routing fields. This is the default. With False, only secrets are hidden."""
    allow_unencrypted: bool
    """Also load documents that were saved unencrypted. Use it until `migrate` has encrypted them."""
    write_unprotected: bool
    """Save documents unencrypted, and load any form. Use it while some workers still run without the wrapper."""
    allowed_checkpoint_types: Iterable[str] | None
    """More `"module:qualname"` types that an encrypted state may hold."""
    config: Config | None
    """Credentials to store by name: environment variables, or a mapping from names to values, functions or sources."""
    config_only: bool
    """Refuse to save a secret that does not come from `config`."""
    refresh: Refresh | None
    """A function, plain or async, that a load calls with each secret and its owner. It returns a new one or `None`."""
    detect: Detect | None
    """How readable mode detects credentials: `True`, `False`, `"precise"`, or a list of extra regular expressions."""
    private_files: bool
    """Keep a file store's folder 0700 and its files 0600. This is the default."""
    durable: bool
    """Sync a file store's file and folder before a save returns. This is the default."""
    verify_saves: bool
    """Read each document back after saving it, for stores that accept data which they cannot load."""
    on_save_error: OnSaveError | None
    """A function, plain or async, that is called with the error and the document's id before a failed save raises."""


class StoreOptions(Options, total=False):
    """`Options`, and the keyword arguments that describe one store."""

    name: str
    """A name that lets `gc` and `erase` tell this store from others of its kind in the vault. A folder needs none."""
    ids: Ids | None
    """A function, plain or async, that returns all of a scope's ids in this store, so that commands can list it."""


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A wrapper's `StoreOptions`, checked and with their defaults."""

    scope: Scope = ""
    encrypt_state: bool = True
    allow_unencrypted: bool = False
    write_unprotected: bool = False
    allowed_checkpoint_types: tuple[str, ...] | None = None
    config: Config | None = field(default=None, repr=False)
    config_only: bool = False
    refresh: Refresh | None = None
    detect: Detect | None = None
    private_files: bool = True
    durable: bool = True
    verify_saves: bool = False
    on_save_error: OnSaveError | None = None
    name: str = ""
    ids: Ids | None = None

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> Self:
        """Return the settings for these options. Raises `SetupError` for a wrong one, so that it shows at start-up."""
        if unknown := sorted(options.keys() - cls.__dataclass_fields__.keys()):
            raise SetupError(
                f"There is no option `{unknown[0]}`. The options are: {', '.join(cls.__dataclass_fields__)}."
            )
        given = dict(options)
        if given.get("config") is not None:
            given["config"] = declare(given["config"])
        if given.get("allowed_checkpoint_types") is not None:
            given["allowed_checkpoint_types"] = tuple(given["allowed_checkpoint_types"])
        if isinstance(given.get("detect"), Iterator):  # each save reads it again
            given["detect"] = list(given["detect"])
        return cls(**given)

    def __post_init__(self) -> None:
        if not isinstance(self.scope, str) and not callable(self.scope):
            raise SetupError("`scope` must be a str, such as a tenant's id, or a function that returns one.")
        if callable(self.scope) and not self.encrypt_state:
            raise SetupError(
                "With a function as `scope`, tenants share the store, and what encrypt_state=False leaves readable "
                "would be everybody's. Leave encrypt_state out, or give each tenant a store and a fixed scope."
            )
        if not isinstance(self.name, str):
            raise SetupError("`name` must be a str that tells this store apart from the others that use the vault.")
        if not all(isinstance(each, str) and ":" in each for each in self.allowed_checkpoint_types or ()):
            raise SetupError('`allowed_checkpoint_types` is a list of names such as "my_app.models:MyState".')
        functions = {"on_save_error": "the error and the id", "refresh": "the secret and its owner", "ids": "a scope"}
        for name, arguments in functions.items():
            if getattr(self, name) is not None and not callable(getattr(self, name)):
                raise SetupError(f"`{name}` must be a function that takes {arguments}.")
        if self.detect is not None:
            Detector(detect=self.detect)
        _ = self.declared

    @property
    def requires_encryption(self) -> bool:
        """Whether a load refuses every document that is not encrypted whole."""
        return self.encrypt_state and not self.allow_unencrypted and not self.write_unprotected

    @functools.cached_property
    def declared(self) -> Declared | None:
        return None if self.config is None else Declared(self.config)

    def as_options(self) -> dict[str, Any]:
        """Return these settings as keyword arguments for a wrapper."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    def scope_now(self) -> str:
        """Return the scope for an operation that starts now.

        Raises `SetupError` if `scope` is a function that raises, or that returns anything but a non-empty str.
        """
        if isinstance(self.scope, str):
            return str.__str__(self.scope)
        try:
            given = self.scope()
        except Exception as error:
            raise_detached(SetupError(f"The `scope` function raised {type(error).__name__}. {_SET_THE_TENANT}"))
        if not isinstance(given, str) or not given:
            what = "an empty str" if isinstance(given, str) else f"a {type(given).__name__}"
            raise SetupError(f"The `scope` function returned {what}. {_SET_THE_TENANT}")
        return str.__str__(given)
