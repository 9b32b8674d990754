"""How a session's object that holds a secret is stored: in the record, as the JSON that the store would write."""

import json
from collections import Counter
from collections.abc import Callable
from typing import Any

from agent_framework import AgentSession

from .entries import ENCODED, Entry, copy_entry, secret_entry
from .matcher import Matcher
from .packs import make_pack, open_pack
from .probe import Probe
from .refusal import Refusal
from .slots import Slots


def encode_object(value: object, slots: Slots) -> Entry:
    """Return the entry for `value`, having seen that every secret in it comes back."""
    pack, _ = make_pack([value], slots)
    expected = _census(value)
    # A codec that cannot take a reference in a secret's place may still unwrap the secret itself.
    for unwraps in (False, True):
        try:
            text = _to_json(value if unwraps else open_pack(pack, str)[0])
            restored = decode_object(text, slots.prefix, slots.originals.__getitem__)
        except Exception:  # noqa: S112 - a codec's error may quote the secret
            continue
        if _census(restored) >= expected and not _holds(restored, slots.prefix):
            if unwraps:
                slots.add(copy_entry(text), value)  # so that config_only refuses it
            return Entry(ENCODED, text)
    raise Refusal.of(
        value,
        f"is a {type(value).__name__} that holds a secret, and the session store would drop the secret or could not "
        "restore it. Put the secret in a plain dict or list, or give register_state_type a codec that keeps it.",
    )


def decode_object(text: bytes, prefix: str, value_of: Callable[[str], object]) -> object:
    def filled(node: Any) -> Any:
        if isinstance(node, dict):
            return {filled(key): filled(item) for key, item in node.items()}
        if isinstance(node, list):
            return [filled(item) for item in node]
        return value_of(node) if isinstance(node, str) and node.startswith(prefix) else node

    return AgentSession.from_dict({"session_id": "-", "state": {"value": filled(json.loads(text))}}).state["value"]


def _to_json(value: object) -> bytes:
    session = AgentSession(session_id="-")
    session.state["value"] = value
    return json.dumps(session.to_dict()["state"]["value"], separators=(",", ":"), allow_nan=False).encode()


def _census(value: object) -> Counter[Entry]:
    """Count how often each secret occurs."""
    slots = Slots("", Matcher([]))
    return Counter(secret_entry(slots.originals[reference]) for reference in make_pack([value], slots)[1])


def _holds(value: object, text: str) -> bool:
    return Probe([value]).contains(Matcher([text.encode()]))
