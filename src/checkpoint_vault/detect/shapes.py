"""Finds the credentials in one plain text, using the tables in rules.py and the hint from the text's name."""

import re
from collections.abc import Iterator
from itertools import chain

from . import rules
from .encodings import NAME_CHARACTERS, TOKEN_MASK, runs
from .names import Hint, read_name

SHORTEST_TEXT = 9
"""The length of the shortest text that a rule in rules.py can match. The rules are not run on shorter texts."""

_Span = tuple[str, int, int]  # a kind, and where the credential starts and ends
_LONGEST_PLACEHOLDER, _LONGEST_WORD = 200, 14
_PIECE, _MARGIN = 2**17, 2**14


def credentials_in(text: str, hint: Hint) -> list[tuple[str, str]]:
    """Return the kind and the text of each credential in `text`. `hint` comes from the text's key or other name."""
    if hint is Hint.SECRET:
        return [("secret-object", text)]
    found = []
    for piece, first, last in overlapping_pieces(text) if len(text) >= SHORTEST_TEXT else ():
        taken = bytearray(len(piece))  # where two rules find the same credential, the earlier one gives the kind
        for kind, start, end in _shapes(piece):
            if first <= start < last and taken.find(1, start, end) < 0 and not is_placeholder(piece[start:end]):
                taken[start:end] = b"\1" * (end - start)
                found.append((kind, piece[start:end]))
    if hint >= Hint.LIKELY and not found and not is_placeholder(value := without_scheme(text)):
        is_certain = hint is Hint.CERTAIN and not is_ordinary_word(value)
        if is_certain or rules.GENERATED.match(value.replace("; ", ";")):
            found.append(("named-value", value))
    return found


def overlapping_pieces(text: str) -> Iterator[tuple[str, int, int]]:
    """Split a text into overlapping pieces, and yield each as `(piece, first, last)`.

    A match belongs to a piece if it starts in `piece[first:last]`, so that none is reported twice. The text is split
    because `re` holds the interpreter's lock for a whole search: searching 10 MB at once would stall the event loop
    even from another thread.
    """
    for at in range(0, len(text), _PIECE):
        first = min(at, _MARGIN)
        yield text[at - first : at + _PIECE + _MARGIN], first, first + _PIECE


def without_scheme(text: str) -> str:
    """Return an HTTP header's value without surrounding white space, and without a scheme such as `Bearer`."""
    value = text.strip()
    return value[scheme.end() :] if (scheme := rules.SCHEME.match(value)) else value


def is_placeholder(text: str) -> bool:
    return len(text) <= _LONGEST_PLACEHOLDER and rules.PLACEHOLDER.fullmatch(text) is not None


def looks_like_reference(text: str | bytes) -> bool:
    return isinstance(text, str) and text[:6] == "vault:" and rules.REFERENCE.fullmatch(text) is not None


def is_ordinary_word(text: str) -> bool:
    """Return True for one short word with no capital inside it, such as `required`, `Password` or `WRITE`."""
    return len(text) <= _LONGEST_WORD and text.isalpha() and (text[1:] == text[1:].lower() or text.isupper())


def is_words(text: str, words: re.Pattern[str] = rules.WORDS) -> bool:
    """Return True for a name that is made of words, such as `Ec2InstanceConnectEndpoint`."""
    return len(words.sub("", text)) < 0.3 * len(text)


def _shapes(text: str) -> Iterator[_Span]:
    """Apply the tables of `rules`, from the most exact to the most general."""
    plain = text.encode("ascii", "replace")  # one byte for each character, so that positions agree
    lowered = plain.lower().decode()
    long_runs = list(runs(plain, TOKEN_MASK, 16))
    clues = set(rules.CLUES.found_in(lowered))
    return chain(
        _tokens(text, long_runs),
        _contexts(text, lowered, clues) if clues else (),
        _assigned(text, lowered, rules.ASSIGNED) if rules.ASSIGNED_CLUE in clues else (),
        _assigned(text, lowered, rules.FLAG) if rules.FLAG_CLUE in clues else (),
        _random(text, long_runs),
    )


