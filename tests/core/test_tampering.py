"""Changed, swapped or missing data is an error, never another value."""

import base64
import json
import shutil

import pytest
from agent_framework import SecretString, WorkflowBuilder, WorkflowContext, executor
from agent_framework.exceptions import WorkflowCheckpointException

from checkpoint_vault import (
    FormatVersionError,
    IntegrityError,
    RecordMissingError,
    RestoreError,
    UnprotectableError,
    VaultedCheckpointStorage,
)
from checkpoint_vault.envelope import unpickling
from checkpoint_vault.vault import shared_records_of
from tests.core.models import Box, Unregistered
from tests.support.data import (
    MARKER,
    TOKEN,
    assert_no_cleartext,
    checkpoint,
    edit,
    flipped,
    marker_of,
    records,
    secrets_records,
    set_record,
    sql,
)


@pytest.fixture
async def saved(bare, vault, encrypt_state):
    storage = VaultedCheckpointStorage(bare, vault, encrypt_state=encrypt_state)
    await storage.save(checkpoint("a"))
    await storage.save(checkpoint("b", {"token": SecretString("the-other-secret")}))
    shared_records_of(vault).forget()
    return storage


async def test_two_records_swapped(saved, vault_path):
    (first, second), stored = secrets_records(vault_path), records(vault_path)
    set_record(vault_path, first, stored[second])
    set_record(vault_path, second, stored[first])
    with pytest.raises(IntegrityError, match="fails authentication"):
        await saved.load("a")


async def test_another_documents_secrets_record_in_the_marker(saved, folder):
    theirs = marker_of(folder / "b.json")["records"]
    edit(folder / "a.json", lambda document: document["metadata"][MARKER].update(records=theirs))
    with pytest.raises(IntegrityError, match="fails authentication"):
        await saved.load("a")


async def test_a_marker_copied_to_another_checkpoint_opens_nothing_and_deletes_nothing(saved, folder):
    shutil.copy(folder / "a.json", folder / "b.json")
    with pytest.raises(IntegrityError, match="its id differs"):
        await saved.load("b")
    edit(folder / "b.json", lambda document: document.update(checkpoint_id="b"))
    with pytest.raises(IntegrityError, match="saved under another id"):
        await saved.load("b")
    edit(folder / "b.json", lambda document: document["metadata"][MARKER].update(id="b"))
    with pytest.raises(IntegrityError, match="fails authentication"):
        await saved.load("b")
    assert await saved.delete("b")
    assert (await saved.load("a")).state["token"].get_secret_value() == TOKEN


@pytest.mark.parametrize("field", ["workflow_name", "checkpoint_id"])
async def test_a_checkpoint_moved_to_another_workflow_or_id(saved, folder, field):
    edit(folder / "a.json", lambda document: document.update({field: "other"}))
    with pytest.raises(IntegrityError):
        await saved.load("a")


async def test_another_scope(bare, vault, encrypt_state):
    await VaultedCheckpointStorage(bare, vault, scope="tenant-a", encrypt_state=encrypt_state).save(checkpoint())
    for scope in ("", "tenant-b"):
        with pytest.raises(IntegrityError, match="its scope differs") as caught:
            await VaultedCheckpointStorage(bare, vault, scope=scope, encrypt_state=encrypt_state).load("c1")
        assert "tenant-a" not in str(caught.value)


@pytest.mark.parametrize("plaintext", [b"", TOKEN, b'{"entries":[{"type":"SecretString","value":"eA=="}],"placed":1}'])
async def test_a_record_replaced_by_plaintext(saved, folder, vault_path, plaintext):
    set_record(vault_path, marker_of(folder / "a.json")["records"][-1], plaintext)
    with pytest.raises(IntegrityError):
        await saved.load("a")


