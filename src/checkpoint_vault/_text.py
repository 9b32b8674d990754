"""Helpers that decode hand-edited text, encode text as UTF-8, and make text safe to print."""

import json

_LONGEST_SHOWN = 300


def decode_saved(data: bytes, errors: str = "strict") -> str:
    """Decode a file as editors and shells write it: UTF-8, or UTF-16 with a byte order mark. The mark is dropped."""
    # Its other answers are guesses from zero bytes, which would turn some binary secrets into text.
    return data.decode("utf-16" if json.detect_encoding(data) == "utf-16" else "utf-8-sig", errors)


def unquote(text: str) -> str:
    """Drop what editors and env files leave around a value: a byte order mark, white space, one pair of quotes."""
    text = text.removeprefix("\ufeff").strip()
    if len(text) >= 2 and text[0] == text[-1] and text[0] in "'\"":
        return text[1:-1].strip()
    return text


def printable(text: str) -> str:
    """Escape control characters, so that stored text cannot steer a terminal or forge a log line."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def utf8(value: str | bytes) -> bytes:
    """Encode text as UTF-8 and keep lone surrogates, as pickle does. Bytes are returned unchanged."""
    return value if isinstance(value, bytes) else str.encode(value, "utf-8", "surrogatepass")


def with_lengths(*texts: str) -> bytes:
    """Join texts, each prefixed with its four-byte length, so that different texts never give the same bytes."""
    return b"".join(len(data).to_bytes(4) + data for data in map(utf8, texts))


def shortened(text: str) -> str:
    """Return `text` in quotes for an error message. If it is very long, leave out its middle."""
    return repr(text) if len(text) <= _LONGEST_SHOWN else f"{text[:100]!r}...{text[-20:]!r} ({len(text):,} characters)"
