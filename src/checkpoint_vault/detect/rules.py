"""The tables of patterns that recognise credentials. shapes.py applies them.

Every pattern runs in linear time: a repeat is bounded, or starts only where a run of its characters starts, or is
followed by nothing that can fail. None is possessive or atomic, because Python 3.11.2 matches those wrongly.
"""

import re
from functools import partial

from .clues import Clues

_compile = partial(re.compile, flags=re.ASCII)

# Values.
BASE64_PICKLE = _compile(r"gA[I-X][A-Za-z0-9+/]{9}")
REFERENCE = _compile(r"vault:[0-9a-f]{32}:(?:0|[1-9][0-9]{0,8})")
SCHEME = _compile(r"(?i)(?:bearer|basic|token|api-?key)(?: +|$)")
PLACEHOLDER = re.compile(
    r"[\W_]{0,3}|[*x•●#._ -]+|(?:[\w-]{0,12}(?:\*{3,}|•{3,}|\.{3}|…)|[\w.~/-]{0,16}x{8,})[\w-]{0,6}"
    r"|<[\w .-]+>|\$?\{\{?[\w .:\[\]'\"-]*\}\}?|(?-i:\$[A-Z]+_[A-Z_]+)|%\w+%|%s|%\(\w+\)s"
    r"|\[?(?:redacted|masked|hidden|filtered)\]?|none|null|true|false|n/a|(?:[a-z]{2,4}[-_])?your[-_ ][a-z_ -]+"
    f"|{REFERENCE.pattern}",
    re.IGNORECASE,
)
# These four are matched at the start of a credential.
_ANY = ""
_GENERATED = r"(?=\S{16})(?=\D*\d)(?=[^A-Za-z]*[A-Za-z])[^ ]*$"
_NO_SLUG = r".*?(?:[A-Za-z0-9]{16}|[0-9]{8}|[0-9a-z][A-Z]|[a-z][0-9]{1,9}[a-z])"  # not `sk-learn-for-beginners-2024`
_NO_SAMPLE = r"(?i)(?!\[?(?:my|your|the|db)?[-_]?(?:password|passwd|pass|pwd|pw|secret|token)\]?$|\$\w+$|\$?[({])"
GENERATED = _compile(_GENERATED)

