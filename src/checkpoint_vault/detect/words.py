"""Finds keywords that suggest a credential is nearby, such as "password" and "token", in widely used languages."""

import enum
from collections.abc import Iterator

from .clues import Clues


class Force(enum.IntEnum):
    """How strongly a keyword suggests that a credential is nearby."""

    WEAK = 1  # it is common in data that holds none
    STRONG = 2
    PASSWORD = 3  # when it is used as a label, any value after it is suspect


_WORDS = {
    Force.PASSWORD: (
        "password|passwd|passphrase|passcode|pass|pwd|pswd|psw|pw|pin|psk|passwort|kennwort|contraseña"
        "|contrasena|clave|senha|mot de passe|palavra-passe|mdp|wachtwoord|hasło|haslo|lösenord|şifre|sifre|parola"
        "|sandi|mật khẩu|парол|密码|密碼|口令|パスワード|暗証番号|비밀번호|암호|كلمة المرور|كلمة السر|رمز|پاس ورڈ"
        "|पासवर्ड|পাসওয়ার্ড|รหัสผ่าน|סיסמ"
    ),
    Force.STRONG: (
        "secret|token|api key|api_key|api-key|apikey|credential|cred|bearer|cookie|auth|authorization|schlüssel|clé"
        "|jeton|chave|ключ|токен|密钥|金鑰|令牌|トークン|キー|토큰|مفتاح"
    ),
    Force.WEAK: "key|session|login|log in|sign in|signature|sig|jwt|pat|otp",
}
_FORCES = {word: force for force, words in _WORDS.items() for word in words.split("|")}
_CLUES = Clues(_FORCES)
_ENDS_OTHER_WORDS = frozenset({"pass", "psw", "pw", "pin", "psk", "mdp", "clave", "cred", "sig", "pat", "otp", "clé"})
_GLUED = ("db", "ssh", "pg", "user", "admin", "root", "store", "key", "require", "smtp", "mail", "bind", "ftp")


def has_keyword(name: str) -> bool:
    """Return True if `name` contains a credential keyword, even inside another word. This is a quick pre-check."""
    return bool(_CLUES.found_in(name.replace("İ", "I").lower()))


def keywords_in(text: str) -> Iterator[tuple[Force, int, int]]:
    """Yield the force, start and end of each credential keyword in `text`.

    A keyword may be part of a name, as in `dbPassword` or `API_KEYS`.
    """
    lowered = text.replace("İ", "I").lower()  # the one letter that grows when it is lowered
    for word in _CLUES.found_in(lowered):
        end = 0
        while (start := lowered.find(word, end)) >= 0:
            end = start + len(word)
            end += lowered.startswith("s", end) and _is_boundary(text, end + 1)
            starts = word not in _ENDS_OTHER_WORDS or _is_boundary(text, start) or lowered.endswith(_GLUED, 0, start)
            if starts and (_is_boundary(text, end) or not word.isascii()):
                yield _FORCES[word], start, end


def _is_boundary(text: str, at: int) -> bool:
    """Return True if one word ends or starts here, also inside `camelCase` or after an escape such as `\\n`."""
    pair = text[max(at - 1, 0) : at + 1]
    if len(pair) < 2 or not at or not (pair.isascii() and pair.isalpha()):
        return True
    return (pair[0].islower() and pair[1].isupper()) or text[at - 2 : at - 1] == "\\"
