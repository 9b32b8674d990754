import base64
import hashlib
import json
import random
import string
import uuid
from pathlib import Path

import pytest

from checkpoint_vault.maintenance.scanning import find_hits
from tests.scan.samples import KEY, PASSWORD, document, found, noise

PEM = "-----BEGIN RSA " + f"PRIVATE KEY-----\n{noise(64)}\n{noise(30)}\n-----END RSA " + "PRIVATE KEY-----"
SHAPES = [
    ("openai-key", "{}", KEY),
    ("openai-key", '"line\\n{}"', "sk-" + noise(48)),
    ("anthropic-key", "{}", "sk-" + "ant-api03-" + noise(90)),
    ("google-key", "https://maps.example/?key={}", "AI" + "za" + noise(35)),
    ("aws-key", "{}", "AK" + "IA" + noise(16, string.ascii_uppercase)),
    ("aws-key", "aws_secret_access_key = {}", noise(40)),
    ("azure-key", "{}", noise(52) + "JQQ" + "J99" + noise(26)),
    ("azure-key", "{}", "abc8" + "Q~" + noise(34)),
    ("huggingface-token", "{}", "hf" + "_" + noise(34)),
    ("groq-key", "{}", "gsk" + "_" + noise(52)),
    ("xai-key", "{}", "xai" + "-" + noise(80)),
    ("github-token", "{}", "ghp" + "_" + noise(36)),
    ("github-token", "{}", "github" + "_pat_" + noise(82)),
    ("gitlab-token", "{}", "glpat" + "-" + noise(20)),
    ("slack-token", "{}", "xox" + "b-1234567890-" + noise(24)),
    ("slack-token", "https://hooks.slack.com/services/{}", "T0123ABCD/" + "B0123ABCD/" + noise(24)),
    ("stripe-key", "{}", "sk" + "_live_" + noise(24)),
    ("hashicorp-token", "{}", "hvs" + "." + noise(40)),
    ("jwt", "Bearer {}", "ey" + f"J{noise(20)}.eyJ{noise(40)}.{noise(43)}"),
    ("private-key", "{}", PEM),
    ("connection-string", "postgresql://app:{}@db.example/app", PASSWORD),
    ("connection-string", "redis://:{}@cache.example", PASSWORD),
    ("connection-string", "Server=tcp:db.example,1433;User ID=app;Password={};", PASSWORD),
    ("connection-string", "host=db.example user=app password={}", PASSWORD),
    ("connection-string", "AccountName=a;AccountKey={};", noise(86) + "=="),
    ("url-credential", "https://files.example/a?sv=1&sig={}", noise(44)),
    ("authorization-header", "Bearer {}", noise(40)),
    ("authorization-header", "Authorization: Basic {}", noise(24)),
    ("assignment", "export SERVICE_API_KEY={}", noise(32)),
]
CHAT = [
    "I forgot my password. How do I reset it? The bearer of this letter is authorised.",
    "A task-oriented, risk-adjusted-return-on-capital-2024 guide; see /sk-learn-tutorial-for-beginners-2024.",
    'client = OpenAI(api_key="sk-...")  # or sk-' + "x" * 40,
    "curl -H 'Authorization: Bearer $TOKEN' -H 'Authorization: Bearer YOUR_ACCESS_TOKEN' https://api.example:8443/a@b",
    "DATABASE_URL=postgresql://user:password@localhost:5432/db or mysql://root:${DB_PASSWORD}@db",
    "conn = connect(host=host, user=user, password=db_password)\nOPENAI_API_KEY=your-api-key-here",
    "Server=db;User ID=sa;Password=<password>; git@github.com:a/b.git mailto:a@b.example",
    "A key file starts with -----BEGIN " + "PRIVATE KEY----- and is followed by base64.",
    "Пароль не нужен. 密码是什么? ASIA PACIFIC 🙂 [1, 2] {not json",
    json.dumps({"properties": {"password": {"type": "string"}}, "required": ["password", "user"]}),
    "Bearer **********",
    f"vault:{'ab' * 16}:3",
]


