"""Generates root keys as text, and parses the forms in which they may be saved."""

import base64
import re

from .._aead import KEY_SIZE, new_key
from .._text import decode_saved, unquote
from ..errors import RootKeyError

_HEX = re.compile(r"(?:[0-9a-fA-F]{2})+")
_BASE64 = re.compile(r"[A-Za-z0-9+/_-]+={0,2}")
_VARIABLE = re.compile(r"\$\{.*\}|\$\(.*\)|\$\w+|\$env:\w+|%\w+%|\{\{.*\}\}")


def generate_key_text() -> str:
    """Return a new root key, as base64."""
    return base64.b64encode(new_key()).decode()


def parse_key(saved: str | bytes, source: str = "The key text") -> bytes:
    """Return the root key in `saved`, which is hex or base64 text, or the bytes of a key file.

    Raises `RootKeyError`, whose message starts with `source`, if `saved` does not hold a root key.
    """
    text = saved if isinstance(saved, str) else _as_text(saved)
    if text is not None:
        key = _decode(unquote(text))
        if key is not None and len(key) == KEY_SIZE:
            return key
    elif isinstance(saved, bytes) and len(saved) == KEY_SIZE:
        return saved
    cause = f"it holds {len(saved)} bytes that are not text" if text is None else _cause(unquote(text))
    raise RootKeyError(
        f"{source} does not hold a root key: {cause}. A root key is {KEY_SIZE} random bytes in base64 or hex; "
        "`checkpoint-vault keygen` prints a new one."
    )


def looks_like_key(text: str) -> bool:
    """Return True if `text`, which was given as a name or a path, is more likely a pasted root key."""
    text = unquote(text)
    if re.fullmatch(r"[0-9a-fA-F]{64}|[A-Za-z0-9+/_-]{40,}={1,2}", text):
        return True
    # A 43-character name or path can be valid unpadded base64 too, but it does not mix cases as random text does.
    mixed = min(sum(map(str.isupper, text)), sum(map(str.islower, text))) >= 7
    return mixed and len(_decode(text) or b"") == KEY_SIZE


def _as_text(data: bytes) -> str | None:
    """Decode `data` as text, or return `None` if it is binary.

    A 32-character password counts as text, so it is never taken for a raw 32-byte key.
    """
    try:
        text = decode_saved(data)
    except UnicodeDecodeError:
        return None
    if not re.sub(r"[ \t\r\n]", "", text).isprintable():
        return None
    # One raw key in 32,768 starts with a UTF-16 byte order mark, and nearly any bytes are printable as UTF-16.
    if len(data) == KEY_SIZE and data[0] >= 0xFE and not text.isascii():
        return None
    return text


def _decode(text: str) -> bytes | None:
    if _HEX.fullmatch(text):
        return bytes.fromhex(text)
    bare = text.rstrip("=").replace("-", "+").replace("_", "/")
    if not _BASE64.fullmatch(text) or len(bare) % 4 == 1:
        return None
    data = base64.b64decode(bare + "=" * (-len(bare) % 4))
    # An encoder leaves the last character's unused bits at zero. Text that sets them is a password or a typo.
    return data if base64.b64encode(data).decode().rstrip("=") == bare else None


def _cause(text: str) -> str:
    if not text:
        return "it is empty"
    if _VARIABLE.fullmatch(text):
        return "it holds a variable that was not expanded"
    if len(text.splitlines()) > 1:
        return "it holds more than one line"
    if (data := _decode(text)) is not None:
        return f"it decodes to {len(data)} bytes"
    return "it is neither base64 nor hex (for a password, use passphrase:ENV_NAME)"
