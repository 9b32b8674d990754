"""Matches and suspicions, through the wrappers in readable mode."""

import dataclasses
import json
import random
import re
from importlib.metadata import version

import pytest
from agent_framework import (
    Agent,
    AgentSession,
    ChatResponse,
    FileHistoryProvider,
    FileSessionStore,
    FileSystemAgentFileStore,
    InMemoryCheckpointStorage,
    Message,
    SecretString,
    register_checkpoint_type,
    step,
    workflow,
)

from checkpoint_vault import (
    Protection,
    Vault,
    maintenance,
)
from checkpoint_vault.readable.search import MOST_SEARCHED
from tests.core.models import Box
from tests.detect.field_cases import CASES, filled
from tests.scan.samples import noise
from tests.stores import places
from tests.stores.places import Pickling, github_token, session
from tests.support.data import checkpoint, files_holding, holds, records, round_trip
from tests.workflows.parts import ScriptedClient

SUSPECTED = "sign in as admin with password Granite7204!"


def readable(store, vault, **options):
    return Protection(vault, encrypt_state=False, **options).wrap(store)


@pytest.fixture
def storage(bare, vault):
    return readable(bare, vault)


@pytest.mark.parametrize("place_type", [places.Checkpoints, places.Sessions, places.JsonHistory, places.Files])
@pytest.mark.parametrize("kind", CASES)
async def test_a_credential_as_people_write_it(request, vault, place_type, kind):
    chance = random.Random(kind)
    async with place_type(request).connected() as place:
        for number, case in enumerate(CASES[kind]):
            value, credential = filled(case, chance)
            value = value if isinstance(value, str) or place.kind in ("checkpoint", "session") else json.dumps(value)
            store = place.wrap(vault, scope=str(number), encrypt_state=False)
            await place.put(store, f"case-{number}", value)
            assert await place.get(store, f"case-{number}") == value
            # A few digits can occur in an id or in ciphertext by chance, so the text around them is looked for.
            sought = credential if len(credential) >= 8 or not isinstance(value, str) else value
            assert not holds(place.stored(), sought.encode()), case


@pytest.mark.parametrize("case", [*CASES["Microsoft's formats"], "tool --password <P> go", "NAME_PASS=<P>"])
def test_common_forms_and_microsofts_formats_are_findings(tmp_path, case):
    (tmp_path / "notes.md").write_text(filled(case, random.Random(1))[0])
    assert {each.kind for each in maintenance.scan(tmp_path / "notes.md").findings} - {"wide-mode"}


async def test_false_alarms_stay_plain_in_a_workspace(vault, vault_path, folder):
    public_key = f"ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAI{noise(43)} ann@laptop"
    texts = ["id-token: write", "secrets: inherit", '{"password": "Password"}', public_key]
    files = readable(FileSystemAgentFileStore(folder), vault)
    for number, text in enumerate([*texts, "\n".join(texts)]):
        await files.write(f"{number}.txt", text)
        assert (folder / f"{number}.txt").read_text() == text
    assert (maintenance.scan(folder).findings, records(vault_path)) == ((), {})


async def test_an_ordinary_word_does_not_spread(storage, bare, vault_path, key):
    await storage.save(checkpoint(state={"schema": {"password": "required"}, "note": "a name is required"}))
    with Vault(vault_path, key=key) as restarted:
        again = readable(bare, restarted)
        await again.save(checkpoint("c2", (await again.load("c1")).state | {"word": "required field"}))
    assert (await bare.load("c1")).state["note"] == (await bare.load("c2")).state["note"] == "a name is required"


async def test_a_suspicion_is_never_reported_refused_or_remembered(storage, bare, vault, folder, vault_path):
    strict = readable(bare, vault, config_only=True, detect=True)
    assert await round_trip(storage, SUSPECTED) == SUSPECTED
    assert (len(records(vault_path)), files_holding(folder, "Granite")) == (1, [])
    for other in (strict, readable(bare, vault, detect="precise")):
        await other.save(checkpoint("plain", {"note": SUSPECTED}))
        assert (await bare.load("plain")).state == {"note": SUSPECTED}
    assert maintenance.scan(folder, vault=vault).findings == ()
    assert vault.mask("(Granite7204!)") == "(Granite7204!)"


@pytest.mark.parametrize("name", ["pasted", "echo", "suspected"])
async def test_a_guess_stays_a_guess_after_a_restart(vault, vault_path, key, name):
    token, inner = noise(12), Pickling()
    state = {"pasted": f"DB_PASSWORD={token}", "echo": f"it was {token}", "suspected": SUSPECTED}
    await readable(inner, vault).set("s", session(**state))
    with Vault(vault_path, key=key) as restarted:
        store = readable(inner, restarted)
        loaded = (await store.get("s")).state
        await store.set("s", session(box=Box(loaded[name])))  # an object that cannot be rebuilt around a reference
        await store.set("later", session(note=f"I used {token}"))
    assert not holds(inner._sessions["later"], token.encode())


