"""Decodes common escapes and encodings, so that an encoded copy of a secret can be found."""

import binascii
import html
import re
import string
from collections.abc import Iterator

from .._text import utf8

# A mask is a translation that turns some characters into "x" and all others into a space.
NAME_CHARACTERS = string.ascii_letters + string.digits + "_-"
TOKEN_MASK, _BASE64_MASK, _HEX_MASK = (
    bytes(b" x"[chr(byte) in kept] for byte in range(256))
    for kept in (NAME_CHARACTERS + "+/.~", NAME_CHARACTERS + "+/", string.hexdigits)
)
_COLOUR_CODE = re.compile(r"(?:\x1b|\\(?:u001[bB]|x1[bB]|033|e))\[[0-9;]{0,24}[A-Za-z]")
"""Matches a terminal's colour code, either raw or with its escape character written as `\\x1b` or the like."""

_COLOUR = re.compile(rb"\x1b\[[0-9;]{0,24}[A-Za-z]")
_STANDARD_ALPHABET = bytes.maketrans(b"-_", b"+/")
_PERCENT = re.compile(rb"%[0-9A-Fa-f]{2}")
_ENTITY = re.compile(rb"&#?\w{1,10};")
_BACKSLASH = re.compile(rb"\\(?:(?i:ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|u[0-9a-f]{4}|x[0-9a-f]{2})|[\"'/\\bfnrt])")
_CONTROLS = bytes.maketrans(b"bfnrt", b"\b\f\n\r\t")


def decodings(data: bytes, shortest: int) -> Iterator[bytes]:
    """Yield `data`, then `data` with JSON, URL, HTML and colour escapes undone, then its base64 and hex decoded.

    Most long words are valid base64, so a run is decoded only if it is long enough to hold `shortest` bytes.
    """
    yield data
    once = _BACKSLASH.sub(_unbackslash, data)
    twice = _BACKSLASH.sub(_unbackslash, once)  # JSON inside JSON
    unquoted = unpercent(twice)
    form = unpercent(twice.replace(b"+", b" "))
    plain = (_COLOUR.sub(b"", each) for each in {data, twice})
    markup = (_ENTITY.sub(lambda match: utf8(html.unescape(match[0].decode())), each) for each in {data, twice})
    yield from {once, twice, unquoted, unpercent(unquoted), form, *plain, *markup} - {data}
    unwrapped = unquoted.translate(None, b"\r\n")
    # The runs are joined by zero bits and decoded from every offset, so each run is correctly aligned once.
    long_enough = runs(unwrapped, _BASE64_MASK, (4 * shortest + 2) // 3)
    if digits := b"AA".join(unwrapped[start:end] for start, end in long_enough):
        digits = digits.translate(_STANDARD_ALPHABET) + b"AAA"
        yield b"\0".join(binascii.a2b_base64(digits[at : len(digits) - (len(digits) - at) % 4]) for at in range(4))
    if digits := b"00".join(unwrapped[start:end] for start, end in runs(unwrapped, _HEX_MASK, 2 * shortest)):
        yield b"\0".join(binascii.a2b_hex(digits[at : len(digits) - (len(digits) - at) % 2]) for at in range(2))


def runs(data: bytes, table: bytes, shortest: int) -> Iterator[tuple[int, int]]:
    """Yield the start and end of each run of `shortest` or more bytes that `table` translates to "x".

    This is far faster than a regular expression.
    """
    mask, run, end = data.translate(table) + b" ", b"x" * shortest, 0
    while (start := mask.find(run, end)) >= 0:
        yield start, (end := mask.find(b" ", start))


def unpercent(data: bytes) -> bytes:
    return _PERCENT.sub(lambda match: binascii.a2b_hex(match[0][1:]), data)


def without_colours(text: str) -> str:
    return _COLOUR_CODE.sub("", text) if "\x1b" in text or "\\" in text else text


def _unbackslash(match: re.Match[bytes]) -> bytes:
    if len(match[0]) <= 4:
        return binascii.a2b_hex(match[0][2:]) or match[0][1:].translate(_CONTROLS)
    return utf8(binascii.a2b_hex(match[0].translate(None, b"\\uU")).decode("utf-16-be", "surrogatepass"))
