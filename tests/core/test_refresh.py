"""`refresh=` replaces stored secrets at load."""

import pytest
from agent_framework import FileSessionStore, Message, SecretString
from pydantic import SecretBytes, SecretStr

from checkpoint_vault import RestoreError, SetupError, VaultedCheckpointStorage, VaultedSessionStore
from tests.core.models import ApiKey, Box, Expiring
from tests.core.test_sessions import session
from tests.support.data import TOKEN, assert_no_cleartext, checkpoint, error_chain_text

OLD = SecretString(TOKEN)


@pytest.mark.parametrize("is_async", [False, True])
async def test_each_distinct_secret_is_offered_once(bare, vault, tmp_path, encrypt_state, is_async):
    asked = []

    def refresh(secret, owner):
        asked.append((secret.get_secret_value(), owner.kind, owner.scope, owner.workflow, owner.id))
        return SecretString("a live value") if secret == OLD else None

    async def refresh_async(secret, owner):
        return refresh(secret, owner)

    options = {"scope": "t", "config": {"K": "declared-value"}, "encrypt_state": encrypt_state, "verify_saves": True}
    storage = VaultedCheckpointStorage(bare, vault, refresh=refresh_async if is_async else refresh, **options)
    others = {"copy": f"was {TOKEN}", "kept": SecretString("kept"), "named": SecretString("declared-value")}
    await storage.save(checkpoint(state={"a": OLD, "b": Box([OLD])} | others))
    assert asked == []
    live = SecretString("a live value")
    assert (await storage.load("c1")).state == {"a": live, "b": Box([live])} | others
    assert sorted(asked) == [(text, "checkpoint", "t", "flow", "c1") for text in ("kept", TOKEN)]
    await VaultedCheckpointStorage(bare, vault, scope="t", encrypt_state=False).save(
        checkpoint("c2", {"note": "with a live value"})
    )
    assert_no_cleartext(tmp_path, "a live value")


async def test_in_a_sessions_objects(folder, vault, encrypt_state):
    store = VaultedSessionStore(FileSessionStore(folder), vault, refresh=lambda *_: "live", encrypt_state=encrypt_state)
    await store.set("s", session(m=Message("user", ["hi"], additional_properties={"k": OLD})))
    assert (await store.get("s")).state["m"].additional_properties["k"].get_secret_value() == "live"


@pytest.mark.parametrize(
    ("stored", "answer", "expected"),
    [
        (ApiKey(TOKEN), "live", ApiKey("live")),
        (SecretStr(TOKEN), SecretString("live"), SecretStr("live")),
        (SecretBytes(b"old"), b"live", SecretBytes(b"live")),
        (Expiring(TOKEN, 1), Expiring("live", 2), Expiring("live", 2)),
    ],
    ids=["text", "another type", "bytes", "attributes"],
)
async def test_the_replacement_keeps_the_type(bare, vault, stored, answer, expected):
    storage = VaultedCheckpointStorage(bare, vault, refresh=lambda *_: answer)
    await storage.save(checkpoint(state={"k": stored}))
    loaded = (await storage.load("c1")).state["k"]
    assert (type(loaded), loaded, getattr(loaded, "expires", 2)) == (type(expected), expected, 2)


@pytest.mark.parametrize(
    ("refresh", "reason"),
    [(lambda secret, _: int(secret.get_secret_value()), "raised ValueError"), (lambda *_: 5, "returned a int")],
)
async def test_a_hook_that_fails_fails_the_load_and_says_whose_secret_it_was(bare, vault, refresh, reason):
    storage = VaultedCheckpointStorage(bare, vault, refresh=refresh)
    await storage.save(checkpoint())
    with pytest.raises(RestoreError, match=f"checkpoint 'c1' of workflow 'flow', `refresh` {reason}") as caught:
        await storage.load("c1")
    assert TOKEN not in error_chain_text(caught.value)


def test_wrong_options(bare, vault):
    for options in ({"refresh": "token"}, {"name": 7}):
        with pytest.raises(SetupError):
            VaultedCheckpointStorage(bare, vault, **options)
