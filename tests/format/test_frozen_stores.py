"""The histories, files, todos and approval requests that were first stored open whole."""

import base64
import json
import shutil
from pathlib import Path

import pytest
from agent_framework import Content, SecretString
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from checkpoint_vault import Vault, maintenance
from checkpoint_vault.stores.hosts.approvals import VaultedApprovalStore
from tests.format.sample import MODES, SCOPE, TOKEN
from tests.format.sample_stores import SESSION, SOURCE, TEXTS, TODOS, messages, request, stores
from tests.support.data import MARKER
from tests.support.pages import ROOT, blocks
from tests.support.platforms import tighten


@pytest.fixture
def root(tmp_path):
    copy = shutil.copytree(Path(__file__).parent / "v1-stores", tmp_path / "v1")
    for path in copy.rglob("*"):
        tighten(path)
    return copy


@pytest.fixture
def vault(root):
    with Vault(root / "vault.db", key=f"file:{root}/throwaway.key", create=False) as opened:
        yield opened


@pytest.mark.parametrize("mode", MODES)
async def test_the_sample_opens_whole(root, vault, mode):
    histories, files, todos = stores(root, vault, mode)

    for history in histories:
        loaded = await history.get_messages("chat")
        assert [message.to_dict() for message in loaded] == [message.to_dict() for message in messages()]
        assert type(loaded[0].additional_properties["key"]) is SecretString
        assert loaded[0].additional_properties["key"].get_secret_value() == TOKEN
    assert {path: await files.read(path) for path in TEXTS} == TEXTS
    assert await todos.load_state(SESSION, source_id=SOURCE) == (TODOS, 7)

    class Requests:
        async def load_approval_request(self, id_):
            return Content.from_dict(json.loads((root / mode / "approval.json").read_bytes()))

    approvals = VaultedApprovalStore(Requests(), vault, scope=SCOPE, encrypt_state=mode == "encrypted")
    assert await approvals.load_approval_request("one") == request()
    for folder in ("history", "files", "todos"):
        assert maintenance.verify(vault, root / mode / folder).findings == []


def test_a_payload_is_decrypted_as_the_two_pages_say(root):
    [source], reader = blocks(ROOT / "docs" / "format.md", "python"), {}
    exec(source, reader)
    marker = json.loads((root / "encrypted/files/plain.txt").read_bytes().partition(b"\n")[0])[MARKER]
    key = reader["contents_of"](marker["record"], root / "vault.db", root / "throwaway.key")[9:41]

    sealed = base64.b64decode(marker["payload"])
    data = AESGCM(key).decrypt(sealed[:12], sealed[12:], f'["payload",1,"{marker["record"]}"]'.encode())

    assert json.loads(data) == {"text": "hello", "marker": {}}
