"""The client that the official conformance tool starts, with its mock server's URL as the argument."""

import json
import os
import sys

import trio

from trio_mcp import open_mcp_session
from trio_mcp.types import ElicitResult

SAMPLES = {"string": "text", "number": 2, "integer": 3, "boolean": True}


def fill(schema):
    """A value for each required field that has no default."""
    fields = schema.get("properties", {})
    return {
        name: SAMPLES[fields[name]["type"]]
        for name in schema.get("required", [])
        if "default" not in fields[name]
    }


async def only_connect(session, context):
    pass


async def list_tools(session, context):
    await session.list_tools()


async def call_every_tool(session, context):
    for tool in await session.list_tools():
        await session.call_tool(tool.name, fill(tool.input_schema))


async def use_everything(session, context):
    await call_every_tool(session, context)
    for resource in await session.list_resources():
        await session.read_resource(resource.uri)
    for prompt in await session.list_prompts():
        await session.get_prompt(prompt.name)


async def make_given_calls(session, context):
    await session.list_tools()
    for call in context["toolCalls"]:
        await session.call_tool(call["name"], call["arguments"])


async def echo_schema(session, context):
    tools = {tool.name: tool for tool in await session.list_tools()}
    await session.call_tool("json_schema_echo", {"schema": tools["json_schema_2020_12_tool"].input_schema})


SCENARIOS = {
    "initialize": only_connect,
    "request-metadata": list_tools,
    "json-schema-ref-no-deref": list_tools,
    "http-standard-headers": use_everything,
    "http-custom-headers": make_given_calls,
    "json-schema-2020-12-preservation": echo_schema,
}


async def main(url):
    scenario = SCENARIOS.get(os.environ["MCP_CONFORMANCE_SCENARIO"], call_every_tool)
    async with open_mcp_session(
        url,
        timeout=20,
        on_elicit=lambda question: ElicitResult("accept", fill(question.requested_schema)),
        on_sample=lambda request: "A reply.",
        roots=[],
    ) as session:
        await scenario(session, json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}")))


if __name__ == "__main__":
    trio.run(main, sys.argv[-1])
