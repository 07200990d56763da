"""A server on the official Python SDK, at its fastest documented settings."""

import json
import sys
from typing import Annotated

import shapes
import uvloop
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.server.transport_security import TransportSecuritySettings
from pydantic import BaseModel


class Answer(BaseModel):
    word: str


async def progress(size: int, ctx: Context) -> str:
    for step in range(size):
        await ctx.report_progress(step + 1, size)
    return "done"


async def ask() -> Elicit[Answer]:
    return Elicit("Go on?", Answer)


async def elicit(answer: Annotated[Answer, Resolve(ask)]) -> str:
    return answer.word


def build(work, size):
    server = MCPServer("bench", log_level="ERROR")
    if work == "list_tools":
        for n in range(size):
            server.tool(f"search_{n}", structured_output=False)(shapes.search)
    elif work in ("list_templates", "read"):
        for n in range(size):
            server.resource(f"bench://shelf{n}/{{key}}", name=f"shelf{n}")(shapes.item)
    else:
        function = {"progress": progress, "elicit": elicit}.get(work) or getattr(shapes, work)
        server.tool(structured_output=work in ("tree", "chain"))(function)
    return server


def serve_http(server, spec):
    import uvicorn

    options = {
        "max_request_body_size": 64 << 20,
        "transport_security": TransportSecuritySettings(enable_dns_rebinding_protection=False),
    }
    if spec["transport"] == "sse":
        app = server.sse_app(**options)
    else:
        app = server.streamable_http_app(json_response=spec["work"] != "progress", **options)
    tuning = {"loop": "uvloop", "http": "httptools", "access_log": False, "proxy_headers": False}
    uvicorn.run(app, port=spec["port"], ssl_certfile=spec.get("pem"), log_level="error", **tuning)


if __name__ == "__main__":
    spec = json.loads(sys.argv[1])
    server = build(spec["work"], spec["size"])
    if spec["transport"] == "stdio":
        uvloop.run(server.run_stdio_async())
    else:
        serve_http(server, spec)
