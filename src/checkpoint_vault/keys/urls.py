"""Parses and checks a key service's address. Errors never repeat it, because it may hold a pasted credential."""

import ipaddress
import re
from collections.abc import Collection
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

from .._deadline import check_timeout
from ..errors import SetupError

_ENDPOINT = re.compile(r"https?://(?:[\w.-]+|\[[0-9a-f:]+\])(?::(\d{1,5}))?((?:/\w[\w.~-]*)*)/?", re.ASCII | re.I)


def split_address(rest: str, usage: str, allowed: Collection[str]) -> tuple[str, dict[str, Any]]:
    """Split what follows `scheme:` into the part before `?` and the options. `timeout` is always allowed."""
    place, _, query = rest.removeprefix("//").partition("?")
    pairs = parse_qsl(query, keep_blank_values=True)
    options: dict[str, Any] = dict(pairs)
    names = [*allowed, "timeout"]
    known = all(name in names and value for name, value in pairs) and len(options) == len(pairs)
    if not rest.startswith("//") or "@" in place or not known:
        raise SetupError(
            f"The key address must read {usage}, with any of these options once after a '?': {', '.join(names)}. "
            "Credentials come from the environment, never from the address."
        )
    if "timeout" in options:
        options["timeout"] = check_timeout(options["timeout"])
    return place.strip("/"), options


def join_address(place: str, **options: str | None) -> str:
    query = urlencode({name: value for name, value in options.items() if value}, safe=":/")
    return f"{place}?{query}" if query else place


def check_part(value: str, pattern: str, what: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(pattern, value, re.ASCII):
        raise SetupError(f"The key address or argument does not give {what}.")
    return value


def check_endpoint(url: str, what: str) -> str:
    """Check `url`, and return it as scheme://host[:port][/path]. `what` names it in a `SetupError`.

    Plain http is allowed only for a loopback address, because data keys are sent to this URL.
    """
    match = _ENDPOINT.fullmatch(url) if isinstance(url, str) else None
    if match is None or int(match[1] or 0) > 65535 or not _hostname(url):
        raise SetupError(f"{what} must read https://HOST[:PORT][/PATH], with no user or password.")
    url = url[: match.start(2)].lower() + match[2]
    if url.startswith("http:") and not _is_loopback(_hostname(url)):
        raise SetupError(f"{what} uses plain http, which is allowed for a loopback address only. Use https.")
    return url


def _hostname(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False
