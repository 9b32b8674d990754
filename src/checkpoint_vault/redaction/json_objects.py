"""Handles objects for stores that use the framework's session codec.

An object that holds a secret is kept in the record as JSON. An object's *tree* is the dicts and lists that the session
codec converts it to, with its secrets still wrapped.
"""

import json
import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, cast

from agent_framework import AgentSession, Message

from .capture import CapturedBody, CapturedObject
from .entries import ENCODED, Entry, copy_entry, reveal, secret_entry
from .objects import ObjectCodec
from .packs import make_pack, open_pack
from .references import EntryTable
from .refusal import Refusal

_NO_TREE = object()
_SCALARS = (str, int, float, bool, type(None))


class SessionCodec(ObjectCodec):
    """The codec for a session store that may either write JSON or keep objects.

    Objects that hold no secret are passed to the store as objects.
    """

    is_json = True
    writes_trees = False

    def capture(self, value: object, captured: CapturedBody) -> CapturedObject:
        # The session codec warns about each wrapped secret, but here they are expected.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "AgentSession state value", RuntimeWarning)
            return _Encoded(value, captured)

    def references(
        self, objects: Sequence[CapturedObject], captured: CapturedBody, table: EntryTable
    ) -> dict[CapturedObject, str]:
        keys = {obj for _, obj in captured.odd_keys}
        references = {}
        for obj in cast(Sequence[_Encoded], objects):
            if obj.latent or table.is_sensitive(obj):
                if obj in keys:
                    raise Refusal.of(
                        obj.original, "holds a secret, and this store keeps keys only as text. Use another key."
                    )
                if not (obj.secrets or obj.latent or self.writes_trees) and obj.hides_a_copy(table):
                    raise obj.refusal()
                references[cast(CapturedObject, obj)] = obj.enter(table)
        return references

    def stored(self, obj: CapturedObject, reference: str | None, table: EntryTable) -> object:
        return reference or obj.value


class JsonCodec(SessionCodec):
    """The codec for a store that is known to write only the session codec's JSON. It is given trees, not objects."""

    writes_trees = True

    def stored(self, obj: CapturedObject, reference: str | None, table: EntryTable) -> object:
        return reference or cast(_Encoded, obj).json_tree(lambda value: value)


class _Encoded(CapturedObject):
    """A captured object together with its tree. Texts and secrets are collected from both."""

    def __init__(self, value: object, captured: CapturedBody) -> None:
        # Only a message is copied: another object's pickle hooks could lose what its codec keeps.
        obj = CapturedObject(value, captured, copying=type(value) is Message).look()
        super().__init__(value, captured)
        self.value, self.texts, self.secrets, self.latent = obj.value, obj.texts, obj.secrets, obj.latent
        self._tree = _tree_of(value)
        self._unwraps = False
        self._tree_texts: list[str | bytes] = []
        if self.secrets:
            self._keep_secrets()
        if self._tree is not _NO_TREE:
            in_tree = CapturedObject(self._tree, captured).look()
            self._tree_texts = in_tree.texts
            self.texts += in_tree.texts
            self.secrets += in_tree.secrets

    def hides_a_copy(self, table: EntryTable) -> bool:
        """Return True if none of the tree's texts must move, so the selected text is only in the object.

        The record keeps only the tree, so a store that keeps objects would lose that text.
        """
        return not any(map(table.must_move, self._tree_texts))

    def json_tree(self, replace: Callable[[object], object]) -> object:
        """Return the tree with `replace` applied to each key and leaf. Raises `Refusal` if it is not JSON data."""

        def checked(value: object) -> object:
            if type(replaced := replace(value)) not in _SCALARS:
                raise Refusal.of(
                    self.original,
                    f"is or holds a {type(self.original if value is _NO_TREE else value).__name__}, which the session "
                    "codec cannot store. Use JSON data, or give register_state_type a codec for it.",
                )
            return replaced

        return _mapped(self._tree, checked)

    def enter(self, table: EntryTable) -> str:
        """Add the object's JSON to `table`, and return its reference. Raises `Refusal` if it would not load."""
        text = json.dumps(self.json_tree(lambda value: table.reference_for(value) or value), ensure_ascii=False)
        if self._unwraps and table.config_only:
            raise Refusal.of(
                self.original,
                "has a codec that unwraps its secret, and config_only=True stores no secret. Keep it wrapped.",
            )
        for secret in self.secrets if self._unwraps else ():  # so that `find` and `show` know its value
            table.add(copy_entry(reveal(secret)), secret)
        if not _survives(self._tree, Counter()):
            raise self.refusal()
        return table.add(Entry(ENCODED, copy_entry(text).value), self.original)

    def _keep_secrets(self) -> None:
        """Make sure that the object's secrets survive encoding and decoding, or raise `Refusal`.

        A type's codec may leave a secret wrapped, unwrap it, or drop it. A codec that drops secrets may still keep
        strings, so the object is then encoded with references in their place, and the secrets are put back into the
        tree.
        """
        expected = Counter(map(secret_entry, self.secrets))
        if not _survives(self._tree, expected):
            table = EntryTable()
            try:
                tree = _tree_of(open_pack(make_pack([self.original], table.reference_for), str)[0])
            except Exception:
                raise self.refusal() from None
            self._tree = _mapped(tree, lambda part: table.originals.get(part, part) if type(part) is str else part)
            mangled = any(
                type(text) is str and table.prefix in text for text in CapturedObject(self._tree).look().texts
            )
            if mangled or not _survives(self._tree, expected):
                raise self.refusal()
        self._unwraps = not _census(self._tree) >= expected

    def refusal(self) -> Refusal:
        return Refusal.of(
            self.original,
            f"is a {type(self.original).__name__} that holds a secret, and the session store would drop the secret or "
            "could not restore it. Keep the secret beside it, or give register_state_type a codec that keeps it.",
        )


def decode_object(text: bytes, prefix: str, value_of: Callable[[str], object]) -> object:
    """Rebuild an object from its JSON in a record. `value_of` resolves the references that start with `prefix`."""
    tree = json.loads(text.decode("utf-8", "surrogatepass"))
    return _decoded(
        _mapped(tree, lambda part: value_of(part) if type(part) is str and part.startswith(prefix) else part)
    )


def _survives(tree: object, secrets: Counter[Entry]) -> bool:
    """Return True if `tree` can be decoded, and the decoded object still holds all of `secrets`."""
    try:
        restored = _decoded(_mapped(tree, lambda value: value))
    except Exception:
        return False
    return tree is not _NO_TREE and (not secrets or _census(restored) >= secrets)


def _census(value: object) -> Counter[Entry]:
    """Count how often each wrapped secret occurs inside `value`."""
    return Counter(map(secret_entry, CapturedObject(value).look().secrets))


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
