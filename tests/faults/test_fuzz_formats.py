"""Damaged and hostile input to the parsers of the vault's formats, of key text and of addresses."""

import asyncio
import base64
import contextlib
import dataclasses
import json
import struct
import zlib

import pytest

from checkpoint_vault import Vault, VaultError
from checkpoint_vault.backends.address import resolve_backend
from checkpoint_vault.backends.sqlite import SQLiteBackend
from checkpoint_vault.envelope import MARKER_KEY, read_marker, tag_in_damaged
from checkpoint_vault.keys.address import resolve_key
from checkpoint_vault.keys.text import looks_like_key, parse_key
from checkpoint_vault.maintenance import gc, list_keys, rotate, status, verify
from checkpoint_vault.vault import Role, decode_contents, encode_contents, records_of, shared_records_of
from checkpoint_vault.vault.header import split_header
from checkpoint_vault.vault.record import LEAD_SIZE, leads_for
from tests.faults.ledger import Stores, names, scale
from tests.faults.mutation import fuzz, mutate, mutate_document, mutate_json

MANY, SOME = scale(600, 6000), scale(60, 600)
KEY = bytes(range(100, 132))
KEY_TEXTS = [KEY.hex(), base64.b64encode(KEY).decode(), f'\ufeff"{base64.urlsafe_b64encode(KEY).decode()}"\r\n', "${A}"]
KEY_ADDRESSES = [
    *("env:APP_KEY", "file:keys/root.key", "file:~/root.key", "keyring:my-app", "passphrase:APP_PHRASE"),
    "azurekeyvault://127.0.0.1:8443/keys/root/0123456789abcdef0123456789abcdef?timeout=5",
    "awskms://alias/root?region=eu-west-1&endpoint=http://127.0.0.1:4566&timeout=5",
    "hashivault://[::1]:8200/root?mount=transit&namespace=a/b&scheme=http&timeout=5",
]
VAULT_ADDRESSES = [
    *("data/vault.db", "~/vault.db", ":memory:"),
    "postgresql://app:word@127.0.0.1:5432,[::1]:5433/vault?sslmode=require&timeout=5",
    "cosmos://127.0.0.1:8081/db/vault?key_env=ACCOUNT_KEY&timeout=5&tls=off",
]
MARKERS = [
    {"format": 2, "mode": "whole", "id": "c", "scope": "a" * 32, "time": 1, "records": ["b" * 32] * 2, "ref": "c" * 32}
    | {"payload": "AAAA"},
    {"format": 1, "record": "a" * 32, "scope": "b" * 32, "payload": "AAAA"},
]


def with_checksum(data):
    return data + zlib.crc32(data).to_bytes(4, "big")


@pytest.fixture
def stores(site):
    with Vault(":memory:", key=site.key, create=True) as vault:
        stores = Stores(vault, site.data)
        for name in names("x"):
            asyncio.run(stores.write(name, 1))
        yield stores


def test_the_fuzzer_reports_a_foreign_error_and_a_runaway():
    with pytest.raises(AssertionError, match="JSONDecodeError"):
        fuzz(lambda chance: mutate_json(chance, b'{"a": [1]}'), json.loads, 50)
    with pytest.raises(AssertionError, match="MemoryError"):
        fuzz(lambda chance: 2**60, bytearray, 1)


def parse_marker(holder):
    """Whatever is accepted can be used."""
    if marker := read_marker(holder):
        assert all(len(bytes.fromhex(id_)) == 16 for id_ in marker.records)
        assert not (marker.is_of("tenant") and marker.is_of("rival"))
        assert isinstance(marker.payload, bytes) or not marker.is_whole


@pytest.mark.parametrize("good", MARKERS, ids=["format 2", "format 1"])
def test_marker(good):
    assert read_marker({MARKER_KEY: good}).format == good["format"]
    assert fuzz(lambda chance: {MARKER_KEY: mutate_document(chance, good)}, parse_marker, MANY)


@pytest.mark.parametrize("name", names("x"))
def test_a_changed_document_is_refused_or_if_encrypted_loads_as_it_was_saved(site, stores, name):
    [path] = site.data.rglob(f"{name}.json")
    good = json.loads(path.read_text())

    def make(chance):
        field = chance.choice(["state"] if "session" in name else ["state", "metadata"])
        return good | {field: mutate_document(chance, good[field])}

    def load(document):
        path.write_text(json.dumps(document))
        tag_in_damaged(path.read_bytes())
        if "readable" in name:
            asyncio.run(stores.kind(name).load(name))
        else:
            assert asyncio.run(stores.read(name)) == 1

    assert MARKER_KEY in str(good)
    assert fuzz(make, load, SOME)


