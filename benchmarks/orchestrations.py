"""Runs the framework's orchestrations with a scripted client, and records the checkpoints that they write."""

import copy
import itertools
import json
import random
import types
from collections.abc import Callable, Iterable, Iterator

from agent_framework import (
    Agent,
    BaseChatClient,
    ChatMiddlewareLayer,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    FunctionInvocationLayer,
    InMemoryCheckpointStorage,
    Message,
    WorkflowCheckpoint,
    register_checkpoint_type,
    tool,
)
from agent_framework_orchestrations import ConcurrentBuilder, GroupChatBuilder, HandoffBuilder, SequentialBuilder

register_checkpoint_type(types.GenericAlias)  # a paused handoff holds one


class Script:
    """Text and ids for one run. The words are those of Python's own reference, and no two runs share a sentence."""

    def __init__(self, seed: int) -> None:
        from pydoc_data.topics import topics

        self._words = " ".join(topics.values()).split()
        self._random = random.Random(seed)

    def prose(self, size: int) -> str:
        starts = (self._random.randrange(len(self._words) - 12) for _ in range(size // 40 + 1))
        return " ".join(" ".join(self._words[at : at + 12]) for at in starts)[:size]

    def id(self, prefix: str) -> str:
        return f"{prefix}_{self._random.getrandbits(96):024x}"

    def call(self, name: str, **arguments: str) -> Content:
        return Content.from_function_call(self.id("call"), name, arguments=json.dumps(arguments))

    def replies(self) -> Iterator[Content]:
        return (Content.from_text(self.prose(450)) for _ in itertools.count())

    def agent(self, name: str, first: Iterable[Content] = (), **options: object) -> Agent:
        """Its model gives the answers in `first`, and prose after that."""
        return Agent(client=_Client(itertools.chain(first, self.replies())), name=name, id=name, **options)


class _Client(FunctionInvocationLayer, ChatMiddlewareLayer, BaseChatClient):
    def __init__(self, answers: Iterator[Content]) -> None:
        super().__init__()
        self._answers = answers

    def _inner_get_response(self, *, messages, stream, options, **kwargs):
        contents = [next(self._answers)]

        async def whole():
            return ChatResponse(messages=[Message("assistant", contents)])

        async def updates():
            yield ChatResponseUpdate(role="assistant", contents=contents)

        return self._build_response_stream(updates()) if stream else whole()


def _searcher(script: Script, name: str, calls: int) -> Agent:
    @tool
    def search(query: str) -> str:
        """Search the documents."""
        return script.prose(6000)

    return script.agent(name, [script.call("search", query=script.prose(40)) for _ in range(calls)], tools=[search])


def group_chat(script: Script):
    names = ["writer", "critic", "editor"]
    return GroupChatBuilder(
        participants=list(map(script.agent, names)),
        selection_func=lambda state: names[state.current_round % 3],
        max_rounds=36,
    ).build()


def sequence(script: Script):
    return SequentialBuilder(participants=[_searcher(script, f"agent{n}", 4) for n in range(8)]).build()


def handoff(script: Script):
    def turns(successor: str) -> Iterator[Content]:
        for reply in script.replies():
            yield from (script.call(f"handoff_to_{successor}"), reply)

    names = ["triage", "billing", "refunds"]
    agents = [
        script.agent(name, turns(successor), require_per_service_call_history_persistence=True)
        for name, successor in zip(names, names[1:] + names[:1], strict=True)
    ]
    return HandoffBuilder(participants=agents).with_start_agent(agents[0]).build()


def fan_in(script: Script):
    return ConcurrentBuilder(participants=[_searcher(script, f"agent{n}", 2) for n in range(6)]).build()


ORCHESTRATIONS = {
    "group chat, 3 agents, 36 rounds": group_chat,
    "sequence of 8 agents, 4 tool calls each": sequence,
    "handoff, 3 agents, 12 user turns": handoff,
    "fan-in of 6 agents, 2 tool calls each": fan_in,
}


class _Recorder(InMemoryCheckpointStorage):
    def __init__(self) -> None:
        super().__init__()
        self.saved: list[WorkflowCheckpoint] = []

    async def save(self, checkpoint: WorkflowCheckpoint) -> str:
        self.saved.append(copy.deepcopy(checkpoint))
        return await super().save(checkpoint)


async def record(build: Callable, token: object, seed: int) -> list[WorkflowCheckpoint]:
    """Return what one run saves, in order, with `token` in its run kwargs."""
    script, recorder = Script(seed), _Recorder()
    workflow = build(script)
    options = {"checkpoint_storage": recorder, "function_invocation_kwargs": {"token": token}}
    result = await workflow.run(script.prose(200), **options)
    for _ in range(11):
        if requests := result.get_request_info_events():
            replies = {request.request_id: [Message("user", [script.prose(200)])] for request in requests}
            result = await workflow.run(responses=replies, **options)
    return recorder.saved
