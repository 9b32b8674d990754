"""The tests that every key provider must pass."""

import hashlib
from base64 import b64encode
from collections.abc import Callable

import pytest

from ..errors import WrongKeyError
from ..keys.protocol import CreatableKey, KeyProvider
from .common import EVERY_BYTE, RACERS, race

_DATA_KEY = hashlib.sha256(b"a data key for the contract tests").digest()
_CONTEXT = b"contract/context-1"


class KeyProviderContract:
    """Tests that a `KeyProvider` does what the protocol requires. Subclass it, and define `make_key`.

    A missing key, denied access and a time-out are not tested, because they depend on your service. Test those
    yourself.
    """

    @pytest.fixture
    def make_key(self) -> Callable[[], KeyProvider]:
        """Return a factory. Each call gives a key provider with a different root key.

        A `CreatableKey` need not have created its key yet.
        """
        raise NotImplementedError("Define the fixture `make_key` in your subclass.")

    @pytest.fixture
    def key(self, make_key: Callable[[], KeyProvider]) -> KeyProvider:
        return _created(make_key())

    def test_has_every_member_and_a_steady_name(self, key: KeyProvider) -> None:
        assert isinstance(key, KeyProvider)
        name = key.name
        assert isinstance(name, str)
        assert name.strip()
        key.wrap(_DATA_KEY, _CONTEXT)
        assert key.name == name

    def test_unwraps_what_it_wrapped(self, key: KeyProvider) -> None:
        data_keys = [_DATA_KEY, bytes(32), b"\xff" * 32, b" \n" * 16]
        wrapped = [key.wrap(data_key, _CONTEXT) for data_key in data_keys]
        assert all(type(item) is bytes and len(item) <= 4096 for item in wrapped)
        unwrapped = [key.unwrap(item, _CONTEXT) for item in wrapped]
        assert unwrapped == data_keys
        assert all(type(item) is bytes for item in unwrapped)

    def test_the_data_key_is_not_shown(self, key: KeyProvider) -> None:
        wrapped = key.wrap(_DATA_KEY, _CONTEXT)
        key.unwrap(wrapped, _CONTEXT)
        assert not _shows_data_key(wrapped + f"{key.name} {key} {key!r}".encode())

    def test_another_key_is_wrong(self, key: KeyProvider, make_key: Callable[[], KeyProvider]) -> None:
        wrapped, other = key.wrap(_DATA_KEY, _CONTEXT), _created(make_key())
        _refuses(other, wrapped, _CONTEXT)
        _refuses(key, other.wrap(_DATA_KEY, _CONTEXT), _CONTEXT)
        assert key.unwrap(wrapped, _CONTEXT) == _DATA_KEY

    def test_another_context_is_wrong(self, key: KeyProvider) -> None:
        wrapped = key.wrap(_DATA_KEY, _CONTEXT)
        for context in (b"contract/context-2", _CONTEXT[:-1], _CONTEXT.upper()):
            _refuses(key, wrapped, context)

    def test_a_changed_wrapped_key_is_wrong(self, key: KeyProvider) -> None:
        wrapped = key.wrap(_DATA_KEY, _CONTEXT)
        for at in (0, len(wrapped) // 4, len(wrapped) // 2, len(wrapped) - 8, len(wrapped) - 1):
            _refuses(key, wrapped[:at] + bytes([wrapped[at] ^ 0x80]) + wrapped[at + 1 :], _CONTEXT)
        _refuses(key, wrapped[: len(wrapped) // 2], _CONTEXT)

    def test_foreign_bytes_are_wrong(self, key: KeyProvider) -> None:
        for foreign in (b"", b"\0", b"{}", b"[]", b"plain text", EVERY_BYTE, b"\xff" * 4096):
            _refuses(key, foreign, _CONTEXT)

    def test_works_from_many_threads(self, key: KeyProvider) -> None:
        wrapped = race(lambda racer: key.wrap(bytes([racer]) * 32, b"%d" % racer))
        unwrapped = race(lambda racer: key.unwrap(wrapped[racer], b"%d" % racer))
        assert unwrapped == [bytes([racer]) * 32 for racer in range(RACERS)]

    def test_creating_never_replaces_a_key(self, make_key: Callable[[], KeyProvider]) -> None:
        key = make_key()

        def create_and_wrap(_: int) -> tuple[bool, bytes]:
            return isinstance(key, CreatableKey) and key.create_if_absent(), key.wrap(_DATA_KEY, _CONTEXT)

        results = race(create_and_wrap)
        assert sum(made for made, _ in results) <= 1
        assert create_and_wrap(0)[0] is False
        assert [key.unwrap(wrapped, _CONTEXT) for _, wrapped in results] == [_DATA_KEY] * RACERS


def _created(key: KeyProvider) -> KeyProvider:
    if isinstance(key, CreatableKey):
        key.create_if_absent()
    return key


def _shows_data_key(data: bytes) -> bool:
    forms = (_DATA_KEY, _DATA_KEY.hex().encode(), b64encode(_DATA_KEY)[:40], repr(_DATA_KEY)[2:-1].encode())
    return any(form in data for form in forms)


def _refuses(key: KeyProvider, wrapped: bytes, context: bytes) -> None:
    with pytest.raises(WrongKeyError) as caught:
        key.unwrap(wrapped, context)
    error: BaseException | None = caught.value
    while error is not None:
        assert not _shows_data_key(f"{error} {error!r}".encode()), "an error holds the data key"
        error = error.__cause__ or error.__context__
