"""Well-known credential shapes.

Every pattern runs in linear time: a repeat is bounded, or starts only where a run of its characters starts, or is
followed by nothing that can fail. What a pattern cannot say that way is left to its `accepts` function.
"""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from .names import is_placeholder, looks_generated

_SHORTEST = 12
# Not in the middle of a word, unless its last letter belongs to an escape such as \n or %20.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9][0-9A-Fa-f]))"
_END = r"(?![A-Za-z0-9])"
_BLOB = re.compile(r"[A-Za-z0-9+/_-]{31}[+/_-]")
_BLOB_SIGNS = re.compile(r"[a-z][A-Z]|[A-Z][a-z]|AAAA")
_SERVER = re.compile(r"(?i)\b(?:server|data source|host|dbname|dsn|uid|user id)=[^\s;]{0,100}[^\s;,](?:;| \w+=)")
_SAMPLE_PASSWORD = re.compile(r"(?i)\[?(?:my|your|the|db)?[-_]?(?:password|passwd|pass|pwd|pw|secret|token)\]?")

_Accepts = Callable[[re.Match[str]], bool]


def _any(_: re.Match[str]) -> bool:
    return True


def _generated(match: re.Match[str]) -> bool:
    return looks_generated(match[1])


def _not_a_slug(match: re.Match[str]) -> bool:
    """Tell a key from `sk-learn-tutorial-for-beginners-2024`."""
    return bool(re.search(r"[A-Za-z0-9]{16}|[0-9]{8}|[0-9][A-Z]|[a-z][0-9]{1,9}[a-z]", match[1]))


def _signed(match: re.Match[str]) -> bool:
    return match[1].count(".") >= 2


def _has_body(match: re.Match[str]) -> bool:
    return bool(re.search(r"[A-Za-z0-9+/]{40}", match[1]))


def _real_password(match: re.Match[str]) -> bool:
    return not _SAMPLE_PASSWORD.fullmatch(match[1])


def _in_connection_string(match: re.Match[str]) -> bool:
    nearby = match.string[max(0, match.start() - 200) : match.end() + 200]
    is_code = match[1].endswith((",", ")"))
    return not is_code and _real_password(match) and bool(_SERVER.search(nearby))


class _Shape(NamedTuple):
    kind: str
    clues: list[str]  # lower-case text, one of which is in every match; far quicker to look for than the pattern
    pattern: re.Pattern[str]  # group 1 is the credential
    accepts: _Accepts


def _shape(kind: str, clues: str, pattern: str, accepts: _Accepts = _any, *, start: str = _START) -> _Shape:
    return _Shape(kind, clues.split(), re.compile(start + pattern, re.ASCII), accepts)