@pytest.mark.parametrize("which", [0, 1], ids=["key", "secrets"])
async def test_every_byte_of_a_record_is_authenticated(storage, vault, vault_path, folder, which):
    await storage.save(checkpoint())
    shared_records_of(vault).forget()
    record = records(vault_path)[record_id := marker_of(folder / "c1.json")["records"][which]]
    for changed in [*(flipped(record, at) for at in range(len(record))), record[:-1], record + b" "]:
        set_record(vault_path, record_id, changed)
        with pytest.raises(IntegrityError):
            await storage.load("c1")


async def test_the_newest_record_is_gone(saved, folder, vault_path):
    sql(vault_path, "DELETE FROM vault_records WHERE id = ?", marker_of(folder / "b.json")["records"][-1])
    for call in (saved.get_latest(workflow_name="flow"), saved.list_checkpoints(workflow_name="flow")):
        with pytest.raises(RecordMissingError, match="checkpoint 'b'"):
            await call
    assert await saved.delete("b")


async def test_the_newest_record_is_gone_on_another_storage(in_memory, vault, vault_path):
    await in_memory.save(checkpoint())
    shared_records_of(vault).forget()
    sql(vault_path, "DELETE FROM vault_records")
    with pytest.raises(RecordMissingError):
        await in_memory.get_latest(workflow_name="flow")


async def test_a_newer_marker_says_to_upgrade(saved, folder):
    edit(folder / "a.json", lambda document: document["metadata"].update({MARKER: {"format": 3}}))
    with pytest.raises(FormatVersionError, match="Upgrade"):
        await saved.load("a")


def in_marker(**fields):
    return lambda document: document["metadata"][MARKER].update(fields)


CHANGES = {
    "marker removed": lambda document: document["metadata"].clear(),
    "reference removed": lambda document: document["state"].update(token=None),
    "reference to no slot": lambda document: document["state"].update(token=document["state"]["token"] + "9"),
    "reference to another record": lambda document: document["state"].update(token=f"vault:{'0' * 32}:0"),
    "record id": in_marker(records=["../x"]),
    "secrets record removed": lambda document: document["metadata"][MARKER]["records"].pop(),
    "records in another order": lambda document: document["metadata"][MARKER]["records"].reverse(),
    "payload changed": in_marker(payload="AAAA"),
    "payload removed": lambda document: document["metadata"][MARKER].pop("payload"),
    "mode": in_marker(mode="whole"),
    "time": in_marker(time=1),
    "scope tag": in_marker(scope="0" * 32),
    "ref": in_marker(ref="0" * 32),
    "older format": in_marker(format=1),
    "unknown field": in_marker(note=1),
}


@pytest.mark.parametrize("change", CHANGES)
async def test_a_changed_checkpoint_never_loads_with_a_reference_in_it(readable, folder, change):
    await readable.save(checkpoint(state={"token": SecretString(TOKEN), "box": Box(SecretString("x"))}))
    edit(folder / "c1.json", CHANGES[change])
    with pytest.raises(IntegrityError):
        await readable.load("c1")


async def test_references_reveal_neither_length_nor_reuse(readable, bare, vault_path):
    for checkpoint_id, text in [("a", "x"), ("b", "x"), ("c", "x" * 100)]:
        await readable.save(checkpoint(checkpoint_id, {"k": SecretString(text)}))
    references = {(await bare.load(checkpoint_id)).state["k"] for checkpoint_id in "abc"}
    assert len(references) == 3
    assert len(set(map(len, references))) == len(set(map(len, records(vault_path).values()))) == 1


