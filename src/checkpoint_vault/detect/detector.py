"""Decides which texts hold a credential: by a known value, by a shape, or by the name that they stand under."""

import binascii
import contextlib
import json
import pickletools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain

from ..errors import SetupError
from . import rules
from .known import KnownValues, Text, fingerprint, holders_of, remember, runs
from .rules import Hint

KNOWN_VALUE = "vault-value"

_Span = tuple[str, int, int]  # a kind, and where the credential starts and ends
_SHORTEST, _LONGEST_NAME, _LONGEST_PLACEHOLDER = 9, 100, 200
_DEEPEST = 8  # JSON or pickles inside one another
_JSON = json.JSONDecoder(object_pairs_hook=tuple, parse_int=len, strict=False)

# By fingerprint, so that no text is kept alive: the hints of names, and where texts hold guessed credentials.
_hints: dict[int, Hint] = {}
_guessed: dict[int, tuple[slice, ...]] = {}


@dataclass(frozen=True)
class Finding:
    """A credential in a text. For a known value it is the whole text; from JSON or a pickle it is decoded."""

    kind: str
    credential: Text = field(repr=False)


class Detector:
    """Finds the `known` values and, unless `detect` is False, guesses. A list of patterns adds shapes.

    Raises `SetupError` for a `detect` that is neither a bool nor a list of regular expressions.
    """

    def __init__(
        self, known: Sequence[KnownValues] = (), detect: bool | Sequence[str | re.Pattern[str]] = True
    ) -> None:
        if isinstance(detect, (str, bytes, re.Pattern)) or not isinstance(detect, (bool, Iterable)):
            raise SetupError(f"detect={detect!r} is not True, False or a list. Put regular expressions in a list.")
        self._known = known
        self._guessing = detect is not False
        self._patterns = () if isinstance(detect, bool) else tuple(map(_compiled, detect))
        self._name = hash(self._patterns)

    def select(self, texts: Mapping[Text, Hint], own: Iterable[Text] = ()) -> dict[Text, bool]:
        """Return the texts that must move: True for a copy of a known value or of one of `own`, False for a guess.

        It returns every text that has `findings`, and those that hold a credential that was guessed in another.
        """
        keyed = {fingerprint(text): text for text in texts if len(text) > 48 or not _is_reference(text)}
        unknown = {fingerprint(secret): secret for secret in own}
        copies = [key for known in self._known for key in known.holders(keyed, unknown)] + holders_of(unknown, keyed)
        selected: dict[Text, bool] = {}
        credentials: dict[int, Text] = {}
        for key, text in keyed.items() if self._guessing else ():
            hint = texts[text]
            places = _guessed.get(key := key ^ (self._name + hint * 0x9E3779B97F4A7C15))
            if places != ():
                found = [text[place] for place in places] if places else self._guess_and_remember(text, hint, key)
                for credential in found:
                    credentials[fingerprint(credential)] = credential
                    selected[text] = False
        if credentials:
            others = {key: text for key, text in keyed.items() if text not in selected}
            selected.update((keyed[key], False) for key in holders_of(credentials, others))
        return selected | {keyed[key]: True for key in copies}

    def findings(self, text: Text, hint: Hint = Hint.NONE) -> list[Finding]:
        """Return each credential in `text`, which stands under a name with `hint`."""
        if _is_reference(text):
            return []
        found = self._guess(text, hint) if self._guessing else []
        return [*found, Finding(KNOWN_VALUE, text)] if any(known.holds(text) for known in self._known) else found

    def _guess_and_remember(self, text: Text, hint: Hint, key: int) -> list[Text]:
        found = [finding.credential for finding in self._guess(text, hint)]
        if len(found) <= 64:
            starts = [text.find(credential) for credential in found]  # type: ignore[arg-type]
            if -1 not in starts:
                places = tuple(slice(at, at + len(each)) for at, each in zip(starts, found, strict=True))
                remember(_guessed, {key: places})
        return found

    def _guess(self, whole: Text, hint: Hint) -> list[Finding]:
        if hint is Hint.SECRET:
            return [Finding("secret-object", whole)] if whole else []
        kinds: dict[str, str] = {}
        level: dict[Text, Hint] = {whole: hint}
        for _ in range(_DEEPEST):
            inner: dict[Text, Hint] = {}
            for value, its_hint in level.items():
                text = value if isinstance(value, str) else value.decode("latin-1")
                for kind, credential in self._guess_in(text, its_hint):
                    kinds.setdefault(credential, kind)
                for part, part_hint in _embedded(value, text):
                    if part_hint or len(part) >= _SHORTEST or self._patterns:
                        inner[part] = max(part_hint, inner.get(part, Hint.NONE))
            if not (level := inner):
                break
        return [Finding(kind, text if isinstance(whole, str) else _as_bytes(text)) for text, kind in kinds.items()]

    def _guess_in(self, text: str, hint: Hint) -> list[tuple[str, str]]:
        if not text or _is_reference(text):
            return []
        if hint is Hint.SECRET:
            return [("secret-object", text)]
        found = [("pattern", match[0]) for pattern in self._patterns for match in pattern.finditer(text) if match[0]]
        taken = bytearray(len(text))  # where two rules find the same credential, the earlier one names it
        for kind, start, end in _shapes(text) if len(text) >= _SHORTEST else ():
            if taken.find(1, start, end) < 0 and not _is_placeholder(text[start:end]):
                taken[start:end] = b"\1" * (end - start)
                found.append((kind, text[start:end]))
        if hint and not found:
            value = text.strip()
            value = value[scheme.end() :] if (scheme := rules.SCHEME.match(value)) else value
            if not _is_placeholder(value) and (hint is Hint.CERTAIN or rules.GENERATED.match(value.replace("; ", ";"))):
                found.append(("named-value", value))
        return found


