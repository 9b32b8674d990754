"""Executors and a scripted agent that the workflow and hosting tests share."""

from agent_framework import (
    Agent,
    BaseChatClient,
    ChatResponse,
    ChatResponseUpdate,
    Content,
    ContextProvider,
    Executor,
    FunctionInvocationContext,
    FunctionInvocationLayer,
    Message,
    SecretString,
    WorkflowBuilder,
    WorkflowContext,
    handler,
    response_handler,
    tool,
)


def revealed(secret):
    """Plain text or a mask in a secret's place would compare as equal, or nearly."""
    assert type(secret) is SecretString
    return secret.get_secret_value()


async def resume(workflow, storage, reply, **options):
    """Answer every pending request of the workflow's latest checkpoint."""
    latest = await storage.get_latest(workflow_name=workflow.name)
    assert latest.pending_request_info_events
    responses = {
        request_id: reply(event.data) if callable(reply) else reply
        for request_id, event in latest.pending_request_info_events.items()
    }
    return await workflow.run(
        checkpoint_id=latest.checkpoint_id, checkpoint_storage=storage, responses=responses, **options
    )


class Gate(Executor):
    """Keeps what it is sent in its own state, asks for approval, and then adds it to `used`."""

    def __init__(self, used, name="gate"):
        super().__init__(name)
        self.used, self.held = used, None

    @handler
    async def hold(self, message: object, ctx: WorkflowContext) -> None:
        self.held = message
        await ctx.request_info("Go ahead?", str)

    @response_handler
    async def release(self, request: str, reply: str, ctx: WorkflowContext[str, str]) -> None:
        self.used.append(self.held)
        await ctx.yield_output("done")

    async def on_checkpoint_save(self):
        return {"held": self.held}

    async def on_checkpoint_restore(self, state):
        self.held = state["held"]


def gated(used):
    return WorkflowBuilder(name="gated", start_executor=Gate(used)).build()


class ScriptedClient(FunctionInvocationLayer, BaseChatClient):
    """Calls the tool `deploy` when the last message asks for it, and otherwise says "done"."""

    def _inner_get_response(self, *, messages, stream, options, **kwargs):
        wanted = messages[-1].text == "deploy"
        call = Content.from_function_call(f"call-{len(messages)}", "deploy", arguments={})
        contents = [call if wanted else Content.from_text("done")]

        async def whole():
            return ChatResponse(messages=[Message("assistant", contents)])

        async def updates():
            yield ChatResponseUpdate(role="assistant", contents=contents)

        return self._build_response_stream(updates()) if stream else whole()


class SignIn(ContextProvider):
    """Puts `token` in the session at the first turn, and adds what the session holds to `used` at each."""

    def __init__(self, used, token=None):
        super().__init__("sign_in")
        self.used, self.token = used, token

    async def before_run(self, *, agent, session, context, state):
        state.setdefault("token", self.token)

    async def after_run(self, *, agent, session, context, state):
        self.used.append(state["token"])


def deployer(used=None, **options):
    """An agent whose tool waits for approval, and then adds the run kwarg `token` to `used`."""

    @tool(approval_mode="always_require")
    def deploy(ctx: FunctionInvocationContext) -> str:
        """Deploy."""
        if used is not None:
            used.append(ctx.kwargs.get("token"))
        return "deployed"

    return Agent(client=ScriptedClient(), name="deployer", id="deployer", tools=[deploy], **options)


def approve(request):
    return request.to_function_approval_response(True)
