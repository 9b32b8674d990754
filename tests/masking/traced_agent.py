"""Runs the code of docs/masks.md, and then an agent that passes two values everywhere. Prints what was exported."""

import asyncio
import contextlib
import functools
import io
import json
import logging
import os
import re
import sys

from agent_framework import Agent, BaseChatClient, ChatResponse, Content, FunctionInvocationLayer, Message, tool
from agent_framework.observability import ChatTelemetryLayer
from opentelemetry import _logs, trace
from opentelemetry.sdk._logs import export as logs
from opentelemetry.sdk.trace import export as spans

from tests.masking.sentry import offline_options
from tests.support.pages import ROOT


def follow_the_docs(libraries, outputs, sentry_items):
    """Run the page's blocks, with their exporters pointed at `outputs`, and return the page's vault."""
    for name in [name for name in os.environ if name.startswith(("OTEL_", "SENTRY_", "VS_CODE_", "ENABLE_"))]:
        del os.environ[name]
    spans.ConsoleSpanExporter = functools.partial(spans.ConsoleSpanExporter, out=outputs["spans"])
    logs.ConsoleLogRecordExporter = functools.partial(logs.ConsoleLogRecordExporter, out=outputs["events"])
    if "sentry_sdk" in libraries:
        import sentry_sdk

        sentry_sdk.init = functools.partial(sentry_sdk.init, **offline_options(sentry_items))
    page, names = (ROOT / "docs" / "masks.md").read_text(encoding="utf-8"), {}
    for excuse, code in re.findall(r"(<!-- not run: [^\n]*-->\s*)?^```python\n(.*?)^```", page, re.S | re.M):
        if not excuse or any(f"import {name}" in code for name in libraries):
            exec(code, names)
    logging.getLogger().setLevel(logging.DEBUG)
    return names["vault"]


async def run_agent(values, seen):
    @tool
    def exchange(given: str) -> str:
        """Answer once, and then fail."""
        seen["tool"].append(given)
        if len(seen["tool"]) > 1:
            raise RuntimeError(f"exception {given}")
        return f"result {given}"

    class Client(FunctionInvocationLayer, ChatTelemetryLayer, BaseChatClient):
        async def _inner_get_response(self, *, messages, **options):
            seen["model"] = json.dumps([message.to_dict() for message in messages])
            if len(messages) >= 5:
                raise ConnectionError(f"exception {values}")
            call = Content.from_function_call(f"call-{len(messages)}", "exchange", arguments={"given": values})
            return ChatResponse(messages=[Message("assistant", [call])], finish_reason="tool_calls")

    try:
        await Agent(client=Client(), tools=[exchange]).run(f"prompt {values}")
    except ConnectionError:
        logging.getLogger("app").exception("The run failed.")
        if sentry_sdk := sys.modules.get("sentry_sdk"):
            sentry_sdk.capture_exception()  # the exception itself, with the variables of every frame


def main(marked, unmarked, libraries):
    seen, sentry_items, outputs = {"tool": [], "model": ""}, [], {"spans": io.StringIO(), "events": io.StringIO()}
    with contextlib.redirect_stdout(sys.stderr), follow_the_docs(libraries, outputs, sentry_items) as vault:
        asyncio.run(run_agent(f"{vault.mark_secret(marked)} {unmarked}", seen))
        trace.get_tracer_provider().force_flush()
        _logs.get_logger_provider().force_flush()
    print(json.dumps(seen | {name: each.getvalue() for name, each in outputs.items()} | {"sentry": str(sentry_items)}))


if __name__ == "__main__":
    main(**json.load(sys.stdin))