# Tokens that start with a fixed text: the kind, those texts, what follows them, and a test of the whole.
_ALNUM, _BASE64, _HEX = "[A-Za-z0-9]", "[A-Za-z0-9+/]", "[0-9a-fA-F]"
_TOKENS = (
    ("anthropic-key", "sk-ant-", r"[\w-]{20,}", _NO_SLUG),
    ("openai-key", "sk-", r"[\w-]{20,}", _NO_SLUG),
    ("google-key", "AIza", r"[\w-]{35,}", _ANY),
    ("google-key", "GOCSPX- ya29. 1//0", r"[\w.-]{24,}", _NO_SLUG),
    ("aws-key", "AKIA ASIA ABIA ACCA", r"[A-Z0-9]{16}(?![A-Za-z0-9])", _ANY),
    ("aws-key", "ABSK bedrock-api-key-", _BASE64 + "{28,}=*", _NO_SLUG),
    ("huggingface-token", "hf_ api_org_", _ALNUM + "{34,}", _ANY),
    ("groq-key", "gsk_", _ALNUM + "{48,}", _ANY),
    ("xai-key", "xai-", _ALNUM + "{60,}", _ANY),
    ("github-token", "ghp_ gho_ ghu_ ghs_ ghr_", _ALNUM + "{36,}", _ANY),
    ("github-token", "github_pat_", r"\w{50,}", _ANY),
    ("gitlab-token", "glpat- gldt- glrt- glft- glcbt- glptt- gloas- glimt-", r"[\w-]{20,}", _ANY),
    ("gitlab-token", "glffct- glsoat- glagent- GR1348941", r"[\w-]{20,}", _ANY),
    ("slack-token", "xoxa- xoxb- xoxc- xoxe- xoxo- xoxp- xoxr- xoxs- xapp-", r"[A-Za-z0-9-]{12,}", r"\D*\d"),
    ("stripe-key", "sk_live_ sk_test_ sk_prod_ rk_live_ rk_test_ rk_prod_ whsec_", _ALNUM + "{16,}", _ANY),
    ("hashicorp-token", "hvs. hvb. hvr.", r"[\w-]{24,}", _GENERATED),
    ("jwt", "eyJ", r"[\w-]{10,}(?:\.[\w-]*(?:\.[\w-]{8,}){0,3})?", r"[^.]*\.[^.]*\."),
    # Hexadecimal after an unknown prefix is taken for an id, so these prefixes are listed.
    ("service-token", "dapi dop_v1_ doo_v1_ dor_v1_ pul- rubygems_ sntryu_ SK key- xkeysib-", _HEX + "{32,}", _ANY),
    ("service-token", "shpat_ shpca_ shppa_ shpss_ shippo_live_ shippo_test_ lsv2_pt_ lsv2_sk_", _HEX + "{32,}", _ANY),
    ("service-token", "PMAK- sgp_ sgp_local_ s-s4t2ud- s-s4t2af- v1.0-", _HEX + r"{16}[\w-]{24,}", _ANY),
    (
        "service-token",
        "FLWSECK- FLWSECK_TEST- FLWPUBK_TEST- sm_pat_ sm_aat_ sm_sat_ NRAK- NRII- NRJS-",
        r"[\w-]{12,}",
        _ANY,
    ),
    # Too long, too short or too plain for the rule on random runs.
    (
        "service-token",
        "pypi-AgE ops_eyJ sntrys_ eyJrIjoi ZXlK ATATT3 glc_ fm1a_ fm1r_ fm2_",
        r"[\w+/=-]{32,}",
        _NO_SLUG,
    ),
    ("service-token", "EAAA EAAC EAAM LTAI EZAK EZTK AGE-SECRET-KEY-1", _ALNUM + r"{20,400}(?![\w+/=])", _NO_SLUG),
    ("service-token", "SG. dp.pt. dp.st. dt0c01. sha256~ pscale_tkn_ pscale_pw_", r"[\w.=-]{32,}", _NO_SLUG),
    ("nuget-key", "oy2", r"[a-z2-7]{43}(?![A-Za-z0-9])", _ANY),
    ("service-token", "A3-", r"[A-Z0-9]{6}(?:-[A-Z0-9]{5,11}){4,5}", _ANY),
    ("service-token", "pat", _ALNUM + r"{14}\.[0-9a-f]{64}", _ANY),
    ("service-token", "pat. sat.", r"[\w-]{22}\.\w{24}\.\w{20}", _ANY),
)
TOKENS = {
    prefix: (kind, _compile(rest), _compile(test))
    for kind, prefixes, rest, test in _TOKENS
    for prefix in prefixes.split()
}
# Not in the middle of a word, unless its last letter belongs to an escape such as \n or %20.
_START = r"(?:(?<![A-Za-z0-9])|(?<=\\[nrt])|(?<=%[0-9][0-9A-Fa-f]))"
_INITIAL = "(?=[" + "".join(sorted({prefix[0] for prefix in TOKENS})) + "])"  # passes quickly over a table's rules
PREFIX = _compile(_INITIAL + _START + "(?:" + "|".join(map(re.escape, sorted(TOKENS, key=len, reverse=True))) + ")")
# Enough base64, as in an image or encrypted reasoning, holds every short prefix by chance.
BLOB = _compile(r"(?=.*(?:[a-z][A-Z]|[A-Z][a-z]|AAAA))[\w+/-]{31}[+/_-]")

