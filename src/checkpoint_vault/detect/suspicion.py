"""Decides whether a text might hold a credential, which makes it a suspicion.

The main rule is a keyword such as "password" near something that could be a value. The rules are broad because a
suspicion only moves that one text to the record, so a wrong guess costs just one entry.
"""

import re

from . import rules
from .clues import Clues
from .encodings import NAME_CHARACTERS
from .names import Hint
from .shapes import is_placeholder, is_words, overlapping_pieces, without_scheme
from .words import Force, keywords_in

_BEFORE, _AFTER, _TABLE = 30, 100, 1000  # how many characters around a word count as near it

_RUN_CHARACTERS = NAME_CHARACTERS + "!#$%&*+./?@^"
_RUN = re.compile(f"[{re.escape(_RUN_CHARACTERS)}]{{6,}}")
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
_SIGN, _CELL = re.compile(r"[,;|\t]"), re.compile(r"""(?:["'*]{0,2}\w[\w .-]{0,30}["'*]{0,2})?""")
# Forms that have no credential keyword. They are in RE2's syntax, and all are searched in one pass.
_FORMS = [
    r"(?m)^[\w.*-]+:(?:\d{2,5}|\*):[\w*-]+:[\w.@*-]+:\S",  # a line of .pgpass
    r"""://[^\s/:@]*:\d*[^\s\d/@"'${<][^\s@"']{2,}@[\w\[]""",  # any password in a URL
    r"(?:^|(?:mysql|maria|mongo|sshpass|7z|rar|login)[^\n]* )-p ?[^\s<$-]\S{5}",
    r"(?:redis-cli|sqlcmd|bcp|zip|ldap\w+|ipmitool|keytool) (?:[^\n]* )?-[aPw] ?[^\s<$-]\S{5}",
    r"IDENTIFIED (?:WITH \w+ )?BY \S{4}|identified (?:with \w+ )?by (?:'|\w*\d)",
    r"""login\([^\n)]+, ?["'][^"'\s]{6}""",
    r"[Cc]ookie\W[^\n]*\w=(?:[\w%.-]*\d[\w%.-]{10}|[\w%.-]{10,}\d)",
]
_CLUES = Clues([], [*_FORMS, _SYMBOL.pattern])


def is_suspicious(text: str, hint: Hint = Hint.NONE) -> bool:
    """Return True if `text`, which has no colour codes, might hold a credential. `hint` comes from its name or key."""
    if hint >= Hint.CERTAIN and _is_value(without_scheme(text)):
        return True
    if hint and _has_value(text, 0, _AFTER, Force.WEAK if hint is Hint.FAINT else Force.PASSWORD):
        return True
    return len(text) >= 6 and any(_is_suspicious(piece) for piece, _, _ in overlapping_pieces(text))


def _is_suspicious(text: str) -> bool:
    searched = dict.fromkeys(Force, 0)  # how far, so that words close together do not repeat the search
    for start, end, force in sorted((start, end, force) for force, start, end in keywords_in(text)):
        if _is_noise(text[max(0, start - 40) : start]) or _is_noise(text[end : end + 40]):
            continue
        is_column = force is not Force.WEAK and _is_column(text, start)
        if force is Force.PASSWORD and (is_column or _is_label(text, start, end)):
            return True
        if force is Force.STRONG and (match := _LABELLED.match(text, end)) and _has_number(match["value"]):
            return True
        if (last := end + (_TABLE if is_column else _AFTER)) > searched[force]:
            if _has_value(text, max(searched[force], start - _BEFORE), last, force):
                return True
            searched[force] = last
    return any(form != _SYMBOL.pattern or _has_typed_password(text) for form in _CLUES.found_in(text))


def _is_noise(text: str) -> bool:
    """Return True for a stretch of base64, such as an image's, which has every short word in it by chance."""
    return _BASE64.fullmatch(text) is not None and rules.MIXED.match(text) is not None and not is_words(text)


def _has_number(value: str) -> bool:
    """Return True for words with a number, such as `maple-tiger-51`."""
    return _WITH_NUMBER.fullmatch(value) is not None and not rules.ID.match(value)


def _is_label(text: str, start: int, end: int) -> bool:
    """Return True if a value follows the password word between `start` and `end`."""
    if text[start:end] in ("pass", "pin") and not text.startswith((":", "=", '":'), end):  # both are verbs too
        return False
    is_flag = text[max(0, start - 30) : start].rpartition(" ")[2].startswith("-")
    match = _LABELLED.match(text, end) or (_ARGUMENT if is_flag else _SPOKEN).match(text, end)
    return match is not None and _is_value(match["value"].rstrip(",;)"))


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


def _has_value(text: str, start: int, end: int, force: Force) -> bool:
    """Return True if a run that starts or ends between `start` and `end` could be a credential."""
    before = text[max(0, start - _AFTER) : start]
    start -= len(before) - len(before.rstrip(_RUN_CHARACTERS))
    for run in _RUN.finditer(text, start, end + _AFTER):
        is_value = run.start() < end and _could_be_value(run[0].strip("."), force)
        if is_value and not rules.ID_NAME.search(text, max(0, run.start() - 30), run.start()):
            return True
    return False


def _could_be_value(run: str, force: Force) -> bool:
    """Return True if the run mixes letters and digits, and is neither an id nor a name that is made of words."""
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


def _has_typed_password(text: str) -> bool:
    """Return True for a word such as `Granite7204!`, which has both cases, digits and a symbol, wherever it stands."""
    for sign in _SYMBOL_BY_DIGIT.finditer(text):
        for word in _TYPED.finditer(text, max(0, sign.start() - 32), sign.end() + 32):
            if word.start() <= sign.start() < word.end() and rules.MIXED.match(word[0]):
                return True
    return False
