"""Masks nested data: the fields of a log record, a span or an event."""

import logging
from collections.abc import Mapping, Sequence
from types import ModuleType, TracebackType
from typing import Any

from ..detect import MASK, WITHHELD, Index, Masker, named_texts
from .exceptions import ExcInfo, frames_of, is_exc_info, linked_to, stand_in

_ATTRIBUTE_DEPTH = 2
"""How many levels of an object's attributes are searched in a field, because a formatter may print them."""

_SHORTEST_NUMBER = 10**7  # a known value has 8 bytes or more


class DataMasker:
    """Masks the parts of one log record, span or event. A credential that is found in one part is masked in all.

    Objects in `parts` are searched by their `str` and `repr`, and those in `fields` also by their attributes.
    """

    def __init__(self, indexes: Sequence[Index], parts: Sequence[object], fields: object = None) -> None:
        self._views: dict[int, tuple[object, Any]] = {}
        self._copies: dict[int, object] = {}
        self._texts: dict[Any, Any] = {}
        views = [self._view(fields, _ATTRIBUTE_DEPTH), *([self._view(each, 0)] for each in parts)]
        self._masker = Masker(indexes, named_texts(views))

    def text(self, text: Any) -> Any:
        """Return the `str` or `bytes` itself if it holds no credential, and otherwise a masked copy."""
        if text not in self._texts:
            try:
                self._texts[text] = self._masker.mask(text)
            except Exception:
                self._texts[text] = WITHHELD
        return text if self._texts[text] == text else self._texts[text]

    def value(self, value: Any) -> Any:
        """Return `value` itself if it holds no credential, and otherwise a masked copy.

        A mapping, list or tuple is rebuilt with masked items, an exception gets a stand-in, and any other object
        becomes its masked `str`.
        """
        view = self._view(value, 0)
        if isinstance(view, str | bytes):
            masked = MASK if view in self._masker.suspected else self.text(view)
            return value if masked is view else masked
        if all(self.value(text) is text for text, _ in named_texts(view)):
            return value
        if id(value) not in self._copies:
            self._copies[id(value)] = "..."  # for data that holds itself
            self._copies[id(value)] = self._copy(value, view)
        return self._copies[id(value)]

    def exc_info(self, info: ExcInfo) -> ExcInfo:
        """Return a masked copy of a `sys.exc_info()` tuple, with no frame variables, even if it shows no credential."""
        error = stand_in(info[1], info[2], self.value)
        return type(error), error, error.__traceback__

    def _copy(self, value: Any, view: Any) -> object:
        if is_exc_info(value):
            return self.exc_info(value)
        if isinstance(value, BaseException):
            return stand_in(value, value.__traceback__, self.value)
        if isinstance(value, Mapping):
            # A key that only equals a suspected word keeps its name, since formatters look fields up by it.
            keys = (self.text(key) if isinstance(key, str) else self.value(key) for key in value)
            return dict(zip(keys, map(self.value, value.values()), strict=True))
        if type(value) in (list, tuple):
            return type(value)(map(self.value, value))
        return self.value(view[0][0])

    def _view(self, value: Any, depth: int) -> Any:
        """Return `value` as dicts, lists and texts that can be searched. Each object is converted only once."""
        if isinstance(value, int):
            return str(value) if value >= _SHORTEST_NUMBER else None
        if value is None or isinstance(value, str | bytes | float):
            return value
        if id(value) in self._views:
            return self._views[id(value)][1]
        view: Any = {} if isinstance(value, Mapping) else []
        self._views[id(value)] = value, view
        if isinstance(value, Mapping):
            for key, item in list(value.items()):
                view[key if isinstance(key, str | bytes) else repr(key)] = self._view(item, depth)
        elif type(value) in (list, tuple):
            view += [self._view(item, depth) for item in value]
        elif isinstance(value, TracebackType):
            view += [[text] for file, _, function, line in frames_of(value) for text in (file, function, line)]
        else:
            shown = repr(value)
            to_text: object = type(value).__str__
            view += [[shown if to_text is object.__str__ else str(value)], [shown]]
            if isinstance(value, BaseException):
                parts = value.args, vars(value), getattr(value, "text", None), value.__traceback__, *linked_to(value)
                view += [[self._view(part, 0)] for part in parts]
            elif depth and not isinstance(value, logging.Logger | ModuleType | type):
                view.append(self._view(getattr(value, "__dict__", None), depth - 1))
        return view
