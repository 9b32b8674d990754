"""The parsers that `make fuzz` feeds. Each target takes bytes, and has well-formed inputs to start from."""

import base64
import json
import re
import struct
from datetime import UTC, datetime

import msgspec

from checkpoint_vault import VaultError
from checkpoint_vault.backends.address import resolve_backend
from checkpoint_vault.detect import SUSPICION, WITHHELD, Detector, Hint, KnownValues, mask
from checkpoint_vault.envelope import MARKER_KEY, tag_in_damaged
from checkpoint_vault.keys.address import resolve_key
from checkpoint_vault.keys.text import looks_like_key, parse_key
from checkpoint_vault.stores.history.formats import HistoryFormat
from checkpoint_vault.vault import (
    Entry,
    Header,
    Keyset,
    Label,
    Place,
    Record,
    RecordContents,
    Role,
    RootKeyEntry,
    decode_contents,
    encode_contents,
    parse_header,
    read_label,
)
from checkpoint_vault.vault.header import split_header
from tests.faults.ledger import CANARY
from tests.faults.test_fuzz_files import HISTORY, pickles, read_history, search, stored
from tests.faults.test_fuzz_formats import (
    KEY,
    KEY_ADDRESSES,
    KEY_TEXTS,
    MARKERS,
    VAULT_ADDRESSES,
    parse_marker,
    with_checksum,
)
from tests.scan.test_text import CHAT, SHAPES
from tests.support.data import error_chain_text

ID = "ab" * 16
KEYS = Keyset.build(Header(bytes(16), (RootKeyEntry("1", "env:A", 1, b"w" * 60),), {1: 1, 2: 2}), {1: KEY, 2: KEY})
CONTENTS = encode_contents(
    RecordContents([Entry("SecretString", CANARY.encode()), Entry("SecretString", b"", config="A")])
)
PLACE = Place("checkpoint", "s", "name:store")
LABELS = [Label(Role.SECRETS, PLACE, 1, 2), Label(Role.DOCUMENT, PLACE, 1, 0, "w", "c", "c.json")]
RECORDS = [KEYS.encrypt_record(Record(ID, label, CONTENTS)) for label in LABELS]
MARKED = [{"mine": 1, MARKER_KEY: marker} for marker in MARKERS]
KNOWN = KnownValues()
KNOWN.add_secrets(["4821", 'p@ss/w0rd+"x', *(f"{CANARY}-{index}" for index in range(40))])


def allowing_vault_errors(work, *arguments):
    try:
        return work(*arguments)
    except VaultError as error:
        assert CANARY not in error_chain_text(error)  # noqa: PT017
        return None


def text_of(data):
    try:
        return data.decode("utf-8", "surrogatepass")
    except UnicodeDecodeError:
        return data.decode("utf-8", "surrogateescape")


def header(data):
    """As it is, with its checksum put right, and as the JSON inside a sound header."""
    framed = struct.pack(">3sBI", b"CVH", 1, len(data)) + data + split_header(KEYS.raw)[1]
    for raw in data, with_checksum(data), with_checksum(framed):
        if parsed := allowing_vault_errors(parse_header, raw):
            assert parsed.context
            assert all(map(str, parsed.root_keys))
        if keys := allowing_vault_errors(Keyset.open, raw, KEY):
            assert keys.header == KEYS.header, "a changed header was accepted"


def record(data):
    """As it is, with its checksum put right, and as the plaintext of an authentic record."""
    for raw in data, with_checksum(data[:8]) + data[12:]:
        allowing_vault_errors(read_label, ID, raw)
        if opened := allowing_vault_errors(KEYS.decrypt_record, ID, raw):
            assert (opened.label in LABELS, opened.plaintext[: len(CONTENTS)]) == (True, CONTENTS), "it was changed"
    for plaintext in data, struct.pack(">IIBBII", 1, 1, 0, 0, 0, len(data)) + data:
        allowing_vault_errors(lambda plaintext=plaintext: set(decode_contents(plaintext).entries))