class Password(str):
    pass


@dataclasses.dataclass
class Login:
    word: Password


register_checkpoint_type(Password)
register_checkpoint_type(Login)


async def test_a_str_subclass_with_a_telling_name(storage, folder):
    loaded = await round_trip(storage, Login(Password("walrus")))
    assert (type(loaded.word), loaded.word) == (Password, "walrus")
    assert (files_holding(folder, "walrus"), maintenance.scan(folder).findings) == ([], ())


async def test_a_name_reaches_into_an_object_below_it(storage, folder):
    assert await round_trip(storage, {"credentials": Box("maple7204")}) == {"credentials": Box("maple7204")}
    assert files_holding(folder, "maple7204") == []


@pytest.mark.parametrize("how", ["marked", "only in another store"])
async def test_scan_finds_what_the_vault_object_knows(vault, bare, folder, how):
    if how == "marked":
        vault.mark_secret("purple walrus")
    else:
        memory = readable(InMemoryCheckpointStorage(), vault, scope="acme")
        await round_trip(memory, SecretString("purple walrus"))
        await memory.delete("c1")
    await bare.save(checkpoint(state={"leak": "a purple walrus"}))
    assert "vault-value" in {each.kind for each in maintenance.scan(folder, vault=vault).findings}


async def test_a_large_text_moves_unsearched_but_not_from_a_workspace(storage, bare, vault, tmp_path):
    text = "row " * (MOST_SEARCHED // 4)
    assert await round_trip(storage, text) == text
    assert (await bare.load("c1")).state["value"].startswith("vault:")
    await storage.delete("c1")
    await round_trip(readable(bare, vault, detect="precise", scope="other"), text)
    assert (await bare.load("c1")).state["value"] == text
    files = readable(FileSystemAgentFileStore(tmp_path / "work"), vault, scope="other")
    await files.write("clean.csv", text)
    await files.write("leaky.csv", text + (token := github_token()))
    assert ((tmp_path / "work" / "clean.csv").read_text() == text, files_holding(tmp_path, token)) == (True, [])


async def test_an_unsearched_text_stays_protected_after_a_load(storage, bare, vault, vault_path, key, folder):
    texts = [f"{number} {vault.mark_secret('purple walrus')} " + "row " * 2**15 for number in range(9)]
    await storage.save(checkpoint(state={"texts": texts}))
    with Vault(vault_path, key=key) as restarted:
        precise = readable(bare, restarted, detect="precise")
        await precise.save(checkpoint("c2", (await precise.load("c1")).state))
    assert files_holding(folder, "purple walrus") == []


async def test_a_large_text_moves_with_its_object(vault):
    store, text = readable(bare := Pickling(), vault), "row " * (MOST_SEARCHED // 4)
    await store.set("s", session(box=(box := Box(text + vault.mark_secret("purple walrus")))))
    assert ((await store.get("s")).state, holds(bare._sessions["s"], b"purple walrus")) == ({"box": box}, False)


class KeepsTheConversation(ScriptedClient):
    def _inner_get_response(self, **arguments):
        async def whole():
            return ChatResponse(messages=[Message("assistant", ["done"])], conversation_id="conversation")

        return whole()


@pytest.mark.parametrize("said", ["hello", SUSPECTED])
async def test_a_digest_of_the_history_moves_if_it_may_cover_a_credential(vault, vault_path, tmp_path, said):
    history = readable(FileHistoryProvider(tmp_path / "history"), vault)
    await Agent(client=KeepsTheConversation(), context_providers=[history]).run(said, session=(chat := AgentSession()))
    if not (digests := re.findall(r"\b[0-9a-f]{64}\b", json.dumps(chat.to_dict()))):
        assert version("agent-framework-core").startswith("1.19.")
        pytest.skip("this version of the framework stores no digest")
    sessions = readable(FileSessionStore(tmp_path / "sessions"), vault)
    await sessions.set("s", chat)
    assert (await sessions.get("s")).state == chat.state
    assert bool(records(vault_path)) == (files_holding(tmp_path / "sessions", *digests) == []) == (said != "hello")


@pytest.mark.filterwarnings("ignore:.*FUNCTIONAL_WORKFLOWS.*")
@pytest.mark.parametrize("said", ["hello", SUSPECTED])
async def test_a_digest_of_a_steps_arguments_moves_likewise(storage, bare, said):
    @step
    async def measure(text):
        return len(text)

    @workflow(name="steps")
    async def run(text):
        return await measure(text)

    await getattr(run, "build", lambda: run)().run(said, checkpoint_storage=storage)
    [key] = (await storage.get_latest(workflow_name="steps")).state["_step_cache"]
    [stored] = (await bare.get_latest(workflow_name="steps")).state["_step_cache"]
    assert (stored == key) == (said == "hello" or not re.search("[0-9a-f]{64}", key))
