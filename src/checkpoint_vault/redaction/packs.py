"""Packs: how an object that holds a secret is stored.

A pack is the object's pickle with each secret cut out. No object is ever built around a reference, where a constructor
or `__setstate__` could reject or transform it. Classes are cut out too and travel beside the pickle as real classes, so
the wrapped storage applies its own allow-list to them, and a storage in memory keeps local classes and lambdas.
"""

import io
import pickle
from collections.abc import Callable, Collection, Sequence
from typing import Any

from cryptography.hazmat.primitives.hashes import SHA256, Hash

from .reach import ATOMS, PROTOCOL, recipe_of
from .references import Pack
from .refusal import Refusal, too_deep

ReferenceFor = Callable[[object], str | None]

_CONTAINERS = frozenset({dict, list, tuple, set, frozenset})
# A storage's allow-list admits `getattr`, but not for fetching a method. If a pack holds a bound method, this sample
# is stored beside it, so that the storage refuses at save time rather than at load time.
_A_BOUND_METHOD = "".join


def digest_of(pack: Pack) -> bytes:
    digest = Hash(SHA256())
    digest.update(pack.pickle)
    return digest.finalize()


def make_pack(objects: Sequence[object], reference_for: ReferenceFor, shared: Collection[int] = ()) -> Pack:
    """Pickle `objects` into a pack, with references in place of their secrets. Raises `Refusal` on failure.

    Values whose id is in `shared` are kept beside the pickle, as classes are.
    """
    buffer = io.BytesIO()
    packer = _Packer(buffer, reference_for, shared)
    try:
        packer.dump(list(objects))
    except Refusal:
        raise
    except Exception as error:
        raise cannot_restore(objects[0], error) from None
    return Pack(buffer.getvalue(), tuple(packer.types))


def open_pack(pack: Pack, value_of: Callable[[str], object]) -> list[object]:
    """Unpickle a pack and return its objects. `value_of` supplies the value of each reference."""
    objects: list[object] = _Unpacker(pack, value_of).load()
    return objects


def cannot_restore(culprit: object, error: Exception) -> Refusal:
    if isinstance(error, RecursionError):
        return too_deep(culprit)
    return Refusal.of(
        culprit,
        f"holds a secret and does not survive pickling ({type(error).__name__}). Keep the secret in plain data.",
    )


class _Packer(pickle.Pickler):
    def __init__(self, buffer: io.BytesIO, reference_for: ReferenceFor, shared: Collection[int]) -> None:
        super().__init__(buffer, PROTOCOL)
        self.types: list[object] = []
        self._reference_for = reference_for
        self._shared = shared
        self._decided: dict[int, tuple[object, str | int | None]] = {}
        self._recipes: dict[int, object] = {}

    def persistent_id(self, value: object) -> str | int | None:
        cls = type(value)
        if cls in ATOMS or (cls in _CONTAINERS and id(value) not in self._shared):
            return None
        decided = self._decided.get(id(value))
        if decided is None:
            decided = self._decided[id(value)] = value, self._decide(value)
        return decided[1]

    def reducer_override(self, value: object) -> Any:
        return self._recipes[id(value)]

    def _decide(self, value: object) -> str | int | None:
        """Return the persistent id for `value`: a reference, an index into `types`, or `None` to pickle it."""
        reference = self._reference_for(value)
        if reference is not None or type(value) in (str, bytes):
            return reference
        if id(value) in self._shared:
            return self._carry(value)
        recipe = recipe_of(value)
        if recipe is None:
            raise Refusal.of(
                value, "cannot be pickled, and it or the object around it holds a secret. Store the secret separately."
            )
        if isinstance(recipe, str):
            return self._carry(value)
        if recipe.make is getattr:
            if isinstance(recipe.arguments[0], type):
                return self._carry(value)
            self._carry(_A_BOUND_METHOD)
        make, arguments, state, items, pairs, set_state = recipe
        self._recipes[id(value)] = make, arguments, state, iter(items), iter(pairs), set_state
        return None

    def _carry(self, value: object) -> int:
        self.types.append(value)
        return len(self.types) - 1


class _Unpacker(pickle.Unpickler):
    def __init__(self, pack: Pack, value_of: Callable[[str], object]) -> None:
        super().__init__(io.BytesIO(pack.pickle))
        self._types = pack.types
        self._value_of = value_of

    def persistent_load(self, persistent_id: str | int) -> object:
        return self._value_of(persistent_id) if isinstance(persistent_id, str) else self._types[persistent_id]

    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError("a pack imports nothing")