# Credentials that are recognised by what surrounds them. Each row has the kind, clues (every match contains one), a
# pattern for the lower-cased text whose group 1 is the credential, and a test that the credential must pass.
_SERVER = r"(?:server|data source|host|dbname|dsn|uid|user id)=[^\s;]{0,100}[^\s;,]"
_CONTEXTS = (
    (
        "private-key",
        "-----begin",
        r"(-----begin [a-z0-9 ]{0,20}private key(?: block)?-----"
        r"[\w\s+/=\\:,.]*(?:-[\w\s+/=\\:,.]+){0,9}(?:-----end [a-z0-9 ]{0,40}-----)?)",
        r"(?s).*?[A-Za-z0-9+/]{40}",
    ),
    ("aws-key", "secret_access_key secretaccesskey", r"secret_?access_?key[\\\"' :=]{1,8}([\w/+]{40,})", _ANY),
    ("azure-key", "jqqj9", _START + r"([a-z0-9]{52}jqqj9[a-z0-9]{27,}=*)", _ANY),
    ("azure-key", "q~", _START + r"([\w~.-]{3}\dq~[\w~.-]{31,})", _ANY),
    # Microsoft puts a signature of four characters before the checksum at the end of each service's keys.
    (
        "azure-key",
        "azfu azse azca azeg aiot acdb apim +acr +ast +aba +amc +arm +aeh +asb",
        r"(?<![\w+/-])([\w+/-]{33,76}(?:az(?:fu|se|ca|eg)|aiot|acdb|apim|\+a(?:cr|st|ba|mc|rm|eh|sb))[\w+/-]{6}=*)"
        r"(?![\w+/-])",
        r".*(?:Az(?:Fu|Se|Ca)|AZEG|AIoT|ACDb|APIM|\+A(?:CR|St|Ba|MC|Rm|Eh|Sb)).{6}=*$",
    ),
    ("azure-key", "?code= &code=", r"\.azurewebsites\.net/[^\s\"']{0,200}[?&]code=([\w%+/=-]{40,})", _ANY),
    ("slack-token", "hooks.slack", r"hooks\.slack\.com/(?:services|workflows|triggers)/([\w/]{36,})", _GENERATED),
    ("url-credential", "webhook", r"(?:/incomingwebhook|/api/webhooks/\d{17,20})/([\w/-]{32,})", _GENERATED),
    ("service-token", "|", r"\|(?<=\d{15}\|)([\w-]{27,})", _GENERATED),
    ("service-token", ".acc_ .acc-", r"\.acc[_-][\w-]{10,32}\.([\w+/=-]{30,})", _GENERATED),
    ("connection-string", "key=", r"(?:accountkey|accesskey)=([a-z0-9+/]{20,}=*)", _ANY),
    ("connection-string", "://", r"://[^\s/:@\"'<>]{0,128}:([^\s/@\"]{1,1024})@[\w\[]", _NO_SAMPLE),
    ("url-credential", "://", r"https?://([a-z2-7]{52}|[0-9a-f]{40}):?@", _ANY),  # a token as the user
    (
        "connection-string",
        "password= pwd=",
        _SERVER + r"(?:;[^\n]{0,200}?|(?: \w{1,20}=[^\s,]{1,100}){0,8} )\b(?:password|pwd)=([^\s;\"'&]+)",
        _NO_SAMPLE + r".*[^,)]$",
    ),
    (
        "connection-string",
        "password= pwd=",
        r"(?:password|pwd)=([^\s;\"'&]{1,200})(?:;[^\n]{0,200}?| )\b" + _SERVER,
        _NO_SAMPLE + r".*[^,)]$",
    ),
    (
        "url-credential",
        "sig= signature= key= token= secret= password=",
        r"[?&;](?:sig|x-(?:amz|goog)-signature|(?:api|subscription)[-_]?key|(?:access|refresh)_token|client_secret|password)"
        r"=([\w%+/=.~-]{16,})",
        _GENERATED,
    ),
    ("authorization-header", "bearer", r"bearer ([\w+/.~-]{16,}=*)", _GENERATED),
    ("authorization-header", "basic", r"authorization[\\\"' :=]{1,8}basic ([a-z0-9+/]{12,}=*)", _ANY),
    ("authorization-header", "curl", r" (?:-u|--user)[ =][\"']?[\w.@-]{0,64}:([^\s\"']{4,})", _NO_SAMPLE),
    ("assignment", "password", r"password is:? [\"'`]?([^\s\"'`]{5,200}[^\s\"'`.,])", r"(?=\D*\d).*[A-Za-z]"),
)
CONTEXTS = [(kind, clues.split(), _compile(pattern), _compile(test)) for kind, clues, pattern, test in _CONTEXTS]

