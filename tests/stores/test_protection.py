"""`Protection.wrap` and `Protection.check`."""

import dataclasses
from functools import partial
from types import ModuleType

import pytest
from agent_framework import (
    Agent,
    Executor,
    FileHistoryProvider,
    FileMemoryProvider,
    FileSessionStore,
    FileSystemAgentFileStore,
    InMemoryAgentFileStore,
    InMemoryCheckpointStorage,
    InMemoryHistoryProvider,
    TodoFileStore,
    TodoProvider,
    WorkflowBuilder,
    WorkflowContext,
    WorkflowExecutor,
    create_harness_agent,
    executor,
    handler,
)

from checkpoint_vault import Protection, SetupError
from tests.servers.common import need_module
from tests.stores import places
from tests.support.data import holds
from tests.workflows.parts import ScriptedClient

pytestmark = pytest.mark.filterwarnings("ignore:.*HARNESS")


@pytest.fixture
def protection(vault):
    return Protection(vault, scope="acme")


def agent(*providers, **options):
    return Agent(client=ScriptedClient(), name="helper", context_providers=list(providers), **options)


def flow(start, **options):
    return WorkflowBuilder(name="flow", start_executor=start, **options).build()


def complaints(protection, *roots, **options):
    with pytest.raises(SetupError, match="not fully protected") as caught:
        protection.check(*roots, **options)
    return [line.strip() for line in str(caught.value).splitlines()[1:]]


@pytest.mark.parametrize("place_type", [place for place in places.PLACES if place is not places.Approvals])
async def test_wrap_gives_each_store_its_wrapper(request, vault, place_type):
    protection = Protection(
        vault, encrypt_state=True, durable=True, allowed_checkpoint_types=["a:B"], config=iter(["X"])
    )
    async with place_type(request).connected() as place:
        store = protection.wrap(place.bare, kind="json" if place.kind == "json" else None, scope="acme", name="main")
        await place.put(store, "id", "an ordinary text")
        assert (type(store), store.scope, await place.get(store, "id")) == (place.wrapper, "acme", "an ordinary text")
        assert not holds(place.stored(), b"ordinary")


def test_foundrys_providers(protection):
    hosting, foundry = need_module("agent_framework_foundry_hosting"), need_module("checkpoint_vault.foundry")
    bare = [
        hosting.CheckpointStoreProvider(),
        hosting.AgentSessionStoreProvider(),
        hosting.FunctionApprovalStoreProvider(),
    ]
    wrapped = list(map(protection.wrap, bare))
    assert isinstance(wrapped[0], foundry.VaultedCheckpointStoreProvider)
    protection.check(*wrapped)
    assert len(complaints(protection, *bare)) == 3


def test_wrong_arguments(protection, vault, bare):
    for call, remedy in [
        (lambda: protection.wrap(places.Values()), "`kind` is one of"),
        (lambda: protection.wrap(bare, kind="sessions"), "`kind` is one of"),
        (lambda: protection.wrap(bare, kind="session"), "must be a session store"),
        (lambda: protection.wrap(bare, encrypt=True), "no option `encrypt`"),
        (lambda: protection.wrap(protection.wrap(bare)), "protected already"),
        (lambda: Protection(vault, name="main"), "Give it to `wrap`"),
        (lambda: Protection("vault.db"), "Expected a Vault"),
        (lambda: Protection(vault, detect="all"), "detect="),
        (protection.check, "nothing to check"),
    ]:
        with pytest.raises(SetupError, match=remedy):
            call()


