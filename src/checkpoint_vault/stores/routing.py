"""Keeps secrets out of a document's routing fields, which are always stored readable."""

from collections.abc import Collection

from .._text import utf8
from ..envelope import ATOMS, Body, Refusal, is_secret, reached


def check_routing(routing: Body, own: Collection[str | bytes]) -> None:
    """Raise `Refusal` if a routing field holds a wrapped secret, or the text of one of the secrets in `own`.

    Only exact occurrences of those secrets count, because a guess or a coincidence must not fail a save.
    """
    needles = list(map(utf8, own))
    for value in routing.values():
        if type(value) not in ATOMS and (needles or type(value) is not str):
            parts = list(reached(value))
            text = b"\0".join(utf8(part) for part in parts if isinstance(part, str | bytes))
            if any(map(is_secret, parts)) or any(map(text.__contains__, needles)):
                reason = "holds a secret, and this field is always stored readable. Put the secret in the state."
                raise Refusal.of(value, reason)
