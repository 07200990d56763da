"""An echo server on FastMCP, or its proxy, at its fastest documented settings."""

import json
import os
import sys

import shapes
import uvloop

os.environ.update(FASTMCP_TELEMETRY_MODE="off", FASTMCP_LOG_LEVEL="ERROR", FASTMCP_CHECK_FOR_UPDATES="off")

from fastmcp import FastMCP

spec = json.loads(sys.argv[1])
if "upstream" in spec:
    from fastmcp.client.transports import StdioTransport
    from fastmcp.server import create_proxy

    server = create_proxy(StdioTransport(spec["upstream"][0], spec["upstream"][1:]))
else:
    server = FastMCP("bench")
    server.tool(shapes.echo, output_schema=None)

if spec["transport"] == "stdio":
    uvloop.run(server.run_stdio_async(show_banner=False))
else:
    import uvicorn

    app = server.http_app(json_response=True, host_origin_protection=False)
    tuning = {"loop": "uvloop", "http": "httptools", "access_log": False, "proxy_headers": False}
    uvicorn.run(app, port=spec["port"], log_level="error", **tuning)
