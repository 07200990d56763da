"""Elicitation and a subscription through the official Python SDK. Arguments: auto|legacy, and a URL."""

import asyncio
import json
import sys
import warnings

import mcp

NEWS = "shop://news"


async def on_elicit(context, params):
    content = dict.fromkeys(params.requested_schema["properties"], "Ann")
    return mcp.types.ElicitResult(action="accept", content=content)


async def main(mode, url):
    updates, texts = asyncio.Queue(), []

    async def on_message(message):
        if getattr(message, "method", None) == "notifications/resources/updated":
            updates.put_nowait(message.params)

    async def hear(next_update):
        for _ in range(4):
            await client.call_tool("announce", {})
            texts.append(str((await next_update()).uri))

    async with mcp.Client(
        url, mode=mode, elicitation_callback=on_elicit, message_handler=on_message
    ) as client:
        for _ in range(4):
            texts.append((await client.call_tool("work", {"ask": True})).content[0].text)
        if mode == "legacy":
            with warnings.catch_warnings(action="ignore"):  # that the stateless era has no such request
                await client.subscribe_resource(NEWS)
            await hear(updates.get)
        else:
            async with client.listen(resource_subscriptions=[NEWS]) as changes:
                await hear(aiter(changes).__anext__)
        print(json.dumps([client.protocol_version, *texts]))


asyncio.run(main(*sys.argv[1:]))
