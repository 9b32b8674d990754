"""Finds the values in a text that might be credentials. A text that has one is a suspicion.

The main rule is a keyword such as "password" near something that could be a value. The rules are broad because a wrong
guess costs little: a save encrypts that one text, and a mask hides that one value.
"""

import re
from collections.abc import Iterator

from . import rules
from .clues import Clues
from .encodings import NAME_CHARACTERS
from .names import Hint
from .shapes import is_placeholder, is_words, overlapping_pieces, without_scheme
from .words import Force, keywords_in

_BEFORE, _AFTER, _TABLE = 30, 100, 1000  # how many characters around a word count as near it

_Span = tuple[int, int]
_SOMEWHERE = (0, 0)
"""An empty span. A rule yields it to mark a text as suspicious even if it cannot locate the value in it."""

_RUN_CHARACTERS = NAME_CHARACTERS + "!#$%&*+./?@^"
_RUN = re.compile(f"[{re.escape(_RUN_CHARACTERS)}]{{6,}}")
_REST_OF_RUN = re.compile(f"[{re.escape(_RUN_CHARACTERS)}]*")
_NEXT_FIELD = re.compile(r"(?<=.{4})(?:[;&,][\w-]{1,30}=|</\w)")
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]{40}")
_WITH_NUMBER = re.compile(r"(?=.{8})(?=.*[A-Za-z]{3})(?=.*\d\d)[\w!#$%&*+.?@^~-]+")
_PART = re.compile(r"[A-Za-z0-9]+")
_NUMBER = re.compile(r"\d+")
_TECHNICAL = re.compile(
    r"(?i)(?:sha|md|base|utf|aes|rsa|[ehpr]s|x|ed|pkcs|oauth|pbkdf|int|float|win|python|ipv|rfc|pep|iso)-?\d{1,5}(?!\d)"
    r"|\d{4}-\d\d-\d\dT\d\d|0[xo][0-9a-f]{1,8}\b|0b[01]+\b|u\+[0-9a-f]{4,6}|%[0-9a-f]{2}|#\d+"
)
_SYMBOL = re.compile(r"\d[!#$%&*@^?]|[!#$%&*@^]\d")
# `_SYMBOL` without "?", which `_TYPED` never matches. It starts at the symbol, so `re` can skip through a long text.
_SYMBOL_BY_DIGIT = re.compile(r"[!#$%&*@^](?:(?=\d)|(?<=\d.))")
# What follows a password's label: the rest of a name, a sign or a word that links the two, and the value.
_LABELLED = re.compile(
    r"""(?ix) [\w-]{0,20} \\?["'`\]*]{0,3}
    (?: (?: [^\n:=]{0,30} (?:\s{1,20}|\\n[ ]*) \\?["']? value \\?["']? )?     # a name, with its `value` apart
        [ ]{0,20} (?:=>|:=|[:=\uff1a>]) (?![=:]) (?:\*\*|[ ]?[|>]-?(?=\r?\n))?  # a sign, perhaps with a YAML block
      | (?<=["']) (?: ,(?=[ ]?\\?["']) | \)\.\w{1,12}\((?=\\?["']) )          # the next argument, or the next call's
      | [ ](?=\\?["']) | [是为為] )
    \s{0,40} \\?["'`]? (?P<value>[^\s"'`\\]{4,200})"""
)
# A password in a sentence, or as an argument. It ends a clause, and does not end as most English words there do.
_SPOKEN = re.compile(
    r"(?: for [\w .@-]{1,30}?)?(?: (?:is|was|to|ist|es|est)(?: now)?:?)?\s(?P<value>[^\W\d_]{7,40})"
    r"(?<!ed|ly|ns|ts|ds)(?<!ing|ion|ent|ble|ity|icy|ory|ure|ect|lid|ies)(?<!manager)"
    r"(?:[.,;]?(?:\s*$|\r?\n)|[.,] | -| and )"
)
_ARGUMENT = re.compile(r" (?P<value>[^\s-]\S{3,200})")
_NO_VALUE = re.compile(
    r"(?i)(?:str|string|bytes|bool|boolean|text|value|optional|undefined|any|none|null|true|false|inherit|read|write"
    r"|user|username|email|the|this|type|self|cls|os|kwargs|config)(?:\W|$)|[{\[<]|\$[{(]"
)
_TYPED = re.compile(r"""(?<![^\s"'`:=,])[A-Za-z0-9!#$&*@^_-]{8,30}(?![^\s"'`,.;])(?!\.\w)""")
_LINE = re.compile(r"\n(.*)")
_SIGN, _CELL = re.compile(r"[,;|\t]"), re.compile(r"""(?:["'*]{0,2}\w[\w .-]{0,30}["'*]{0,2})?""")
_COOKIE = r"""(?:[\w%.-]*\d[\w%.-]{10}|[\w%.-]{10,}\d)[^\s;,"'\\]*"""
# Forms that have no credential keyword, in RE2's syntax, all searched in one pass. Group 1 is the value.
_FORMS = [
    r"(?m)^[\w.*-]+:(?:\d{2,5}|\*):[\w*-]+:[\w.@*-]+:(\S+)",  # a line of .pgpass
    r"""://[^\s/:@]*:(\d*[^\s\d/@"'${<][^\s@"']{2,})@[\w\[]""",  # any password in a URL
    r"(?:^|(?:mysql|maria|mongo|sshpass|7z|rar|login)[^\n]*? )-p ?([^\s<$-]\S{5,})",
    r"(?:redis-cli|sqlcmd|bcp|zip|ldap\w+|ipmitool|keytool) (?:[^\n]*? )??-[aPw] ?([^\s<$-]\S{5,})",
    r"IDENTIFIED (?:WITH \w+ )?BY (\S{4,})",
    r"identified (?:with \w+ )?by ((?:'|\w*\d)\S*)",
    r"""login\([^\n)]+, ?["']([^"'\s]{6,})""",
    rf"[Cc]ookie\W[^\n]*?\w=({_COOKIE}(?:(?:; [^\s;]+)*; [\w.-]+={_COOKIE})?)",
]
_CLUES = Clues([], [*_FORMS, _SYMBOL.pattern])