def test_the_harness_agents_own_memory_folder_is_named(protection, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    options = {"disable_web_search": True, "max_context_window_tokens": 1000, "max_output_tokens": 100, "name": "a"}
    [line] = complaints(protection, create_harness_agent(ScriptedClient(), **options))
    assert line.startswith("Agent 'a'.context_providers[")
    assert line.endswith(".store: this FileSystemAgentFileStore is not wrapped")
    memory = protection.wrap(FileSystemAgentFileStore("memory"))
    protection.check(create_harness_agent(ScriptedClient(), file_memory_store=memory, **options))


def test_stores_are_found_through_executors_sub_workflows_and_tools(protection, bare, tmp_path):
    sessions = FileSessionStore(tmp_path / "sessions")

    @executor
    async def keep(text: str, ctx: WorkflowContext[str]) -> None:
        await sessions.get(text)

    as_tool = agent(TodoProvider(store=TodoFileStore(tmp_path / "todos"))).as_tool()
    inner = flow(agent(FileHistoryProvider(tmp_path / "history"), tools=[as_tool]), checkpoint_storage=bare)
    outer = WorkflowBuilder(start_executor=keep).add_edge(keep, WorkflowExecutor(inner, id="inner")).build()

    found = {line.split()[-4]: line for line in complaints(protection, outer)}

    assert found.keys() == {"FileSessionStore", "TodoFileStore", "FileHistoryProvider", "FileCheckpointStorage"}
    assert ".executors['inner'].workflow.executors['helper']" in found["FileHistoryProvider"]


def test_stores_are_found_through_globals_and_class_attributes(protection, tmp_path, monkeypatch):
    monkeypatch.setitem(globals(), "HELPER", agent(FileHistoryProvider(tmp_path / "history")))

    class Step(Executor):
        sessions = FileSessionStore(tmp_path / "sessions")

        @handler
        async def run(self, text: str, ctx: WorkflowContext[str]) -> None:
            await HELPER.run(text)  # noqa: F821

    assert len(complaints(protection, flow(Step("step")))) == 2


def test_stores_in_memory_pass_unless_a_subclass_writes_elsewhere(protection):
    class Mirrored(InMemoryCheckpointStorage):
        async def save(self, checkpoint):
            pass

    providers = InMemoryHistoryProvider(), TodoProvider(), FileMemoryProvider(InMemoryAgentFileStore())
    protection.check(flow(agent(*providers), checkpoint_storage=InMemoryCheckpointStorage()))
    assert len(complaints(protection, flow(agent(), checkpoint_storage=Mirrored()))) == 1


@pytest.mark.parametrize(
    ("wanted", "weaker"),
    [
        ({}, {"encrypt_state": False}),
        ({}, {"allow_unencrypted": True}),
        ({"allow_unencrypted": True}, {"write_unprotected": True}),
        ({"encrypt_state": False}, {"detect": "precise"}),
        ({"encrypt_state": False, "detect": ["ACME"]}, {"detect": True}),
        ({"config_only": True}, {"config_only": False}),
        ({"encrypt_state": False, "config": ["KEY"]}, {"config": None}),
        ({"scope": "acme"}, {"scope": ""}),
        ({"scope": str}, {"scope": "acme"}),
        ({}, {"private_files": False}),
        ({}, {"durable": False}),
    ],
)
def test_a_wrapper_with_weaker_options_is_named_unless_allowed(vault, folder, wanted, weaker):
    protection, bare = Protection(vault, **wanted), FileHistoryProvider(folder)
    protection.check(agent(protection.wrap(bare)), agent(protection.wrap(bare, encrypt_state=True)))
    weak = protection.wrap(bare, **weaker)
    assert len(complaints(protection, agent(weak))) == 1
    protection.check(agent(weak), allow=[weak])


@dataclasses.dataclass
class Stores:
    sessions: object


class Registry:
    sessions = None


WAYS = {
    "a comprehension": ("[STORE.get(each) for each in ids]", lambda store: store),
    "a generator in a lambda": ("(lambda: (STORE.get(each) for each in ids))()", lambda store: store),
    "a dict": ("STORE['sessions']", lambda store: {"sessions": store}),
    "a list": ("STORE[0][0]", lambda store: [(store,)]),
    "a dataclass": ("STORE.sessions", Stores),
    "a class": ("STORE.sessions", lambda store: type("Own", (Registry,), {"sessions": store})),
    "a module": ("STORE.sessions", lambda store: setattr(module := ModuleType("app"), "sessions", store) or module),
}


@pytest.mark.parametrize("way", WAYS)
def test_a_store_is_found_however_a_function_reaches_its_global(protection, tmp_path, way):
    def using(store):
        expression, hold = WAYS[way]
        exec(f"def look(ids: list[str]):\n    return {expression}", module := {"STORE": hold(store), "__name__": "app"})
        return agent(tools=[module["look"]])

    bare = FileSessionStore(tmp_path / "sessions")
    [line] = complaints(protection, using(bare))
    assert ("<STORE>" in line, line.endswith("this FileSessionStore is not wrapped")) == (True, True)
    protection.check(using(protection.wrap(bare)))


@pytest.mark.parametrize("nothing", [None, "flow", [], object(), agent, lambda: agent(), Agent, partial(agent)])
def test_an_argument_in_which_nothing_can_be_checked_is_refused(protection, nothing):
    with pytest.raises(SetupError, match="Argument 2 of `check`"):
        protection.check(agent(), nothing)


def test_a_bare_store_passes_only_if_it_is_just_kept_beside_its_wrapper(protection, bare, tmp_path):
    class Keeper(Executor):
        def __init__(self):
            super().__init__("keeper")
            self.inner, self.storage = bare, protection.wrap(bare)

        @handler
        async def handle(self, text: str, ctx: WorkflowContext) -> None:
            await self.storage.load(text)

    class User(Keeper):
        async def peek(self):
            await self.inner.load("c1")

    protection.check(flow(Keeper()), {"inner": bare, "storage": protection.wrap(bare)})
    history = FileHistoryProvider(tmp_path / "history")
    for roots in (
        [flow(User())],
        [flow(Keeper(), checkpoint_storage=bare)],
        [bare, protection.wrap(bare)],
        [agent(history, protection.wrap(history))],
    ):
        assert len(complaints(protection, *roots)) == 1
