"""Rates how strongly a name suggests that its value is a credential. Saves, `scan` and `show` share these rules.

A name is a dict's key, an attribute, a class, the item before a value in a list, or the `name` beside a `value`.
"""

import enum
import re
from collections.abc import Iterator, Sequence

from .cache import fingerprint, remember
from .words import Force, has_keyword, keywords_in


class Hint(enum.IntEnum):
    """How strongly the names around a text, such as its dict key, suggest that it is a credential.

    A higher hint selects every text that a lower one does.
    """

    NONE = 0
    FAINT = 1  # a common word such as `key`: a text that could be a credential is a suspicion
    NEAR = 2  # the same, and also for all that is nested under the name
    LIKELY = 3  # `token` can also mean a piece of a word, so only a text that looks generated is a match
    CERTAIN = 4  # a match, unless it is a placeholder or an ordinary word
    SECRET = 5  # the inside of a secret class: a match, unless it is empty


LONGEST_NAME = 100
PAIR_KEYS = frozenset({"name", "key", "label", "field", "selector", "element", "value", "parameterkey"})
"""A mapping with one of these keys, in any case, may hold a name as one of its values."""
SECRET_ATTRIBUTES = frozenset({"_value", "_secret_value"})
"""The attribute names in which secret classes keep their text. `attribute_hint` gives no hint for any other."""

_SECRET_CLASS = re.compile(r"Secret(?:String|Str|Bytes)?$")
_HEADER_NAME = re.compile(r"(?:(?i:x|content|accept)(?:-[A-Za-z]+){1,5}|(?:[A-Z][a-z]+-){1,5}[A-Z][a-z]+)$")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
# These match a name's words, lowered and joined by "_".
_FILLER = re.compile(r"(?:_(?:value|header|str|string|bytes|b|base|hex))+$")
_HARMLESS = re.compile(
    r"^(?:has|is|use|uses|needs?|requires?|show|include|max|min|num)_"
    r"|(?:^|_)(?:continuation|page|pagination|paging|next|cursor|sync|skip|delta|resume|cancellation|idempotency"
    r"|lock|eos|bos|pad|unk|stop|approved|authority|arguments|materialization)_token$"
    r"|(?:^|_)(?:cache|partition|row|sort|primary|foreign|idempotency|isolation|public|object|state|routing)_key$"
)
_ID = re.compile(r"(?:^|_)(?:ids?|hash|digest|signature)$")
_CERTAIN = re.compile(
    r"(?:^|_)(?:(?:pg)?password|passwd|pass_?phrase|(?:client|app|api)?secret"
    r"|(?:api|secret|private|access|account|subscription|signing|encryption|master|auth|functions)_?key"
    r"|(?:access|refresh|id|auth|authorization|bearer|api|session|security|sas|bot|secret|private)_?token)s?$"
    r"|_(?:pwd|pw|pat)$|^pw$|^(?:db|smtp|user|admin)_pass$|(?:^|^x_|proxy_|http_|header_)authorization$"
)
_LIKELY = re.compile(r"(?:^|_)(?:token|cred(?:ential)?s?|cookie|auth|bearer|jwt|pwd|(?:openai|azure|anthropic)_key)$")
# As a dict's key these names are too common. In capitals, or assigned to in text, they count as LIKELY.
_SETTING = re.compile(r"_(?:key|pass|session)$|(?:client|access|api)_?id$|[a-z](?:key|token)$")

_hints: dict[int, Hint] = {}


def hint_of(name: object) -> Hint:
    """Return the hint that a key or attribute called `name` gives its value. Results are cached."""
    if not isinstance(name, (str, bytes)) or len(name) > LONGEST_NAME:
        return Hint.NONE
    if (hint := _hints.get(key := fingerprint(name))) is None:
        text = _as_text(name)
        hint = read_name(text, is_setting=text.isupper()) if has_keyword(text) else Hint.NONE
        remember(_hints, {key: hint}, most=2**14)
    return hint


