"""Which names announce a credential, and which values under them are not one."""

import enum
import re

from ...redaction.references import is_reference

_LONGEST_NAME = 100
_TELLING = re.compile("pass|secret|key|token|pwd|pat|auth|credential|cookie|bearer|jwt")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")

# These two match a name's words, lowered and joined by "_".
_CERTAIN = re.compile(
    r"(?:^|_)(?:(?:pg)?password|passwd|pass_?phrase|(?:client|app|api)?secret"
    r"|(?:api|secret|private|access|account|subscription|signing|encryption|master|auth|functions)_?key"
    r"|(?:access|refresh|id|auth|authorization|bearer|api|session|security|sas|bot|secret|private)_?token)s?$"
    r"|_(?:pwd|pat)$|^(?:db|smtp|user|admin)_pass$|^(?:x_|proxy_|http_)?authorization$"
)
_LIKELY = re.compile(r"(?:^|_)(?:token|credentials?|cookie|auth|bearer|jwt|pwd|(?:openai|azure|anthropic)_key)$")
_FILLER = re.compile(r"(?:_(?:value|header|str|string|bytes|b|base|hex))+$")
_HARMLESS = re.compile(
    r"^(?:has|is|use|uses|needs?|requires?|show|include|max|min|num)_"
    r"|(?:^|_)(?:continuation|page|pagination|paging|next|cursor|sync|skip|delta|resume|cancellation|idempotency"
    r"|lock|eos|bos|pad|unk|stop|approved|authority|arguments|materialization)_token$"
)

_SCHEME = re.compile(r"(?:bearer|basic|token|api-?key)(?: +|$)", re.IGNORECASE)
_PLACEHOLDER = re.compile(
    r"[\W_]{0,3}|[*x•●#._ -]+|[\w-]{0,12}(?:\*{3,}|•{3,}|\.{3}|…|x{8,})[\w-]{0,6}"
    r"|<[\w .-]+>|\$?\{\{?[\w .:\[\]'\"-]*\}\}?|(?-i:\$[A-Z]+_[A-Z_]+)|%\w+%|%s|%\(\w+\)s"
    r"|\[?(?:redacted|masked|hidden|filtered)\]?|none|null|true|false|n/a|(?:[a-z]{2,4}[-_])?your[-_ ][a-z_ -]+",
    re.IGNORECASE,
)
_LONGEST_PLACEHOLDER = 200


class Hint(enum.IntEnum):
    """What a name says of the text under it."""

    NONE = 0
    LIKELY = 1  # `token` also names pieces of words, so the text has to look generated too
    CERTAIN = 2


def hint_of(name: object) -> Hint:
    if not isinstance(name, (str, bytes)) or len(name) > _LONGEST_NAME:
        return Hint.NONE
    name = name if isinstance(name, str) else name.decode("latin-1")
    if not _TELLING.search(name.lower()):
        return Hint.NONE
    if name == "PWD" or name.count(" ") > 2:  # the shell's working folder; a sentence
        return Hint.NONE
    words = _FILLER.sub("", "_".join(_WORD.findall(name)).lower())
    if _HARMLESS.search(words):
        return Hint.NONE
    if _CERTAIN.search(words):
        return Hint.CERTAIN
    return Hint.LIKELY if _LIKELY.search(words) else Hint.NONE


def named_credential(text: str, hint: Hint) -> str | None:
    """The credential in text found under a name with `hint`, without a leading `Bearer` or the like."""
    text = text.strip()
    if scheme := _SCHEME.match(text):
        text = text[scheme.end() :]
    if is_placeholder(text) or (hint is Hint.LIKELY and not looks_generated(text.replace("; ", ";"))):
        return None
    return text


def is_placeholder(text: str) -> bool:
    """Whether this stands where a credential would: nothing, a mask, a template's blank or a reference."""
    return len(text) <= _LONGEST_PLACEHOLDER and (bool(_PLACEHOLDER.fullmatch(text)) or is_reference(text))


def looks_generated(text: str) -> bool:
    return len(text) >= 16 and " " not in text and bool(re.search(r"\d", text) and re.search("[A-Za-z]", text))