# Where two shapes find the same credential, the earlier one names it.
_SHAPES = (
    _shape(
        "private-key",
        "-----begin",
        r"(-----BEGIN [A-Z0-9 ]{0,20}PRIVATE KEY(?: BLOCK)?-----"
        r"(?:[\w\s+/=\\:,.]|-(?!----))*+(?:-----END [A-Z0-9 ]{0,40}-----)?)",
        _has_body,
        start="",
    ),
    _shape("anthropic-key", "sk-ant-", r"(sk-ant-[\w-]{20,})", _not_a_slug),
    _shape("openai-key", "sk-", r"(sk-[\w-]{20,})", _not_a_slug),
    _shape("google-key", "aiza gocspx- ya29.", r"(AIza[\w-]{35,}|GOCSPX-[\w-]{24,}|ya29\.[\w.-]{30,})"),
    _shape("aws-key", "akia asia", r"((?:AKIA|ASIA)[A-Z0-9]{16})" + _END),
    _shape("aws-key", "absk", r"(ABSKQmVkcm9ja[A-Za-z0-9+/]{40,}=*)"),
    _shape("aws-key", "secret_access_key secretaccesskey", r"(?i:secret_?access_?key)[\\\"' :=]{1,8}([\w/+]{40,})"),
    _shape("azure-key", "jqqj9", r"([A-Za-z0-9]{52}JQQJ9[A-Za-z0-9]{27,}=*)"),
    _shape("azure-key", "q~", r"([\w~.-]{3}\dQ~[\w~.-]{31,})"),
    _shape("huggingface-token", "hf_", r"(hf_[A-Za-z0-9]{34,})"),
    _shape("groq-key", "gsk_", r"(gsk_[A-Za-z0-9]{48,})"),
    _shape("xai-key", "xai-", r"(xai-[A-Za-z0-9]{60,})"),
    _shape("github-token", "ghp_ gho_ ghu_ ghs_ ghr_ github_pat_", r"(gh[pousr]_[A-Za-z0-9]{36,}|github_pat_\w{50,})"),
    _shape("gitlab-token", "glpat-", r"(glpat-[\w-]{20,})"),
    _shape("slack-token", "xox xapp-", r"((?:xox[abceoprs]|xapp)-\d[A-Za-z0-9-]{15,})"),
    _shape("slack-token", "hooks.slack.com", r"hooks\.slack\.com/services/(T\w{6,15}/B\w{6,15}/\w{20,})"),
    _shape("stripe-key", "k_live_ k_test_", r"([sr]k_(?:live|test)_[A-Za-z0-9]{20,})"),
    _shape("hashicorp-token", "hvs. hvb.", r"(hv[sb]\.[\w-]{24,})", _generated),
    _shape("jwt", "eyj", r"(eyJ[\w-]{10,}(?:\.[\w-]*+(?:\.[\w-]{8,}){1,3})?)", _signed),
    _shape("connection-string", "key=", r"(?i:AccountKey|AccessKey|SharedAccessKey)=([A-Za-z0-9+/]{20,}=*)"),
    _shape("connection-string", "://", r"://[^\s/:@\"'<>]{0,128}:([^\s/@\"]{1,1024})@[\w\[]", _real_password, start=""),
    _shape("connection-string", "password= pwd=", r"(?i:password|pwd)=([^\s;\"'&]+)", _in_connection_string),
    _shape(
        "url-credential",
        "sig= signature= key= token= secret= password=",
        r"[?&;](?i:sig|x-amz-signature|(?:api|subscription)[-_]?key|(?:access|refresh)_token|client_secret|password)"
        r"=([\w%+/=.~-]{16,})",
        _generated,
        start="",
    ),
    _shape("authorization-header", "bearer", r"(?i:bearer) ([\w+/.~-]{16,}=*)", _generated),
    _shape("authorization-header", "basic", r"(?i:authorization[\\\"' :=]{1,8}basic) ([A-Za-z0-9+/]{12,}=*)"),
    _shape(
        "assignment",
        "key= token= secret= password=",
        r"(?:API_KEY|SECRET_KEY|SECRET|PASSWORD|(?<!PAGE_)(?<!NEXT_)TOKEN)=[\"']?([\w+/~-]{16,}=*)",
        _generated,
    ),
)


def find_shapes(text: str) -> Iterator[tuple[str, str]]:
    """Yield the kind and the text of each credential in `text`."""
    if len(text) < _SHORTEST:
        return
    lowered = text.lower()
    starts: set[int] = set()
    for shape in _SHAPES:
        if not any(map(lowered.__contains__, shape.clues)):
            continue
        for match in shape.pattern.finditer(text):
            if match.start(1) in starts or _inside_blob(match) or is_placeholder(match[1]) or not shape.accepts(match):
                continue
            starts.add(match.start(1))
            yield shape.kind, match[1]


def _inside_blob(match: re.Match[str]) -> bool:
    """Enough base64, as in an image or encrypted reasoning, holds every short prefix by chance."""
    before = match.string[max(0, match.start() - 32) : match.start()]
    return match[0][0].isalnum() and bool(_BLOB.fullmatch(before) and _BLOB_SIGNS.search(before))