@pytest.mark.parametrize(("kind", "template", "credential"), SHAPES, ids=[shape[0] for shape in SHAPES])
def test_shapes_are_found_in_running_text(kind, template, credential):
    text = f"Use {template.format(credential)} for now."
    [hit] = find_hits(document({"note": text}))
    assert (hit.path, hit.kind, hit.value, hit.credential) == ("state['note']", kind, text, credential)
    assert credential not in repr(hit)


@pytest.mark.parametrize("text", CHAT, ids=range(len(CHAT)))
def test_chat_text_is_clean(text):
    assert found({"text": text}) == []


def test_ids_hashes_images_and_code_are_clean():
    rng = random.Random(1)
    blob = rng.randbytes(1_000_000)
    texts = [str(uuid.UUID(int=rng.getrandbits(128))) for _ in range(200)]
    texts += [hashlib.sha256(text.encode()).hexdigest() for text in texts]
    texts += ["data:image/png;base64," + base64.b64encode(blob).decode(), base64.urlsafe_b64encode(blob).decode()]
    texts += [noise(50) + "-sk-" + noise(60), noise(50) + "/AK" + "IA" + "AB" * 8 + "/"]
    texts += [Path(module.__file__).read_text(encoding="utf-8") for module in (base64, hashlib, random, uuid)]
    assert found(texts) == []


@pytest.mark.parametrize(
    "name", ["api_key", "apiKey", "X-API-Key", "OPENAI_API_KEY", "password", "db_pwd", "Authorization", "access_token"]
)
def test_text_under_a_credentials_name(name):
    assert found({name: PASSWORD}) == [(f"state[{name!r}]", "named-value")]


@pytest.mark.parametrize(
    "name", ["max_tokens", "token_count", "key", "cache_key", "continuation_token", "password_hint", "PWD", "author"]
)
def test_other_names_are_clean(name):
    assert found({name: noise(30)}) == []


@pytest.mark.parametrize(
    "value", ["", " ", "**********", "Bearer **********", "<key>", "${KEY}", "[REDACTED]", None, 5, CHAT[-1]]
)
def test_masks_blanks_and_references_are_clean(value):
    assert found({"api_key": value}) == []


def test_token_needs_a_generated_value():
    assert found([{"token": "Hello"}, {"token": noise(30)}]) == [("state[1]['token']", "named-value")]


def test_names_in_lists_pairs_and_settings():
    state = {
        "api_keys": [PASSWORD],
        "env": [{"name": "DB_PASSWORD", "value": PASSWORD}],
        "headers": [["Authorization", PASSWORD]],
    }
    paths = ["state['api_keys'][0]", "state['env'][0]['value']", "state['headers'][0][1]"]
    assert found(state) == [(path, "named-value") for path in paths]


def test_json_inside_a_string_is_held_by_that_string():
    arguments = json.dumps({"password": PASSWORD, "note": KEY})
    hits = [(hit.path, hit.value, hit.credential) for hit in find_hits(document({"arguments": arguments}))]
    assert sorted(hits) == [("state['arguments']", arguments, credential) for credential in (PASSWORD, KEY)]


def test_keys_that_hold_a_credential_are_withheld():
    assert found({KEY: {"password": PASSWORD}, f"for {PASSWORD}": {"secret": "other-value"}}) == [
        ("state.<key>", "openai-key"),
        ("state[<withheld>]['password']", "named-value"),
        ("state[<withheld>]['secret']", "named-value"),
    ]


@pytest.mark.parametrize("unit", ["eyJ-", "sk-", "://a:", "-----BEGIN ", "password=", "Bearer ", "?sig=", "q~", '["\\'])
def test_repetitive_text_ends(unit):
    """A quadratic pattern would need many minutes for these."""
    assert len(found({"text": unit * (400_000 // len(unit))})) <= 1
