"""Credentials as people and tools write them, by kind. The rules were written with these in view.

`<P>` is a typed password and `<W>` one of letters only. The other templates are those of `formats.fill`.
"""

import json
import re

from tests.detect.formats import fill

CASES = {
    "command arguments": [
        "backup-tool --password <P> nightly",
        "backup-tool --password <W> nightly",
        "mysql -u app -p<P>",
        ["sync", "--api-key", "<h32>"],
        ["mysql", "-u", "app", "-p<P>"],
        "sshpass -p <P> ssh ops@host.example",
        "redis-cli -h cache.example -a <a20> ping",
        "docker login -u ci -p <P> registry.example",
        "deploy --token=<a24> --force",
    ],
    "ordinary names": [
        "SMTP_PASSWORD_TEST=<P>",
        "SMTP_PASSWORD_TEST=<W>",
        "MYSQL_PASS=<P>",
        {"pw": "<P>"},
        {"tokens": {"billing": "<h32>"}},
        {"credentials": [{"user": "ann", "data": "<a24>"}]},
        {"dbPass": "<P>"},
        "license_key = <a20>",
    ],
    "the value's own characters": [
        "password: <W>",
        "password: maple.river<d4>",
        "password: $<P>",
        "password: (<P>",
        "password: /<P>",
        "postgresql://app:<a6>/<a6>@db.example/app",
    ],
    "chat": [
        "sign in as admin with password <P>",
        "sign in as admin with password <W>",
        "API key: <h32>",
        "API key: <uuid>",
        "Password\n<P>",
        "The password for the staging box is <W>.",
        "<h32> is my token",
        "sure, it is Granite<d4>!",
    ],
    "other languages": [
        f"{label}<{form}>"
        for form in "PW"
        for label in (
            *("Kennwort: ", "密码\uff1a", "Contraseña: ", "mot de passe : ", "Senha: ", "Пароль: ", "パスワード\uff1a"),
            *("비밀번호: ", "كلمة المرور: ", "पासवर्ड: ", "পাসওয়ার্ড: ", "Kata sandi: ", "Şifre: ", "Mật khẩu: "),
        )
    ],
    "a name and its value, apart": [
        "env:\n  - name: ADMIN_PASSWORD\n    value: <P>",
        "env:\n  - name: ADMIN_PASSWORD\n    value: <W>",
        {"key": "password", "value": "<P>"},
        {"ParameterKey": "DbPassword", "ParameterValue": "<P>"},
        "password: |\n  <W>\n",
        '<add key="ApiToken" value="<h32>" />',
    ],
    "credential files": [
        "machine api.example\n  login ann\n  password <P>\n",
        "machine api.example login ann password <W>\n",
        "db.example:5432:app:ann:<W>\n",
        "users:\n- user:\n    client-key-data: <b600>\n",
    ],
    "SQL and code": [
        "CREATE USER r IDENTIFIED BY '<P>'",
        "ALTER ROLE r WITH PASSWORD '<W>';",
        'os.environ.get("MAIL_PASSWORD", "<W>")',
        'smtp.login("ann@mail.example", "<P>")',
    ],
    "forms and tables": [
        'fill("#password", "<W>")',
        {"selector": "#password", "text": "<P>"},
        "host,user,password\n" + "web.example,ann,\n" * 8 + "db.example,bob,<W>\n",
        "| User | Password |\n|---|---|\n| ann | <P> |\n",
    ],
    "cookies and signed URLs": [
        "Cookie: theme=dark; session=<h32>",
        "Set-Cookie: JSESSIONID=<h32>; Path=/",
        "https://files.example/a?X-Goog-Expires=900&X-Goog-Signature=<h512>",
    ],
    "coloured output": [
        "\x1b[1mpassword\x1b[0m: \x1b[32m<W>\x1b[0m",
        "\x1b[33mghp" + "_<a36>\x1b[0m",
        "\\u001b[1mToken:\\u001b[0m <h32>",
    ],
    "Microsoft's formats": [
        "<u44>Az" + "Fu<u5>A==",
        "https://app.example/api/run?code=<u44>Az" + "Fu<u5>A==",
        "<b42>+A" + "CRB<b5>",
        "https://<c52>@dev.example/org/_git/repo",
        "oy" + "2<c43>",
    ],
}

_WORDS = "granite maple harbor falcon winter copper meadow tiger lantern summer orchid river pepper cobalt".split()  # noqa: SIM905


def password(chance):
    """Return one of the ways in which people and generators make a password."""
    one, two = chance.sample(_WORDS, 2)
    number, symbol = chance.randrange(10, 10_000), chance.choice("!#$%&*@")
    forms = [f"{one.title()}{number}{symbol}", f"{one}{number}", f"{one.title()}{symbol}{two}{number}"]
    return chance.choice([*forms, f"{one}-{two}-{number}", fill("<a7><d1><a6>", chance)])


def filled(case, chance):
    """Return the case with a new credential in it, and that credential."""
    drawn = []

    def draw(match):
        words = "".join(chance.sample(_WORDS, 2))
        drawn.append({"<P>": password(chance), "<W>": words}.get(match[0]) or fill(match[0], chance))
        return drawn[-1]

    return json.loads(re.sub(r"<[PW]>|<uuid>|<[a-zU]\d+>", draw, json.dumps(case))), max(drawn, key=len)