def test_record(site, stores):
    records, folder = records_of(stores.vault), site.folders[0]
    good = dict(records.backend.walk())

    def make(chance):
        record_id = chance.choice(sorted(good))
        record = good[record_id]
        if chance.random() < 0.2:
            return record_id, with_checksum(mutate(chance, record[:8])) + record[12:]
        cut = chance.choice([24, 120, len(record)])
        return record_id, mutate(chance, record[:cut]) + record[cut:]

    def use(given):
        record_id, record = given
        records.backend.put(good | {record_id: record})
        for command in (status, lambda vault: rotate(vault, dry_run=True), lambda vault: gc(vault, folder)):
            try:
                command(stores.vault)
            except VaultError as error:
                assert "Upgrade" in str(error), "one bad record stopped a command"  # noqa: PT017
        is_stranded = record[:LEAD_SIZE] in leads_for(0)  # a number below the vault's only key reads as a destroyed key
        assert verify(stores.vault).ok == (record == good[record_id] or is_stranded)
        records.decrypt(record_id, record)
        assert record == good[record_id], "a changed record was accepted"

    assert fuzz(make, use, SOME * 2)


def secrets_records(stores):
    records = records_of(stores.vault)
    every = [records.decrypt(*each) for each in records.backend.walk()]
    return sorted((each for each in every if each.label.role is Role.SECRETS), key=lambda each: each.plaintext)


def test_record_contents(stores):
    good = [each.plaintext for each in secrets_records(stores)]
    details = b'{"config": "NAME", "class": "app:Key", "attributes": {"a": 1}, "position": [0, 1]}'

    def with_details(text):
        return struct.pack(">IIBBII", 1, 1, 0, 0, 0, len(text)) + text

    def make(chance):
        if chance.random() < 0.5:
            return with_details(mutate_json(chance, details))
        return mutate(chance, chance.choice(good))

    assert decode_contents(with_details(details)).entries[0].config == "NAME"
    assert fuzz(make, lambda plaintext: set(decode_contents(plaintext).entries), MANY)


@pytest.mark.parametrize("name", ["checkpoint-x0", "session-readable-x0"])
def test_an_authentic_record_with_wrong_contents(stores, name):
    """Only a holder of the key can write one, such as another implementation of the format."""
    records = records_of(stores.vault)
    [record] = (each for each in secrets_records(stores) if name.encode() in each.plaintext)
    good = record.plaintext

    def load(plaintext):
        records.write(lambda keys: [dataclasses.replace(record, plaintext=plaintext)])
        shared_records_of(stores.vault).forget()
        asyncio.run(stores.kind(name).load(name))

    def make(chance):
        if chance.random() < 0.3:
            return mutate(chance, good)
        contents = decode_contents(good)
        at = chance.randrange(len(contents.entries))
        contents.entries[at] = dataclasses.replace(contents.entries[at], **chance.choice(changes))
        del contents.entries[at : at + (chance.random() < 0.1)]
        return encode_contents(contents)

    changes = [
        *({"kind": kind} for kind in ("SecretStr", "SecretBytes", "str", "bytes", "packed", "encoded")),
        *({"value": b"\xff"}, {"config": "UNDECLARED"}, {"subclass": "no:Such"}),
    ]
    load(good)
    assert fuzz(make, load, SOME * 2)


@pytest.mark.parametrize("checksum", ["wrong", "right"])
def test_header(site, stores, checksum):
    good = records_of(stores.vault).keys.raw
    public, sealed = split_header(good)

    def make(chance):
        if checksum == "wrong":
            return mutate(chance, good)
        if chance.random() < 0.3:
            return with_checksum(mutate(chance, good[:-4]))
        text = mutate_json(chance, public[8:])
        return with_checksum(struct.pack(">3sBI", b"CVH", 1, len(text)) + text + sealed)

    def use(header):
        backend = SQLiteBackend(":memory:")
        backend.swap_header(None, header)
        try:
            status(backend)
            list_keys(backend)
            Vault(backend, key=site.key).close()
        finally:
            backend.close()
        assert header == good, "a changed header was accepted"

    assert fuzz(make, use, MANY)


def test_key_text():
    good = [*KEY_TEXTS, KEY, *(text.encode(encoding) for text in KEY_TEXTS for encoding in ("utf-8", "utf-16"))]

    def parse(saved):
        if isinstance(saved, str):
            looks_like_key(saved)
        assert len(parse_key(saved)) == len(KEY)

    assert fuzz(lambda chance: mutate(chance, chance.choice(good)), parse, MANY * 2)


def test_key_addresses():
    """An address is only parsed: no provider is asked for a key, so nothing is read and no client is built."""
    assert fuzz(
        lambda chance: mutate(chance, chance.choice(KEY_ADDRESSES)), lambda text: resolve_key(text).name, MANY * 2
    )
    with contextlib.suppress(VaultError):
        resolve_key("file:~\ud800/root.key")


def test_vault_addresses(monkeypatch, tmp_path):
    """A back end connects on first use, and these are never used."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("ACCOUNT_KEY", base64.b64encode(KEY).decode())
    assert fuzz(
        lambda chance: mutate(chance, chance.choice(VAULT_ADDRESSES)), lambda text: str(resolve_backend(text)), MANY * 2
    )