def _compiled(pattern: object) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)  # type: ignore[call-overload]
        compiled.search("")
    except (re.error, TypeError, OverflowError, RecursionError) as error:
        raise SetupError(f"{pattern!r} in detect= is not a regular expression for text: {error}. Correct it.") from None
    return compiled  # type: ignore[no-any-return]


def _as_bytes(text: str) -> bytes:
    with contextlib.suppress(UnicodeEncodeError):
        return text.encode("latin-1")
    return text.encode("utf-8", "surrogatepass")


def _is_reference(text: Text) -> bool:
    return isinstance(text, str) and text[:6] == "vault:" and rules.REFERENCE.fullmatch(text) is not None


def _is_placeholder(text: str) -> bool:
    return len(text) <= _LONGEST_PLACEHOLDER and rules.PLACEHOLDER.fullmatch(text) is not None


def hint_of(name: object) -> Hint:
    """What a key's or an attribute's name says of its value."""
    if not isinstance(name, (str, bytes)) or len(name) > _LONGEST_NAME:
        return Hint.NONE
    if (hint := _hints.get(key := fingerprint(name))) is None:
        text = name if isinstance(name, str) else name.decode("latin-1")
        hint = _read_name(text, is_setting=text.isupper()) if rules.TELLING.search(text.lower()) else Hint.NONE
        remember(_hints, {key: hint})
    return hint


def _read_name(name: str, *, is_setting: bool) -> Hint:
    words = rules.FILLER.sub("", "_".join(rules.WORD.findall(name)).lower())
    if name == "PWD" or name.count(" ") > 2 or rules.HARMLESS.search(words):  # the shell's working folder; a sentence
        return Hint.NONE
    if rules.CERTAIN.search(words):
        return Hint.CERTAIN
    return Hint.LIKELY if rules.LIKELY.search(words) or (is_setting and rules.SETTING.search(words)) else Hint.NONE


def class_hint(class_name: str) -> Hint:
    """SECRET for a class that is named like `SecretStr`."""
    return Hint.SECRET if rules.SECRET_CLASS.search(class_name[-_LONGEST_NAME:]) else Hint.NONE


def pair_hint(name: object) -> Hint:
    """The hint for the value in `("Authorization", value)`, but not in a list of fields like `["password", "user"]`."""
    if not (hint := hint_of(name)):
        return hint
    text = name.decode("latin-1") if isinstance(name, bytes) else str.__str__(name)
    return hint if "-" in text or text.lower() == "authorization" else Hint.NONE


def _shapes(text: str) -> Iterator[_Span]:
    """Apply the tables of `rules`, from the most exact to the most general."""
    plain = text.encode("ascii", "replace")  # one byte for each character, so that positions agree
    lowered = plain.lower().decode()
    long_runs = list(runs(plain, rules.TOKEN_MASK, 16))
    return chain(_tokens(text, long_runs), _contexts(text, lowered), _assigned(text, lowered), _random(text, long_runs))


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


def _contexts(text: str, lowered: str) -> Iterator[_Span]:
    present = set(filter(lowered.__contains__, rules.CLUES))
    for kind, clues, pattern, test in rules.CONTEXTS if present else ():
        if not present.isdisjoint(clues):
            yield from ((kind, *m.span(1)) for m in pattern.finditer(lowered) if test.match(text, *m.span(1)))


def _assigned(text: str, lowered: str) -> Iterator[_Span]:
    hints: dict[str, Hint] = {}
    at = 0 if any(map(text.__contains__, "=:>")) else len(text)
    while sign := rules.ASSIGNED.search(lowered, at):
        at = sign.end()
        head = text[max(0, sign.start() - 60) : sign.end(1)]
        before = head.rstrip(rules.NAME_CHARACTERS)
        name = head[len(before) + before.endswith("\\") :]
        hint = hints[name] if name in hints else hints.setdefault(name, _read_name(name, is_setting=True))
        if hint and (match := rules.VALUE.match(text, at)):
            found = _is_assigned_credential(name, hint, match, bare=sign[0].endswith("="))
            at = match.end() if found or len(match[0]) > 100 else at  # a short value may itself be an assignment
            if found:
                yield "assignment", *match.span("value")


