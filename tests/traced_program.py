"""Makes traced calls and prints the spans. A process of its own, since a tracer provider is global."""

import json
import sys
from contextlib import suppress

import trio
from opentelemetry import baggage, context, trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from trio_mcp import RemoteError, Server, ToolError, open_mcp_session

server = Server("shop")
exporter, provider = InMemorySpanExporter(), TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(exporter))
trace.set_tracer_provider(provider)
tracer = trace.get_tracer("test")


@server.tool
def book(fail: bool = False) -> None:
    tracer.start_span("inside", attributes=baggage.get_all()).end()
    if fail:
        raise ToolError("s3cret")


async def main():
    async with open_mcp_session(server, protocol_version=sys.argv[1]) as session:
        exporter.clear()
        context.attach(baggage.set_baggage("tenant", "a"))
        with tracer.start_as_current_span("outside"):
            await session.call_tool("book")
        await session.call_tool("book", {"fail": True})
        with suppress(RemoteError):
            await session.read_resource("db://me:s3cret@host/table")


trio.run(main)
json.dump([json.loads(span.to_json()) for span in exporter.get_finished_spans()], sys.stdout)
