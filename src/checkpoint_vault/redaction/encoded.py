"""A session's objects. One that holds a secret is kept in the record, as the JSON that the store would write."""

import io
import json
import pickle
import secrets
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from agent_framework import AgentSession, Message

from .entries import ENCODED, Entry, copy_entry, secret_entry
from .matcher import NOTHING, Matcher
from .objects import BY_NAME, PROTOCOL, instance_fields, reduce_object
from .packs import make_pack, open_pack
from .probe import Probe
from .refusal import Refusal
from .secret_types import is_secret
from .slots import Slots
from .stowage import Settled, Stowage

_NO_TREE = object()
_SCALARS = (str, int, float, bool, type(None))


class Encoded(Stowage):
    """For a session store. With `json_only`, the store is known to write nothing but the codec's JSON.

    An object's *tree* is what the session codec makes of it, with its secrets still wrapped.
    """

    def __init__(self, objects: Sequence[object], *, json_only: bool) -> None:
        self._json_only = json_only
        # The codec warns of each secret that it meets, and here that is no fault.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "AgentSession state value", RuntimeWarning)
            self._leaves = {id(value): _Leaf(value) for value in objects}
        super().__init__([probe for leaf in self._leaves.values() for probe in leaf.probes])

    def settle(self, matcher: Matcher) -> dict[int, Settled]:
        return {identity: self._settle(leaf, matcher) for identity, leaf in self._leaves.items()}

    def stow(self, values: Sequence[object], slots: Slots) -> list[str]:
        return [self._leaves[id(value)].stow(slots) for value in values]

    def _settle(self, leaf: "_Leaf", matcher: Matcher) -> Settled:
        if any(probe.latent or probe.is_sensitive(matcher) for probe in leaf.probes):
            return (leaf.value, True)
        if self._json_only:
            return (leaf.json_tree(lambda value: value), False)
        # Another object's pickle hooks could lose what its codec keeps, so it is not copied.
        return (leaf.probes[0].snapshot()[0] if type(leaf.value) is Message else leaf.value, False)


class _Leaf:
    def __init__(self, value: object) -> None:
        self.value = value
        self.probes = [Probe([value])]
        self._tree = _tree_of(value)
        self._unwraps = False
        if self.probes[0].secrets:
            self._keep_secrets()
        if self._tree is not _NO_TREE:
            self.probes.append(Probe([self._tree]))

    def json_tree(self, replace: Callable[[object], object]) -> object:
        def checked(value: object) -> object:
            if type(replaced := replace(value)) not in _SCALARS:
                raise Refusal.of(
                    self.value,
                    f"is or holds a {type(self.value if value is _NO_TREE else value).__name__}, which the session "
                    "codec cannot store. Use JSON data, or give register_state_type a codec for it.",
                )
            return replaced

        return _mapped(self._tree, checked)

    def stow(self, slots: Slots) -> str:
        text = json.dumps(self.json_tree(lambda value: slots.reference_for(value) or value), ensure_ascii=False)
        entry = Entry(ENCODED, copy_entry(text).value)
        if self._unwraps:
            slots.require_copies_allowed(self.value)
        if not self._survives(self._tree):
            raise self._refusal()
        return slots.add(entry, self.value)

    def _keep_secrets(self) -> None:
        """A codec may leave a secret as it is, unwrap it, or drop it. The last kind does keep a string in its place."""
        expected = _census(self.value)
        if not self._survives(self._tree, expected):
            slots = Slots(secrets.token_hex(16), NOTHING)
            try:
                tree = _tree_of(open_pack(make_pack([self.value], slots), str)[0])
            except Exception:
                raise self._refusal() from None
            self._tree = _mapped(tree, lambda part: slots.originals.get(part, part) if type(part) is str else part)
            if Probe([self._tree]).contains(Matcher([slots.prefix.encode()])) or not self._survives(
                self._tree, expected
            ):
                raise self._refusal()
        self._unwraps = not _census(self._tree) >= expected

    def _survives(self, tree: object, expected: Counter[Entry] | None = None) -> bool:
        try:
            restored = _decoded(_mapped(tree, lambda value: value))
        except Exception:
            return False
        return tree is not _NO_TREE and _census(restored) >= (expected or Counter())

    def _refusal(self) -> Refusal:
        return Refusal.of(
            self.value,
            f"is a {type(self.value).__name__} that holds a secret, and the session store would drop the secret or "
            "could not restore it. Keep the secret beside it, or give register_state_type a codec that keeps it.",
        )


def decode_object(text: bytes, prefix: str, value_of: Callable[[str], object]) -> object:
    tree = json.loads(text.decode("utf-8", "surrogatepass"))
    return _decoded(
        _mapped(tree, lambda part: value_of(part) if type(part) is str and part.startswith(prefix) else part)
    )


def _tree_of(value: object) -> object:
    session = AgentSession(session_id="-")
    session.state["value"] = value
    try:
        return session.to_dict()["state"]["value"]
    except Exception:
        return _NO_TREE


def _decoded(tree: object) -> object:
    return AgentSession.from_dict({"session_id": "-", "state": {"value": tree}}).state["value"]


def _mapped(tree: object, change: Callable[[Any], object]) -> object:
    if type(tree) is dict:
        return {change(key): _mapped(item, change) for key, item in tree.items()}
    return [_mapped(item, change) for item in tree] if type(tree) is list else change(tree)


def _census(value: object) -> Counter[Entry]:
    """Count how often each secret occurs."""
    counter = _Counter()
    counter.dump(value)
    return counter.counts


class _Counter(pickle.Pickler):
    def __init__(self) -> None:
        super().__init__(io.BytesIO(), PROTOCOL)
        self.counts: Counter[Entry] = Counter()

    def persistent_id(self, value: object) -> int | None:
        if is_secret(value):
            self.counts[secret_entry(value)] += 1
        return 0 if is_secret(value) or isinstance(value, BY_NAME) else None

    def reducer_override(self, value: object) -> Any:
        recipe = reduce_object(value)
        return recipe if isinstance(recipe, tuple) else (dict, (), instance_fields(value) if recipe is None else None)