def is_suspicious(text: str, hint: Hint = Hint.NONE) -> bool:
    """Return True if `text`, which has no colour codes, might hold a credential. `hint` comes from its name or key."""
    return next(suspected_in(text, hint), None) is not None


def suspected_in(text: str, hint: Hint = Hint.NONE) -> Iterator[str]:
    """Yield each value in `text` that might be a credential. A rule that cannot locate its value yields `""`."""
    if hint >= Hint.CERTAIN and _is_value(value := without_scheme(text)):
        yield value
    if hint:
        yield from _cut_out(text, _runs(text, 0, _AFTER, Force.WEAK if hint is Hint.FAINT else Force.PASSWORD))
    for piece, _, _ in overlapping_pieces(text) if len(text) >= 6 else ():
        yield from _cut_out(piece, _suspected(piece))


def _cut_out(text: str, spans: Iterator[_Span]) -> Iterator[str]:
    """Yield each span's value, without the quotes and punctuation around it."""
    began = reached = 0
    for start, end in spans:
        if end - start >= _AFTER:  # the rules read only the start of a long value
            if began <= start and end <= reached:
                continue
            began, reached = start, rest.end() if (rest := _REST_OF_RUN.match(text, end)) else end
            end = reached
        yield text[start:end].lstrip("\"'`").rstrip("\"'`\\.,;)")


def _suspected(text: str) -> Iterator[_Span]:
    searched = dict.fromkeys(Force, 0)  # how far, so that words close together do not repeat the search
    tables: dict[int, int] = {}
    for start, end, force in sorted((start, end, force) for force, start, end in keywords_in(text)):
        if _is_noise(text[max(0, start - 40) : start]) or _is_noise(text[end : end + 40]):
            continue
        is_column = force is not Force.WEAK and _is_column(text, start)
        if force is Force.PASSWORD:
            if is_column:
                yield _SOMEWHERE
                yield from _cells_below(text, start, tables)
            yield from _labelled(text, start, end)
        if force is Force.STRONG and (match := _LABELLED.match(text, end)) and _has_number(match["value"]):
            yield match.span("value")
        if (last := end + (_TABLE if is_column else _AFTER)) > searched[force]:
            yield from _runs(text, max(searched[force], start - _BEFORE), last, force)
            searched[force] = last
    for form in _CLUES.found_in(text):
        if form == _SYMBOL.pattern:
            yield from _typed_passwords(text)
        else:
            yield _SOMEWHERE
            yield from _CLUES.places(form, text)


def _is_noise(text: str) -> bool:
    """Return True if `text` looks like base64 data, such as an image. A keyword next to that is there by chance."""
    return _BASE64.fullmatch(text) is not None and rules.MIXED.match(text) is not None and not is_words(text)


def _has_number(value: str) -> bool:
    """Return True for words with a number, such as `maple-tiger-51`."""
    return _WITH_NUMBER.fullmatch(value) is not None and not rules.ID.match(value)


