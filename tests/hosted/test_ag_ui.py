"""The real AG-UI endpoint over wrapped stores, in the app of examples/web_service.py."""

import asyncio
import json
import runpy
import secrets
from types import SimpleNamespace

import pytest
from agent_framework import (
    Executor,
    FileCheckpointStorage,
    FileHistoryProvider,
    FileSystemAgentFileStore,
    Message,
    WorkflowBuilder,
    WorkflowContext,
    handler,
    response_handler,
)

from checkpoint_vault import IntegrityError, Protection, SetupError
from tests.servers.common import need_module
from tests.stores.places import labels
from tests.support.data import assert_no_cleartext, files_holding
from tests.support.pages import ROOT

ag_ui = need_module("agent_framework_ag_ui")
fastapi = need_module("fastapi")
httpx = need_module("httpx")
example = SimpleNamespace(**runpy.run_path(str(ROOT / "examples" / "web_service.py")))
post, reply_in = example.post, example.reply_in

TENANTS = {"acme": "acme", "globex": "globex"}  # each tenant's key is its name
TOKENS = {name: "ghp_" + secrets.token_hex(18) for name in TENANTS}
MODES = {
    "readable": {"encrypt_state": False},
    "encrypted": {},
    "scope_function": {"scope": example.tenant.get},
}


@pytest.fixture(params=MODES)
def protection(request, vault):
    return Protection(vault, **MODES[request.param])


class Forgetful(Protection):
    """Leaves the stores of one class bare."""

    def __init__(self, vault, *forgotten):
        super().__init__(vault, **MODES["scope_function"])
        self.forgotten = forgotten

    def wrap(self, store, **options):
        return store if isinstance(store, self.forgotten) else super().wrap(store, **options)


async def paste(app, thread="main"):
    runs = await asyncio.gather(*(post(app, name, f"Deploy with {TOKENS[name]}", thread) for name in TENANTS))
    assert [events[-1]["type"] for events in runs] == ["RUN_FINISHED"] * 2


async def hydrated(app, name, thread="main"):
    """Return the tenants whose tokens are in the thread that a reloading client is sent."""
    sent = json.dumps(await post(app, name, thread=thread))
    assert "RUN_ERROR" not in sent
    assert "vault:" not in sent
    assert "__checkpoint_vault__" not in sent
    return [each for each, token in TOKENS.items() if token in sent]


async def test_the_example(tmp_path, capsys):
    tokens = await example.main(tmp_path)
    shown = capsys.readouterr().out
    assert shown.count("its own token back") == 3
    assert "\n0 of " in shown
    assert_no_cleartext(tmp_path, *tokens)


@pytest.mark.parametrize("forgotten", [FileHistoryProvider, FileSystemAgentFileStore, example.FileSnapshots])
def test_a_forgotten_store_stops_the_start_up(forgotten, vault, tmp_path):
    with pytest.raises(SetupError, match=f"this {forgotten.__name__} is not wrapped") as raised:
        example.create_app(tmp_path, Forgetful(vault, forgotten), TENANTS)
    assert str(raised.value).count("is not wrapped") == 1


async def test_bare_stores_would_hold_the_token(tmp_path):
    bare = SimpleNamespace(wrap=lambda store, **_: store, check=lambda *_: None)
    await paste(example.create_app(tmp_path, bare, TENANTS))
    for store in ("history", "memory", "snapshots"):
        assert files_holding(tmp_path / store, TOKENS["acme"])


async def test_a_pasted_token_is_in_no_file_and_comes_back(protection, vault_path, tmp_path):
    await paste(example.create_app(tmp_path, protection, TENANTS))
    restarted = example.create_app(tmp_path, protection, TENANTS)
    for name, token in TOKENS.items():
        assert await hydrated(restarted, name) == [name]
        assert reply_in(await post(restarted, name, "What is my token?")) == f"Your token is {token}"
        assert reply_in(await post(restarted, name, "What is my token?", "other")) == "You gave me no token."
    for store in ("history", "memory", "snapshots", ""):
        assert_no_cleartext(tmp_path / store, *TOKENS.values())
    assert {label.place.scope for label in labels(vault_path) if label.place.kind == "snapshot"} == TENANTS.keys()


async def test_an_unknown_caller_is_refused(protection, tmp_path):
    with pytest.raises(httpx.HTTPStatusError, match="401"):
        await post(example.create_app(tmp_path, protection, TENANTS), "stranger", "Hello")


async def test_delete(protection, tmp_path):
    app = example.create_app(tmp_path, protection, TENANTS)
    await paste(app)
    async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://service") as client:
        for existed in (True, False):
            response = await client.delete("/snapshots/main", headers={"Authorization": "Bearer acme"})
            assert response.json() is existed
    assert (await hydrated(app, "acme"), await hydrated(app, "globex")) == ([], ["globex"])


