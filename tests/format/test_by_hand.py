"""docs/format.md is enough to decrypt a document and its secrets."""

import ast
import subprocess
import sys

from agent_framework import SecretString

from checkpoint_vault import VaultedCheckpointStorage
from checkpoint_vault.maintenance import rotate
from tests.format.sample_v2 import FROZEN, SCOPE, SECRET
from tests.support.data import TOKEN, checkpoint, flipped, marker_of, records, set_record
from tests.support.pages import ROOT, blocks

[READER] = blocks(ROOT / "docs" / "format.md", "python")


def decrypt(*arguments):
    """Run the page's code in a process that can import neither the package nor the framework."""
    barred = "import sys\nsys.modules['checkpoint_vault'] = sys.modules['agent_framework'] = None"
    program = f"{barred}\n{READER}\nprint(ascii(decrypt(*sys.argv[1:])))"
    return ast.literal_eval(subprocess.check_output([sys.executable, "-c", program, *arguments], text=True))


async def test_a_new_checkpoint(bare, vault, vault_path, folder, tmp_path):
    storage, token = VaultedCheckpointStorage(bare, vault, scope=SCOPE), SecretString(TOKEN)
    await storage.save(checkpoint("earlier", {"token": token}))
    await storage.save(checkpoint(state={"other": SecretString("x"), "token": token, "note": "never wrapped"}))
    # A record that rotation cannot read stays under the older data key, so this reads the header's sealed keys too.
    _, record_id, _ = marker_of(folder / "c1.json")["records"]
    record = records(vault_path)[record_id]
    set_record(vault_path, record_id, flipped(record, -1))
    assert rotate(vault).kept_data_keys == [1]
    set_record(vault_path, record_id, record)

    body = decrypt(folder / "c1.json", vault_path, tmp_path / "root.key", SCOPE)

    assert body["state"] == {"other": b"x", "token": TOKEN.encode(), "note": "never wrapped"}


def test_a_frozen_checkpoint_in_each_mode(tmp_path):
    (vault_path := tmp_path / "vault.db").write_bytes((FROZEN / "vault.db").read_bytes())
    arguments = vault_path, FROZEN / "throwaway.key", SCOPE
    whole, readable = (decrypt(FROZEN / mode / "checkpoints/small.json", *arguments) for mode in ("whole", "readable"))
    assert whole["state"] == {"key": SECRET.encode(), "note": "hello"}
    assert readable == {"moved": [SECRET.encode()], "copies": [], "credentials": [], "guesses": []}
