"""One pass of the C pickler over some objects: it finds their secrets, their text, and makes a snapshot."""

import functools
import io
import pickle
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

from agent_framework import Content, Message
from pydantic import BaseModel

from .matcher import Matcher
from .objects import BY_NAME, PROTOCOL, instance_fields, reduce_object
from .reach import secrets_near
from .refusal import Refusal, too_deep
from .secret_types import is_secret_type


class Probe:
    """What pickle can reach from `objects`, at the moment of the call.

    `secrets` are those that a storage would write. `latent` ones are in the attributes of objects that choose their own
    pickled state, which may leave them out or unwrap them; they count only as text to search for.
    """

    def __init__(self, objects: Sequence[object], _entered: set[int] | None = None) -> None:
        self.objects = objects
        buffer = io.BytesIO()
        prober = _Prober(buffer)
        try:
            prober.dump(objects)
        except Exception as error:
            raise self._refusal(error, "pickled") from None
        self.secrets, self.latent, self._kept = prober.secrets, prober.latent, prober.kept
        self._pickle, self._opaque = buffer.getvalue(), bool(prober.opaque)
        self._texts = [self._pickle]
        # Storages that copy in memory take objects that pickle refuses, so the search goes on in their attributes.
        entered = _entered if _entered is not None else set()
        if opaque := [value for value in prober.opaque if id(value) not in entered]:
            entered.update(map(id, opaque))
            inside = Probe([_contents(value) for value in opaque], entered)
            self.secrets += inside.secrets
            self._texts += inside._texts

    def is_sensitive(self, matcher: Matcher) -> bool:
        """Whether there is a secret, or possibly a copy of one."""
        return bool(self.secrets) or self.contains(matcher)

    def contains(self, matcher: Matcher) -> bool:
        return any(map(matcher.may_occur_in, self._texts))

    def snapshot(self) -> Sequence[object]:
        """Return copies of the objects as they were, which share only secrets and classes with them.

        An object with a part that pickle refuses is returned itself: a copy's finalizer could close a shared handle.
        """
        if self._opaque:
            return self.objects if len(self.objects) == 1 else [Probe([value]).snapshot()[0] for value in self.objects]
        try:
            copies: Sequence[object] = _Restorer(self._pickle, self._kept).load()
        except Exception as error:
            raise self._refusal(error, "unpickled") from None
        return copies

    def _refusal(self, error: Exception, step: str) -> Refusal:
        if len(self.objects) > 1:
            for value in self.objects:
                Probe([value]).snapshot()
        if isinstance(error, RecursionError):
            return too_deep(self.objects[0])
        reason = f"cannot be {step} ({type(error).__name__}), so it could not be loaded again. Store plain data there."
        return Refusal.of(self.objects[0], reason)


def _kept(index: int) -> object:
    """Stands for a shared object in a snapshot. `_Restorer` supplies the real function."""
    raise NotImplementedError


def _set_fields(instance: object, fields: dict[str, object]) -> None:
    instance.__dict__ = fields


class _Prober(pickle.Pickler):
    def __init__(self, buffer: io.BytesIO) -> None:
        super().__init__(buffer, PROTOCOL)
        self.secrets: list[object] = []
        self.latent: list[object] = []
        self.opaque: list[object] = []
        self.kept: list[object] = []
        self._looked_at: set[int] = set()

    def reducer_override(self, value: Any) -> Any:
        cls: Any = type(value)
        if cls is Message or (cls is Content and value.annotations is None):
            # Most of a checkpoint is these two, and their own pickle hooks cost several times more than this.
            fields = value.__dict__
            if fields.get("raw_representation") is not None:
                fields = fields | {"raw_representation": None}
            return object.__new__, (cls,), fields, None, None, _set_fields
        if value is _kept:
            return NotImplemented
        if is_secret_type(cls):
            self.secrets.append(value)
        elif not isinstance(value, BY_NAME):
            reduced = reduce_object(value)
            if isinstance(reduced, tuple):
                if _chooses_its_state(cls):
                    self.latent += secrets_near(value, self._looked_at)
                return reduced
            if reduced is None:
                self.opaque.append(value)
        self.kept.append(value)
        return _kept, (len(self.kept) - 1,)


def _contents(opaque: object) -> object:
    return dict(opaque) if type(opaque) is MappingProxyType else instance_fields(opaque)


@functools.lru_cache(maxsize=4096)
def _chooses_its_state(cls: type) -> bool:
    """The hooks of these bases are known to unwrap nothing."""
    return any(
        all(getattr(cls, hook) is not getattr(base, hook) for base in (object, BaseModel, Message, Content))
        for hook in ("__getstate__", "__reduce__", "__reduce_ex__")
    )


class _Restorer(pickle.Unpickler):
    def __init__(self, data: bytes, kept: list[object]) -> None:
        super().__init__(io.BytesIO(data))
        self._kept = kept

    def find_class(self, module: str, name: str) -> Any:
        return self._kept.__getitem__