@pytest.mark.parametrize("scope", ["acme", None])
async def test_clear(scope, protection, tmp_path):
    app = example.create_app(tmp_path, protection, TENANTS)
    await paste(app)
    await paste(app, "second")
    bare = example.FileSnapshots(tmp_path / "snapshots")
    snapshots = protection.wrap(bare, name="threads", ids=bare.threads_of)
    example.tenant.set("acme")
    await snapshots.clear(scope=scope)
    kept = ["globex"] if scope or snapshots.scope else []  # a tenant's wrapper clears only its own
    for thread in ("main", "second"):
        assert (await hydrated(app, "acme", thread), await hydrated(app, "globex", thread)) == ([], kept)


class Deployer(Executor):
    @handler
    async def prepare(self, messages: list[Message], ctx: WorkflowContext) -> None:
        ctx.set_state("request", messages[-1].text)
        await ctx.request_info("Deploy?", str, request_id="approval")

    @response_handler
    async def deploy(self, question: str, answer: str, ctx: WorkflowContext[str, str]) -> None:
        await ctx.yield_output(f"{answer}: {ctx.get_state('request')}")


def workflow_app(folder, protection):
    def build(_thread_id):
        return WorkflowBuilder(name="deploy", start_executor=Deployer("deployer")).build()

    storage = protection.wrap(FileCheckpointStorage(folder / "checkpoints"))
    snapshots = protection.wrap(example.FileSnapshots(folder / "snapshots"), name="threads")
    protection.check(build(""), storage, snapshots)
    app = fastapi.FastAPI()
    ag_ui.add_agent_framework_fastapi_endpoint(
        app,
        ag_ui.AgentFrameworkWorkflow(workflow_factory=build),
        "/chat",
        checkpoint_storage=storage,
        snapshot_store=snapshots,
        authorization_scope_resolver=example.authenticator(TENANTS),
    )
    return app, storage


async def paused_ids(storage):
    """Return the id of each tenant's paused checkpoint."""
    ids = {}
    for name, token in TOKENS.items():
        example.tenant.set(name)
        listed = await storage.list_checkpoints(workflow_name="deploy")
        [ids[name]] = (each.checkpoint_id for each in listed if token in each.state.get("request", ""))
    return ids


async def resume(app, name, checkpoint_id):
    answer = [{"interruptId": "approval", "status": "resolved", "payload": "yes"}]
    return await post(app, name, resume=answer, forwardedProps={"checkpoint_id": checkpoint_id})


async def test_a_workflow_resumes_from_one_shared_storage(protection, tmp_path):
    await paste(workflow_app(tmp_path, protection)[0])
    restarted, storage = workflow_app(tmp_path, protection)
    ids = await paused_ids(storage)
    refused = await resume(restarted, "globex", ids["acme"])
    assert refused[-1]["type"] == "RUN_ERROR"
    assert TOKENS["acme"] not in json.dumps(refused)
    for name, token in TOKENS.items():
        assert reply_in(await resume(restarted, name, ids[name])) == f"yes: Deploy with {token}"
        assert await hydrated(restarted, name) == [name]
    assert_no_cleartext(tmp_path, *TOKENS.values())


async def test_each_tenant_sees_only_its_own_checkpoints(vault, tmp_path):
    app, storage = workflow_app(tmp_path, Protection(vault, **MODES["scope_function"]))
    await paste(app)
    ids, listed = await paused_ids(storage), []
    for name, other in (("acme", "globex"), ("globex", "acme")):
        example.tenant.set(name)
        assert (await storage.get_latest(workflow_name="deploy")).checkpoint_id == ids[name]
        listed += await storage.list_checkpoint_ids(workflow_name="deploy")
        with pytest.raises(IntegrityError):
            await storage.load(ids[other])
    assert sorted(listed) == sorted(path.stem for path in (tmp_path / "checkpoints").glob("*.json"))


@pytest.mark.parametrize("is_workflow", [False, True])
async def test_the_client_gets_an_error_if_its_snapshot_was_not_saved(vault, tmp_path, monkeypatch, is_workflow):
    async def fail(*_, **__):
        raise ConnectionError

    def app(protection):
        return (
            workflow_app(tmp_path, protection)[0] if is_workflow else example.create_app(tmp_path, protection, TENANTS)
        )

    monkeypatch.setattr(example.FileSnapshots, "save", fail)
    events = await post(app(Protection(vault)), "acme", "Deploy")
    assert (events[-1]["type"], events[-1]["code"]) == ("RUN_ERROR", "StorageError")
    bare = SimpleNamespace(wrap=lambda store, **_: store, check=lambda *_: None)
    assert (await post(app(bare), "globex", "Deploy"))[-1]["type"] == "RUN_FINISHED"
