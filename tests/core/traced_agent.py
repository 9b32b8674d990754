"""An agent that is given a token by its user and another by a tool, with all telemetry and logging on."""

import asyncio
import json
import logging
import sys
from pathlib import Path

from agent_framework import (
    Agent,
    BaseChatClient,
    ChatResponse,
    Content,
    FileHistoryProvider,
    FileSessionStore,
    FunctionInvocationLayer,
    Message,
    tool,
)
from agent_framework.observability import ChatTelemetryLayer, enable_instrumentation
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from checkpoint_vault import Vault, VaultedHistoryProvider, VaultedSessionStore, masking


async def main(pasted, minted, folder, is_masked):
    root, seen = Path(folder), {"tool": [], "model": ""}
    vault = Vault(root / "vault.db", key=f"file:{root / 'root.key'}", create=True)
    handler, exporter = logging.FileHandler(root / "log"), ConsoleSpanExporter(out=(root / "spans").open("w"))
    if is_masked:
        handler.addFilter(masking.LogFilter(vault))
        exporter = masking.SpanExporter(exporter, vault)
    logging.basicConfig(level=logging.DEBUG, handlers=[handler])
    trace.set_tracer_provider(provider := TracerProvider())
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    enable_instrumentation(enable_sensitive_data=True)

    @tool
    def exchange(given: str) -> str:
        """Give a new token for the user's, once."""
        seen["tool"].append(given)
        if len(seen["tool"]) > 1:
            raise RuntimeError(f"{minted} was already issued")
        return f"use {vault.mark_secret(minted)}"

    class Client(FunctionInvocationLayer, ChatTelemetryLayer, BaseChatClient):
        async def _inner_get_response(self, *, messages, **options):
            seen["model"] = json.dumps([message.to_dict() for message in messages])
            call = Content.from_function_call(f"call-{len(messages)}", "exchange", arguments={"given": pasted})
            return ChatResponse(messages=[Message("assistant", [call if len(messages) < 5 else "done"])])

    history = VaultedHistoryProvider(FileHistoryProvider(root / "history"), vault)
    agent = Agent(client=Client(), tools=[exchange], context_providers=[history])
    await agent.run(f"here is {pasted}", session=(session := agent.create_session()))
    await VaultedSessionStore(FileSessionStore(root / "sessions"), vault).set("chat", session)
    provider.shutdown()
    vault.close()
    print(json.dumps(seen))


if __name__ == "__main__":
    asyncio.run(main(**json.load(sys.stdin)))
