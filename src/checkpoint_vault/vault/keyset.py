"""An unlocked header: the data keys, and all encryption done with them."""

from collections.abc import Mapping

from .._aead import KEY_SIZE, Cipher
from .header import Header, damaged_header, encode_header, parse_header, split_header
from .record import LEAD_SIZE, Draft, damaged_record, label_end, lead_for


class Keyset:
    """Immutable. Root keys wrap the primary data key, which in turn encrypts the older ones inside the header."""

    def __init__(self, raw: bytes, header: Header, keys: Mapping[int, bytes]) -> None:
        self.raw = raw
        self.header = header
        self.keys = keys
        self.primary_key = keys[header.primary]
        self._ciphers = {lead_for(number): Cipher(key) for number, key in keys.items()}
        self._lead = lead_for(header.primary)
        self._primary = self._ciphers[self._lead]

    @classmethod
    def build(cls, header: Header, keys: Mapping[int, bytes]) -> "Keyset":
        """Make a new header. Of `keys`, it keeps those that `header` lists."""
        keys = {number: keys[number] for number in sorted(header.data_keys)}
        *older, primary = keys.values()
        raw = encode_header(header, lambda public: Cipher(primary).encrypt(b"".join(older), public))
        return cls(raw, header, keys)

    @classmethod
    def open(cls, raw: bytes, primary_key: bytes) -> "Keyset":
        header = parse_header(raw)
        public, sealed = split_header(raw)
        older = Cipher(primary_key).decrypt(sealed, public) if len(primary_key) == KEY_SIZE else None
        if older is None or len(older) != KEY_SIZE * (len(header.data_keys) - 1):
            raise damaged_header()
        keys = [older[at : at + KEY_SIZE] for at in range(0, len(older), KEY_SIZE)] + [primary_key]
        return cls(raw, header, dict(zip(sorted(header.data_keys), keys, strict=True)))

    def holds_key_of(self, record: bytes) -> bool:
        return record[:LEAD_SIZE] in self._ciphers

    def encrypt_record(self, draft: Draft) -> bytes:
        public = self._lead + draft.label
        return public + self._primary.encrypt(draft.plaintext, self._place(draft.id) + public)

    def decrypt_record(self, record_id: str, record: bytes) -> bytes:
        return self._decrypt(record_id, record, self._place(record_id), label_end(record))

    def reencrypt_record(self, record_id: str, record: bytes) -> bytes:
        """Return the same record under the primary data key."""
        place, end = self._place(record_id), label_end(record)
        public = self._lead + record[LEAD_SIZE:end]
        return public + self._primary.encrypt(self._decrypt(record_id, record, place, end), place + public)

    def _place(self, record_id: str) -> bytes:
        return self.header.vault_id + record_id.encode("ascii", "replace")

    def _decrypt(self, record_id: str, record: bytes, place: bytes, end: int) -> bytes:
        cipher = self._ciphers.get(record[:LEAD_SIZE])
        plaintext = None if cipher is None else cipher.decrypt(record[end:], place + record[:end])
        if plaintext is None:
            raise damaged_record(record_id)
        return plaintext