def label(data):
    """A label of version 2 that is accepted is written again as the same label, as when `gc` marks its record."""
    if read := allowing_vault_errors(read_label, ID, RECORDS[0][:12] + len(data).to_bytes(4) + data):
        again = read_label(ID, KEYS.encrypt_record(Record(ID, read, b"")))
        assert again == read or read.place.kind.startswith("erased-")
        assert all(datetime.fromtimestamp(each, UTC) for each in (read.created, read.marked))


def marker(data):
    """MessagePack keeps more of its shape under mutation than JSON does."""
    for decode in json.loads, msgspec.msgpack.decode:
        try:
            holder = decode(data)
        except (ValueError, TypeError, OverflowError, RecursionError, msgspec.DecodeError):
            continue
        allowing_vault_errors(parse_marker, holder)
    assert len(tag_in_damaged(data) or ID) == len(ID)


def history(data):
    """JSON lines and MessagePack, with or without a torn end."""
    for format_ in map(HistoryFormat, (True, False)):
        try:
            format_.parse(data)
        except ValueError:
            continue
        read_history(format_, data)


def pickle_reader(data):
    allowing_vault_errors(search, stored(data))


def file_reader(data):
    """MessagePack and JSON."""
    allowing_vault_errors(search, data)


def key_text(data):
    looks_like_key(text_of(data))
    for saved in data, text_of(data):
        assert len(allowing_vault_errors(parse_key, saved) or KEY) == len(KEY)


def addresses(data):
    """An address is only parsed: no key is read, no client is built and nothing connects."""
    text = text_of(data)
    if not re.search(r"~[^/]", text):  # that would name another user's home folder
        allowing_vault_errors(lambda: resolve_key(text).name)
        allowing_vault_errors(lambda: str(resolve_backend(text)))


def detector(data):
    """Nothing at all may come out, a save moves what a scan reports, and a secret is found in itself and masked."""
    both = Detector([KNOWN])
    for text, hint in (data, Hint.NONE), (text_of(data), Hint(len(data) % 5)):
        is_found = both.select({text: hint}).get(text, SUSPICION) is not SUSPICION
        assert is_found == bool(both.matches(text, hint))
    assert mask(text_of(data), []) != WITHHELD or WITHHELD in text_of(data)
    if len(data) >= 8:
        copies = dict.fromkeys([b"<" + data + b">", base64.b64encode(b"a" + data), data.hex()], Hint.NONE)
        assert Detector(detect=False).select(copies, [data]).keys() == copies.keys()


_DOCUMENTS = [
    {"state": MARKED[0]},
    json.loads(stored(pickles()[-1])),
    [{"name": "api_key", "value": CANARY}, 1.5, None],
]
_PACKED = [msgspec.msgpack.encode(each) for each in _DOCUMENTS]
_JSON = [json.dumps(each).encode() for each in _DOCUMENTS]

TARGETS = {
    header: [KEYS.raw, KEYS.raw[:-4], split_header(KEYS.raw)[0][8:]],
    record: [*RECORDS, CONTENTS, b'{"config": "A", "class": "app:Key", "attributes": {"a": 1}, "position": [0, 1]}'],
    label: [RECORDS[0][16 : 16 + int.from_bytes(RECORDS[0][12:16])]],
    marker: [encode(each) for each in MARKED for encode in (msgspec.json.encode, msgspec.msgpack.encode)],
    history: [HistoryFormat(is_json).encode(HISTORY)[:end] for is_json in (True, False) for end in (None, -1, -30)],
    pickle_reader: pickles(),
    file_reader: [*_PACKED, *(len(each).to_bytes(4, "big") + each for each in _PACKED), *_JSON],
    key_text: [KEY, *(text.encode(encoding) for text in KEY_TEXTS for encoding in ("utf-8", "utf-16"))],
    addresses: [text.encode() for text in (*KEY_ADDRESSES, *VAULT_ADDRESSES)],
    detector: [
        *(text.encode() for text in (*CHAT, *(template.format(value) for _, template, value in SHAPES))),
        *(*_JSON, *pickles(), rb"%41+&amp;&#65;\u00e9\ud83d\ude42\x41\n"),
    ],
}
BY_NAME = {target.__name__: target for target in TARGETS}
