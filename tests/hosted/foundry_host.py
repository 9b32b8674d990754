"""Real Foundry hosts in this process. They keep their state in the SDK's local files, never in Azure."""

import os

from agent_framework import SecretString

from tests.servers.common import need_module
from tests.support.data import TOKEN
from tests.workflows.parts import gated

hosting = need_module("agent_framework_foundry_hosting")
core = need_module("azure.ai.agentserver.core")
httpx = need_module("httpx")


def as_hosted(config, sandbox):
    """Apply the platform's rules of identity. FOUNDRY_HOSTING_ENVIRONMENT would also switch to Azure's storage."""
    config.is_hosted, config.session_id = True, sandbox
    return config


async def post(host, path, body, **options):
    async with httpx.AsyncClient(transport=httpx.ASGITransport(host), base_url="http://host.invalid") as client:
        return await client.post(path, json=body, **options)


async def invoke(host, body, user="ann", sandbox="sandbox"):
    headers = {"x-agent-user-id": user, "x-agent-foundry-call-id": os.urandom(8).hex()}
    return await post(host, "/invocations", body, params={"agent_session_id": sandbox}, headers=headers)


class Invocations:
    """Each turn goes to a new host. `pause` and `resume` return whether the turn succeeded."""

    def __init__(self, build=gated):
        self.build, self.used = build, []

    def host(self, provider, **turn):
        return hosting.InvocationsHostServer(
            workflow=lambda request: self.build(self.used),
            parse_request=lambda request: hosting.WorkflowTurn(**turn),
            checkpoint_store_provider=provider,
            configure_observability=None,
        )

    async def pause(self, provider, value=None):
        self.answer = await invoke(self.host(provider, input=value or SecretString(TOKEN)), {})
        if self.answer.is_success:
            self.request_id = self.answer.json()["output"][-1]["request_id"]
        return self.answer.is_success

    async def resume(self, provider, reply="yes"):
        self.answer = await invoke(self.host(provider, responses={self.request_id: reply}), {})
        return self.answer.is_success


class RoutedInvocations(Invocations):
    """On the platform without FOUNDRY_AGENT_SESSION_ID, where only the host can work out the scope."""

    def host(self, provider, **turn):
        host = super().host(provider, **turn)
        as_hosted(host.config, "")
        return host


class Responses(Invocations):
    async def turn(self, provider, parse, **body):
        host = hosting.ResponsesHostServer(
            workflow=lambda request: self.build(self.used),
            parse_response=parse,
            checkpoint_store_provider=provider,
            configure_observability=None,
        )
        self.answer = await post(host, "/responses", {"store": True, "agent_session_id": "sandbox", **body})
        return self.answer.json().get("status") == "completed"

    async def pause(self, provider, value=None):
        turn = hosting.WorkflowTurn(input=value or SecretString(TOKEN))
        succeeded = await self.turn(provider, lambda request: turn, input="go")
        self.paused = self.answer.json()
        return succeeded

    async def resume(self, provider, reply="yes"):
        async def parse(request):
            return hosting.WorkflowTurn(responses=await request.get_workflow_responses())

        item = {"type": "function_call_output", "call_id": self.paused["output"][-1]["call_id"], "output": reply}
        return await self.turn(provider, parse, input=[item], previous_response_id=self.paused["id"])
