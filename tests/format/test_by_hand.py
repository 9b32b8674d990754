"""docs/format.md is enough to read a vault."""

import base64
import json
import subprocess
import sys

from agent_framework import SecretString
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from checkpoint_vault import VaultedCheckpointStorage
from checkpoint_vault.maintenance import rotate
from tests.support.data import TOKEN, checkpoint, flipped, marker_of, records, set_record
from tests.support.pages import ROOT, blocks

[READER] = blocks(ROOT / "docs" / "format.md", "python")


async def test_a_record_is_decrypted_without_the_package(storage, vault, vault_path, folder, tmp_path):
    await storage.save(checkpoint(state={"other": SecretString("x"), "token": SecretString(TOKEN)}))
    _, record_id, slot = json.loads((folder / "c1.json").read_text())["state"]["token"].split(":")
    # A record that rotation cannot read stays under the older data key, so this reads the sealed keys too.
    record = records(vault_path)[record_id]
    set_record(vault_path, record_id, flipped(record, -1))
    assert rotate(vault).kept_data_keys == [1]
    set_record(vault_path, record_id, record)

    program = f"import sys\nsys.modules['checkpoint_vault'] = None\n{READER}\nprint(values_of(*sys.argv[1:])[{slot}])"
    arguments = [record_id, vault_path, tmp_path / "root.key"]
    assert subprocess.check_output([sys.executable, "-c", program, *arguments], text=True) == f"{TOKEN.encode()}\n"


async def test_a_payload_is_decrypted_as_the_page_says(bare, vault, vault_path, folder, tmp_path):
    saved = checkpoint(state={"note": "never-wrapped-text"})
    await VaultedCheckpointStorage(bare, vault, encrypt_state=True).save(saved)
    marker, reader = marker_of(folder / "c1.json"), {}
    exec(READER.replace("return values", "return contents"), reader)
    key = reader["values_of"](marker["record"], vault_path, tmp_path / "root.key")[9:41]

    associated = f'["payload",1,"{marker["record"]}","flow","graph","c1",null,"{saved.timestamp}",0,"1.0"]'
    sealed = base64.b64decode(marker["payload"])
    data = AESGCM(key).decrypt(sealed[:12], sealed[12:], associated.encode())
    assert data.startswith(b"\x80\x04")
    assert b"never-wrapped-text" in data
    assert len(data) % 256 == 0