# `NAME=value` in the syntax of most languages. ASSIGNED matches lowered text, and group 1 is the end of the name.
_NAME = r"((?:key|token|secret|pass|pw|pat|auth|cred|cookie|jwt|session|client|access|api)[\w-]{0,14})"
ASSIGNED = _compile(
    _NAME + r"\\{0,3}[\"'\]*`]{0,2}"
    r"(?:[ \t]{0,20}(?::=|=>|[:=]|: ?str ?=)|>| value=)(?![=:])(?:\*\* )?[ \t]{0,20}"
)
# `--password value` on a command line, matched in the same way.
FLAG = _compile(r"(--[a-z-]{0,30}(?:password|passwd|passphrase|secret|key|token)) (?!-|[0-9a-f]{8}-)")
ASSIGNED_CLUE, FLAG_CLUE = _NAME + r"[\\\"'\]*`]*(?:[ \t]*[:=>]| value=)", r"--[a-z-]*(?:pass|secret|key|token)"
CLUES = Clues([clue for _, clues, _, _ in CONTEXTS for clue in clues], [ASSIGNED_CLUE, FLAG_CLUE])
VALUE = _compile(
    r"(?i)(?P<quote>[bru]?\\{0,3}[\"'`])?(?:(?:bearer|basic|token) )?(?P<value>(?(quote)"
    r"(?:\w[^\n\"'`\\]{3,100}|[^\s\"'`\\]{4,})(?=[\"'`\\]|$)|[^\s\"'`\\]{4}[^\s\"'`\\<,;&]*))"
)
# A value that refers to something else: a variable, a call, a path, an address or a setting.
POINTER = _compile(
    r"[{(\[<]|\$[{(]|\$\w+(?:\W{0,3}$|[\[:-])|%[sd(]|%\w+%|[~.]{0,2}/[a-z]|\w{1,12}://|arn:"
    r"|[A-Z_]+_(?:KEY|TOKEN|SECRET|PASSWORD)\W{0,3}$"
)
CODE = _compile(
    r"[A-Za-z_]\w{0,30}(?:\.[A-Za-z_]\w{0,30})*[(\[]|[A-Za-z_]\w{0,24}(?:\.[A-Za-z_]\w{0,24})+\W{0,8}$|\w{1,3}[,;)]"
)
# Unquoted, a word may be a variable, a type or the start of a sentence.
IDENTIFIER = _compile(r"\W{0,3}(?:[A-Za-z_]+|[\d.]+|0x\w{1,8})[,.:;)\]}*`]{0,8}$")
SCRAMBLED = _compile(r"(?:\D*\d+[A-Za-z]){2}")
UUID = _compile(rf"{_HEX}{{8}}(?:-{_HEX}{{4}}){{3}}-{_HEX}{{12}}")

# Random runs: 20 characters after a prefix such as `npm_`, or 32 alone. Longer ones are images and ciphertext.
RUN = _compile(r"(?<![\\%])(?!(?<=%[0-9])[0-9A-F])[\w+/-]{23,}={0,2}")
RANDOM = _compile(
    r"(?:(?:[a-z][a-z0-9]{1,11}|[A-Z]{2,12})[_-]){1,3}(?P<prefixed>[\w-]{20,200})"
    rf"|(?P<alone>[\w-]{{32,100}}|{_BASE64}{{40}}|{_BASE64}{{43}}=|{_BASE64}{{86}}==)"
)
WRAPPED = _compile(r"[\w+/-]{60}(?:\r?\n|(?:\\r)?\\n)[ \t]{0,16}[\w+/-]{4}")
WORDS = _compile(r"[A-Z]?[a-z]{3,}|[A-Z]{4,}|[_.:-]")
WORDS_AND_HEX = _compile(r"[0-9a-f]{8,}|[0-9A-F]{12,}|[_-][0-9a-f]{1,7}(?![^_-])|" + WORDS.pattern)
MIXED = _compile(r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)")
ONE_CASE = _compile(rf"(?!{_HEX}*$|01[0-9A-Z]{{24}}$)(?=\w{{24}})(?:[A-Za-z]*\d+(?=[A-Za-z])){{3}}{_ALNUM}*$")
# The ids that model providers and hosts give out, hashes, and whatever is introduced as one of those.
ID = _compile(
    r"(?:[a-z]{1,12}[_-]){0,2}(?:[a-z]{0,8}(?:call|resp|msg|cmpl|toolu|tooluse|id|req|conv|item|file|run|batch)"
    r"|asst|assistant|thread|step|message|response|request|session|sess|agent|trace|span|event|evt|task|job|gen|user"
    r"|org|proj|container|cntr|cus|ch|pi|sub|price|prod|acct|fc|fco|rs|vs|ws|fs|ci|ig|cu|mcp[a-z]{0,2}|sha\d+|md5)[_-]"
    rf"|[a-z]+_(?:[0-9a-f]{{18}}{_ALNUM}{{32}}|{_ALNUM}{{32}}[0-9a-f]{{16}})$"  # Foundry's, with a partition key
    f"|{BASE64_PICKLE.pattern}|AAAA(?:B3Nza|C3Nza|E2VjZ)"  # a pickle, and an SSH public key
)
ID_NAME = _compile(
    r"(?:(?<![a-z])id|Id|ID|(?i:hash|digest|checksum|sha\d+|h1|etag|nonce|signature|cursor|base64|boundary"
    r"|(?:page|next|continuation)_?token))s?[\\\"' :=,]{1,8}$|~$"
)
