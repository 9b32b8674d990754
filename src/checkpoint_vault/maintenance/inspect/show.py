"""`show` gives a stored document's structure, without the application's text unless it is asked for."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any

from ..._audit import Event
from ..._files import user_path
from ...detect import Detector, Hint, named_texts
from ...errors import IntegrityError, SetupError, StorageError, raise_detached
from ...stores import CHECKPOINT_ROUTING, read_file
from ...vault import Keys
from ..access import Target
from ..kinds import KINDS
from ..records import known_values
from ..scanning import stored_data
from ..stored import App, Reach, Stored, Survey
from ..stored.documents import parse_file
from ..stored.opening import open_marker
from ..stored.walk import AnyPath, may_be_database
from ..stored.wrapper import WrapperSource
from .tree import Builder, Note, unused

_NAME = re.compile(r"[A-Za-z_][A-Za-z_-]{0,47}[0-9]{0,2}")
"""Matches the dict keys that look like field names, which are shown by default. Other keys may be application data."""
_WORD = re.compile(r"[a-z_]{1,32}")
_IDS = frozenset({*CHECKPOINT_ROUTING, "session_id", "message_id", "call_id"})


@dataclass(frozen=True)
class ShowReport:
    """The result of `show`: the document as JSON data, with notes in place of what is withheld.

    A Python object appears as a dict of its `__class__` and its attributes that are not `None`.
    """

    document: Any
    ok = True


def show(
    vault: Target,
    file: AnyPath,
    *,
    key: Keys | None = None,
    app: App | None = None,
    scope: str | None = None,
    kind: str | None = None,
    text: bool = False,
) -> ShowReport:
    """Return a document's structure, ids, types and sizes, from encrypted state too. It runs no stored code.

    `file` is a path or, with `app`, the id of a document of that `scope` and `kind`. With `text`, the application's
    text and numbers are shown too, except secrets and what looks like a credential.

    Raises `SetupError` if there is no such document, and `RecordMissingError` or `IntegrityError` as a load would.
    """
    if (kind in KINDS) != (app is not None) or (scope is not None and app is None):
        raise SetupError(f"Give a FILE, or an id with --app, --scope and a --kind out of: {', '.join(KINDS)}.")
    with Event("show") as event, Reach(None, key=key, app=app, scope=scope or "").survey(vault) as survey:
        stored = _from_app(survey, kind, str(file)) if kind else _from_file(survey, Path(user_path(file, "The path")))
        event.kind, event.scope, event.count = stored.kind, survey.scope_of(stored) or "", len(stored.parts)
        event.workflow, event.owner_id = stored.workflow, stored.id
        event.record_id = next((marker.records[0] for marker in stored.markers), "")
        try:
            builder, trees = Builder(), []
            for part in stored.parts:
                marker = part.marker if part.marker and part.marker.records else None
                opened = open_marker(survey, marker, stored.routing, stored.workflow) if marker else None
                trees.append(builder.part(stored_data(stored, part.data), part, opened))
            tree = trees if isinstance(stored.content, list) or len(trees) > 1 else trees[0]
            known = known_values(survey.vault)
            known.add_secrets(builder.secrets)
            texts: dict[str | bytes, Hint] = {}
            for each, hint in named_texts(_as_data(tree)):
                texts[each] = max(hint, texts.get(each, hint))
            return ShowReport(_Censor(Detector([known]).select(texts), text).tree(tree, "", is_top=True))
        except (RecursionError, ValueError, LookupError, TypeError, AttributeError):
            raise_detached(StorageError("The document is nested too deeply to show, or is damaged. Run `verify`."))


def _from_file(survey: Survey, path: Path) -> Stored:
    try:
        is_vault = any(map(path.samefile, survey.records.backend.files())) or may_be_database(path, path.stat())
        stored = None if is_vault else parse_file(read_file(path), PurePath(*path.parts[-2:]), str(path))
    except OSError as error:
        raise SetupError(f"{path} cannot be read: {error.strerror}. Give a store's file.") from None
    if stored is None or stored.problem:
        raise (IntegrityError if stored and stored.records else SetupError)(
            f"{path} is not a checkpoint, session, history or protected file, or is a damaged one. Check the path."
        )
    return stored


def _from_app(survey: Survey, kind: str, id_: str) -> Stored:
    survey.keep_only([kind])
    for source in survey.sources:
        store = next(each.store for (its_kind, _), each in source.protectors.items() if its_kind == kind)
        if isinstance(source, WrapperSource):
            stored = source.read(store.key_for(id_))
        else:  # a todo list's file may depend on its session's state, so the folder is searched
            wanted = store.id_of(store.key_for(id_))
            stored = next((each for each in source.documents() if each.is_live and each.saved_as == wanted), None)
        if stored and stored.problem:
            raise IntegrityError(stored.problem)
        if stored and not survey.is_foreign(source, stored):
            return stored
    raise SetupError(f"No {kind} store of the scope {survey.scopes} has a document with that id. See `list --app`.")


def _as_data(tree: object) -> object:
    """Return the tree in the form that the detector searches, without the notes that `show` put in place of values.

    Each object becomes a list of its parts, so that the name of the field that holds it applies to its items too.
    """
    if isinstance(tree, dict):
        fields = {name: _as_data(value) for name, value in tree.items()}
        return [fields, fields.pop("__args__", None), fields.pop("__items__", None)] if "__class__" in tree else fields
    return list(map(_as_data, tree)) if isinstance(tree, list) else None if isinstance(tree, Note) else tree


class _Censor:
    """Withholds the `selected` texts in a tree. Unless `shows_text` is True, it withholds all application values."""

    def __init__(self, selected: Collection[str | bytes], shows_text: bool) -> None:
        self._selected, self._shows_text = selected, shows_text

    def tree(self, tree: object, name: str | bytes, *, is_top: bool = False) -> Any:
        """Return a copy of `tree` with values withheld. `name` is the key under which `tree` is stored.

        `is_top` is True for the document itself, or a history's list of messages. Ids are shown only at that level.
        """
        if isinstance(tree, list):
            return [self.tree(item, "", is_top=is_top) for item in tree]
        if not isinstance(tree, dict):
            is_word = name in ("type", "role") and isinstance(tree, str) and _WORD.fullmatch(tree)
            return self._value(tree, is_structure=bool(is_word))
        mapping: dict[str, Any] = {}
        for key, value in tree.items():
            is_id = is_top and key in _IDS and not isinstance(value, dict | list)
            shown = self._value(key, is_structure=isinstance(key, str) and _NAME.fullmatch(key) is not None)
            mapping[unused(shown, mapping)] = self._value(value, is_structure=True) if is_id else self.tree(value, key)
        return mapping

    def _value(self, value: Any, *, is_structure: bool) -> Any:
        if isinstance(value, Note):
            return str.__str__(value)
        if isinstance(value, bytes):
            return f"<{len(value):,} bytes>"
        if isinstance(value, str) and value in self._selected:
            return "<withheld: text with a credential>"
        if self._shows_text or is_structure or value is None or isinstance(value, bool):
            return value
        return f"<text of {len(value):,} characters>" if isinstance(value, str) else f"<{type(value).__name__}>"