class TestEncryptedState:
    @pytest.fixture
    async def storage(self, bare, vault):
        storage = VaultedCheckpointStorage(bare, vault)
        await storage.save(checkpoint(state={"note": "never-wrapped-text", "k": SecretString(TOKEN)}))
        return storage

    @pytest.fixture
    def unpickled(self, storage, monkeypatch):
        calls, load = [], unpickling.Reader.load
        monkeypatch.setattr(unpickling.Reader, "load", lambda self: calls.append(self) or load(self))
        return calls

    async def test_only_routing_fields_are_readable(self, storage, folder, tmp_path, unpickled):
        assert_no_cleartext(tmp_path, "never-wrapped-text", TOKEN)
        assert json.loads((folder / "c1.json").read_text())["workflow_name"] == "flow"
        assert (await storage.load("c1")).state["note"] == "never-wrapped-text"
        assert len(unpickled) == 1

    async def test_every_byte_and_character_of_the_payload(self, storage, folder, unpickled):
        text = marker_of(folder / "c1.json")["payload"]
        data = base64.b64decode(text)
        by_byte = [base64.b64encode(flipped(data, at)).decode() for at in range(len(data))]
        by_character = [flipped(text.encode(), at).decode() for at in range(len(text))]
        unused_bit = f"{text[:-2]}{chr(ord(text[-2]) + 1)}="
        assert base64.b64decode(unused_bit) == data
        for changed in [*by_byte, *by_character, unused_bit, "", None]:
            edit(folder / "c1.json", lambda document: document["metadata"][MARKER].update(payload=changed))  # noqa: B023
            with pytest.raises(IntegrityError):
                await storage.load("c1")
        assert unpickled == []

    @pytest.mark.parametrize(
        ("field", "value"),
        [
            ("workflow_name", "other"),
            ("graph_signature_hash", "other"),
            ("checkpoint_id", "other"),
            ("previous_checkpoint_id", "other"),
            ("timestamp", "2031-01-01T00:00:00+00:00"),
            ("iteration_count", 5),
            ("version", "2.0"),
        ],
    )
    async def test_every_routing_field(self, storage, folder, unpickled, field, value):
        edit(folder / "c1.json", lambda document: document.update({field: value}))
        with pytest.raises(IntegrityError):
            await storage.load("c1")
        assert unpickled == []

    async def test_a_removed_payload_is_no_empty_checkpoint(self, storage, bare, vault, folder):
        edit(folder / "c1.json", lambda document: document["metadata"][MARKER].pop("payload"))
        with pytest.raises(IntegrityError):
            await VaultedCheckpointStorage(bare, vault, encrypt_state=False).load("c1")

    async def test_a_lost_marker_is_no_empty_checkpoint(self, storage, bare, vault, folder):
        edit(folder / "c1.json", lambda document: document["metadata"].clear())
        with pytest.raises(IntegrityError, match="lost its marker"):
            await VaultedCheckpointStorage(bare, vault, encrypt_state=False).load("c1")

    async def test_the_framework_does_not_resume_it_without_the_wrapper(self, storage, bare):
        @executor(id="asking")
        async def asking(text: str, ctx: WorkflowContext) -> None:
            ctx.set_state("text", text)

        def build(storage):
            return WorkflowBuilder(name="asks", start_executor=asking, checkpoint_storage=storage).build()

        await build(storage).run("hello")
        latest = await storage.get_latest(workflow_name="asks")
        with pytest.raises(WorkflowCheckpointException, match="not a dictionary"):
            await build(bare).run(checkpoint_id=latest.checkpoint_id)

    async def test_a_backup_of_a_deleted_file_loads(self, storage, folder):
        backup = (folder / "c1.json").read_bytes()
        await storage.delete("c1")
        (folder / "c1.json").write_bytes(backup)
        assert (await storage.load("c1")).state["k"] == TOKEN

    async def test_a_wrapper_without_the_mode_opens_it(self, storage, bare, vault):
        assert (await VaultedCheckpointStorage(bare, vault, encrypt_state=False).load("c1")).state[
            "k"
        ].get_secret_value() == TOKEN

    async def test_allowed_types_hold_at_save_and_at_load(self, storage, bare, vault):
        saved, allowed = checkpoint(state={"a": [Unregistered(1)]}), ["tests.core.models:Unregistered"]
        with pytest.raises(UnprotectableError, match=r"state\['a'\]\[0\] uses tests.core.models:Unregistered"):
            await storage.save(saved)
        allowing = VaultedCheckpointStorage(bare, vault, allowed_checkpoint_types=allowed)
        await allowing.save(saved)
        assert await allowing.load("c1") == saved
        with pytest.raises(RestoreError, match="Unregistered"):
            await storage.load("c1")