def _is_assigned_credential(name: str, hint: Hint, match: re.Match[str], *, bare: bool) -> bool:
    """`bare` says that nothing stands between the equals sign and the value, as in a `.env` file."""
    value, quote = match["value"], match["quote"]
    is_literal = bool(quote) or (bare and name.isupper())
    if rules.POINTER.match(value) or value.lower() in name.lower() or (not is_literal and rules.CODE.match(value)):
        return False
    if len(value) >= 14 and " " not in value and (rules.SCRAMBLED.match(value) or not _is_words(value, rules.WORDS)):
        return not (name.lower().endswith("id") and rules.UUID.fullmatch(value))
    if hint is Hint.LIKELY or is_literal:
        return hint is Hint.CERTAIN
    ends = (rules.END_OF_WORD if bare else rules.END_OF_LINE).match(match.string, match.end())
    return not rules.IDENTIFIER.match(value) or bool(ends and rules.ORDINARY_WORD.fullmatch(value))


def _random(text: str, long_runs: list[tuple[int, int]]) -> Iterator[_Span]:
    candidates = (rules.RUN.finditer(text, start, end + 2) for start, end in long_runs if end - start >= 23)
    for run in chain.from_iterable(candidates):
        start, end = run.span()
        if not (match := rules.RANDOM.fullmatch(run[0])):
            continue
        body = match["prefixed"] or match["alone"]
        is_mixed = rules.MIXED.match(body) and not _is_words(body, rules.WORDS_AND_HEX)
        if not (is_mixed or (match["prefixed"] and rules.ONE_CASE.match(body))):
            continue
        if rules.ID.match(run[0]) or rules.ID_NAME.search(text, max(0, start - 30), start):
            continue
        if not (
            rules.WRAPPED.search(text, max(0, start - 80), start + 4) or rules.WRAPPED.match(text, max(0, end - 60))
        ):
            yield "random-token", start, end


def _is_words(text: str, words: re.Pattern[str]) -> bool:
    """Tell `Ec2InstanceConnectEndpoint` from a key."""
    return len(words.sub("", text)) < 0.3 * len(text)


def _embedded(value: Text, text: str) -> Iterator[tuple[Text, Hint]]:
    """Yield the strings inside JSON or a pickle with their hints, as far as it can be read. No pickle is run."""
    with contextlib.suppress(ValueError, OverflowError, RecursionError, Warning):
        if rules.JSON.match(text):
            yield from _in_json(text if isinstance(value, str) else value.decode(errors="replace"))
        elif isinstance(value, bytes) and value.startswith(b"\x80"):
            yield from _in_pickle(value)
        elif rules.BASE64_PICKLE.match(text):
            yield from _in_pickle(binascii.a2b_base64(text))


def _in_json(text: str) -> Iterator[tuple[Text, Hint]]:
    end = 0
    while start := rules.JSON.match(text, end):
        record, end = _JSON.raw_decode(text, start.end() - 1)
        pending = [(record, Hint.NONE)]
        while pending:
            value, hint = pending.pop()
            if isinstance(value, str):
                yield value, hint
            elif isinstance(value, list):
                header = pair_hint(value[0]) if len(value) == 2 else Hint.NONE
                pending += reversed([(item, header if header and at else hint) for at, item in enumerate(value)])
            elif isinstance(value, tuple):  # an object's pairs, repeated keys among them
                named = hint_of(dict(value).get("name"))
                for key, item in reversed(value):
                    pending += ((item, named if key == "value" else hint_of(key)), (key, Hint.NONE))


def _in_pickle(data: bytes) -> Iterator[tuple[Text, Hint]]:
    """A pickle does not mark keys, so a string's hint goes to the string, or the list of strings, that follows it."""
    memo: dict[object, object] = {}
    top = previous = None
    hint = in_list = named = inside = Hint.NONE
    for opcode, argument, _ in pickletools.genops(data):
        if opcode.name == "MEMOIZE" or opcode.name.endswith("PUT"):
            memo[len(memo) if argument is None else argument] = top
        elif opcode.name != "FRAME":
            top = memo.get(argument) if opcode.name.endswith("GET") else argument
            top = bytes(top) if isinstance(top, bytearray) else top
            if isinstance(top, (str, bytes)):
                yield top, in_list or hint
                named = hint_of(top) if previous == "name" else named
                inside = Hint.SECRET if isinstance(top, str) and (class_hint(top) or hint_of(top)) else inside
                special: dict[object, Hint] = {"value": named, "_value": inside, "_secret_value": Hint.SECRET}
                hint, previous = Hint.NONE if previous == "name" else special.get(top) or hint_of(top), top
            elif opcode.name == "STACK_GLOBAL":
                hint = class_hint(previous) if isinstance(previous, str) else Hint.NONE
            elif opcode.name == "MARK":
                in_list = hint
            elif opcode.name not in ("EMPTY_LIST", "EMPTY_SET"):
                hint = in_list = Hint.NONE