def read_name(name: str, *, is_setting: bool) -> Hint:
    """Work out a name's hint. `is_setting` is for a name in capitals, or one that is assigned to in a text."""
    words = _words(name)
    if name == "PWD" or _HARMLESS.search(words):  # PWD is the shell's working folder
        return Hint.NONE
    if name.count(" ") <= 2:  # not a sentence
        if _CERTAIN.search(words) or name.endswith("_PASS"):
            return Hint.CERTAIN
        if _LIKELY.search(words) or (is_setting and _SETTING.search(words)):
            return Hint.LIKELY
    forces = [] if _ID.search(words) else [force for force, _, _ in keywords_in(name)]
    if not forces:
        return Hint.NONE
    return Hint.FAINT if max(forces) is Force.WEAK and not words.endswith("keys") else Hint.NEAR


def hints_in_mapping(pairs: Sequence[tuple[object, object]], above: Hint) -> Iterator[Hint]:
    """Yield the hint for each value in a mapping's or object's `pairs`. `above` is the container's own hint."""
    roles = [key.lower() if type(key) is str and len(key) <= LONGEST_NAME else "" for key, _ in pairs]
    named = beside = Hint.NONE
    if not PAIR_KEYS.isdisjoint(roles):
        for role, (_, value) in zip(roles, pairs, strict=True):
            if role in ("name", "key"):
                named = max(named, hint_of(value))
            if role != "value" and (role in PAIR_KEYS or "value" in roles):
                beside = max(beside, min(hint_of(value), Hint.NEAR))
    inherited = Hint.NEAR if above >= Hint.NEAR else beside
    for role, (key, _) in zip(roles, pairs, strict=True):
        is_id = inherited and role and _ID.search(_words(str(key)))
        yield max(hint_of(key), named if role == "value" else Hint.NONE, Hint.NONE if is_id else inherited)


def hints_in_sequence(items: Sequence[object], above: Hint) -> Iterator[Hint]:
    """Yield the hint for each item of a list whose own hint is `above`. An item may be the name of the next one."""
    before = Hint.NONE
    for item in items:
        yield max(above, before)
        if (before := hint_of(item)) and isinstance(item, (str, bytes)):
            # A flag or an HTTP header's name labels the next item. A bare word may not, as in ["password", "user"].
            name = _as_text(item)
            is_header = len(items) == 2 and ("-" in name or name.lower() == "authorization")
            if not name.startswith("--") and (not is_header or _is_header_name(items[1])):
                before = Hint.NONE if name.count(" ") > 2 else min(before, Hint.NEAR)


def argument_hint(class_name: str, *, is_allocated: bool) -> Hint:
    """Return `Hint.SECRET` if a class's name shows that its single argument is a secret, else `Hint.NONE`.

    An example is `class Password(str)`. `is_allocated` means that pickle passes the text to `__new__`, as for a
    subclass of `str`. It is False for an enum member such as `Auth.BASIC`, whose class is called.
    """
    name = class_name[-LONGEST_NAME:]
    return Hint.SECRET if _SECRET_CLASS.search(name) or (is_allocated and hint_of(name) >= Hint.LIKELY) else Hint.NONE


def attribute_hint(class_name: str, attribute: object, *, slots: int = 0) -> Hint:
    """Return `Hint.SECRET` if `attribute` is where a secret class keeps its text, else `Hint.NONE`.

    `slots` is the class's number of slots if the attribute is a slot, and 0 otherwise. A pickle records a class but not
    its bases, so another library's secret class is recognised by its name and layout.
    """
    is_value = attribute == "_value" and (slots == 1 or argument_hint(class_name, is_allocated=slots > 0))
    return Hint.SECRET if is_value or attribute == "_secret_value" else Hint.NONE


def _is_header_name(item: object) -> bool:
    return isinstance(item, str) and _HEADER_NAME.match(item) is not None


def _words(name: str) -> str:
    return _FILLER.sub("", "_".join(_WORD.findall(name)).lower())


def _as_text(name: str | bytes) -> str:
    return name.decode("latin-1") if isinstance(name, bytes) else str.__str__(name)