def _tokens(text: str, long_runs: list[tuple[int, int]]) -> Iterator[_Span]:
    at = 0
    for start, end in long_runs:
        while prefix := rules.PREFIX.search(text, max(at, start), end):
            kind, rest, test = rules.TOKENS[prefix[0]]
            first, at = prefix.span()
            if not rules.BLOB.fullmatch(text, max(0, first - 32), first) and (match := rest.match(text, at)):
                at = match.end()
                if test.match(text, first, at):
                    yield kind, first, at


def _contexts(text: str, lowered: str, present: set[str]) -> Iterator[_Span]:
    for kind, clues, pattern, test in rules.CONTEXTS:
        if not present.isdisjoint(clues):
            yield from ((kind, *m.span(1)) for m in pattern.finditer(lowered) if test.match(text, *m.span(1)))


def _assigned(text: str, lowered: str, signs: re.Pattern[str]) -> Iterator[_Span]:
    """Yield the credentials that follow a credential's name in an assignment or flag, as `signs` finds them."""
    hints: dict[str, Hint] = {}
    at = 0
    while sign := signs.search(lowered, at):
        at = sign.end()
        head = text[max(0, sign.start() - 60) : sign.end(1)]
        before = head.rstrip(NAME_CHARACTERS)
        name = head[len(before) + before.endswith("\\") :]
        hint = hints[name] if name in hints else hints.setdefault(name, read_name(name, is_setting=True))
        is_telling = hint is Hint.CERTAIN or (hint is Hint.LIKELY and (signs is rules.ASSIGNED or name == "--token"))
        if is_telling and (match := rules.VALUE.match(text, at)):
            is_literal = bool(match["quote"]) or (sign[0].endswith("=") and name.isupper())
            found = _is_assigned_credential(name, hint, match["value"], is_literal=is_literal)
            at = match.end() if found or len(match[0]) > 100 else at  # a short value may itself be an assignment
            if found:
                yield "assignment", *match.span("value")


def _is_assigned_credential(name: str, hint: Hint, value: str, *, is_literal: bool) -> bool:
    """Return True if `value`, which a text assigns to `name`, looks like a credential.

    `is_literal` means that the value is in quotes, or follows `NAME=` as in a `.env` file. Any other value may be code.
    """
    if rules.POINTER.match(value) or value.lower() in name.lower() or (not is_literal and rules.CODE.match(value)):
        return False
    if len(value) >= 14 and " " not in value and (rules.SCRAMBLED.match(value) or not is_words(value)):
        return not (name.lower().endswith("id") and rules.UUID.fullmatch(value))
    if hint is Hint.LIKELY or is_ordinary_word(value):
        return False
    return is_literal or not rules.IDENTIFIER.match(value) or (value.isdigit() and len(value) >= 6)


def _random(text: str, long_runs: list[tuple[int, int]]) -> Iterator[_Span]:
    """Yield the runs that look like random tokens, skipping ids, hashes and lines of wrapped base64."""
    candidates = (rules.RUN.finditer(text, start, end + 2) for start, end in long_runs if end - start >= 23)
    for run in chain.from_iterable(candidates):
        start, end = run.span()
        if not (match := rules.RANDOM.fullmatch(run[0])):
            continue
        body = match["prefixed"] or match["alone"]
        is_mixed = rules.MIXED.match(body) and not is_words(body, rules.WORDS_AND_HEX)
        if not (is_mixed or (match["prefixed"] and rules.ONE_CASE.match(body))):
            continue
        if rules.ID.match(run[0]) or rules.ID_NAME.search(text, max(0, start - 30), start):
            continue
        if not (
            rules.WRAPPED.search(text, max(0, start - 80), start + 4) or rules.WRAPPED.match(text, max(0, end - 60))
        ):
            yield "random-token", start, end