def _labelled(text: str, start: int, end: int) -> Iterator[_Span]:
    """Yield the value that follows the password word between `start` and `end`, if there is one."""
    if text[start:end] in ("pass", "pin") and not text.startswith((":", "=", '":'), end):  # both are verbs too
        return
    is_flag = text[max(0, start - 30) : start].rpartition(" ")[2].startswith("-")
    match = _LABELLED.match(text, end) or (_ARGUMENT if is_flag else _SPOKEN).match(text, end)
    if match and _is_value(match["value"].rstrip(",;)")):
        field = _NEXT_FIELD.search(match["value"])
        yield match.start("value"), match.start("value") + field.start() if field else match.end("value")


def _is_value(text: str) -> bool:
    """Return True if `text` could be a real value: it is not a placeholder, a type, or a label such as `Password`."""
    is_name = text.isidentifier() and not _NUMBER.search(text)
    is_label = is_name and any(text[:start][-1:] in "_" or text[start].isupper() for _, start, _ in keywords_in(text))
    return not (is_label or is_placeholder(text) or _NO_VALUE.match(text))


def _is_column(text: str, at: int) -> bool:
    """Return True if position `at` is in a table's heading row: short names, above a line with as many cells."""
    start, end = text.rfind("\n", max(0, at - _TABLE), at) + 1, text.find("\n", at, at + _TABLE)
    heading = text[start:end] if 0 <= end - start < _TABLE else ""
    row = text[end + 1 : end + _TABLE].partition("\n")[0] if heading else ""
    if not row or heading.startswith("  ") or heading.rstrip().endswith((",", ".")):
        return False
    is_aligned = any(0 < heading.count(sign) <= row.count(sign) for sign in ",;|\t")
    return is_aligned and all(_CELL.fullmatch(cell.strip()) for cell in _SIGN.split(heading))


def _cells_below(text: str, at: int, tables: dict[int, int]) -> Iterator[_Span]:
    """Yield the values in the column whose heading is at `at`. `tables` says how far each column has been read."""
    column = len(_SIGN.findall(text, text.rfind("\n", 0, at) + 1, at))
    for row in _LINE.finditer(text, at) if at >= tables.get(column, 0) else ():
        cells = _SIGN.split(row[1])
        if len(cells) <= max(column, 1):
            return
        tables[column], start = row.end(), row.start(1) + sum(map(len, cells[:column])) + column
        if _is_value(value := cells[column].strip()):
            yield (start := text.index(value, start)), start + len(value)


def _runs(text: str, start: int, end: int, force: Force) -> Iterator[_Span]:
    """Yield the span of each run of token characters that overlaps `start` to `end` and could be a credential."""
    before = text[max(0, start - _AFTER) : start]
    start -= len(before) - len(before.rstrip(_RUN_CHARACTERS))
    for run in _RUN.finditer(text, start, end + _AFTER):
        is_value = run.start() < end and _could_be_value(run[0].strip("."), force)
        if is_value and not rules.ID_NAME.search(text, max(0, run.start() - 30), run.start()):
            yield run.span()


def _could_be_value(run: str, force: Force) -> bool:
    """Return True if `run`, a piece of text, could be a credential's value and not an id, a placeholder or words.

    Most such values mix letters with digits. A run of 16 or more letters counts too, unless it is made of words, and so
    does a UUID, unless `force` is `WEAK`.
    """
    if not _NUMBER.search(run):
        return len(run) >= 16 and run.isalpha() and not is_words(run)
    if rules.ID.match(run) or is_placeholder(run):
        return False
    if rules.UUID.search(run):
        return force is not Force.WEAK and len(run) == 36
    rest = _TECHNICAL.sub(" ", run)
    mixed = [part for part in _PART.findall(rest) if not part.isalpha() and not part.isdigit()]
    if force is Force.PASSWORD and (any(len(part) >= 6 for part in mixed) or _has_number(rest)):
        return True
    if _SYMBOL.search(rest) and _TYPED.fullmatch(rest) and rest.lower() != rest.upper():
        return True
    digits = "".join(number for part in mixed for number in _NUMBER.findall(part))
    return sum(map(len, mixed)) >= 8 and (len(digits) >= 3 or (len(run) >= 16 and not is_words(run)))


def _typed_passwords(text: str) -> Iterator[_Span]:
    """Yield the span of each word that mixes both cases, digits and a symbol, such as `Granite7204!`.

    Such a word looks like a password even with no keyword near it.
    """
    for sign in _SYMBOL_BY_DIGIT.finditer(text):
        for word in _TYPED.finditer(text, max(0, sign.start() - 32), sign.end() + 32):
            if word.start() <= sign.start() < word.end() and rules.MIXED.match(word[0]):
                yield word.span()
