"""Opening a group, cached definitions, and schema conversion.

python benchmarks/models.py
"""

import json
import statistics
import sys
import time

import trio

from trio_mcp import ToolRegistry, open_mcp_group, open_mcp_session
from trio_mcp.llm import AnthropicTools, GeminiTools, OpenAIChatTools, OpenAIResponsesTools

# A server that takes almost no CPU to start. Its first argument is a delay; then it reads its tools.
SERVER = """
import json, sys, time
time.sleep(float(sys.argv[1]))
for line in sys.stdin:
    request = json.loads(line)
    if request["method"] == "initialize":
        info = {"serverInfo": {"name": "bench", "version": "1"}, "capabilities": {"tools": {}}}
        reply = {"result": {"protocolVersion": "2025-11-25", **info}}
    elif request["method"] == "bench/set":
        tools, reply = request["params"], {"result": {}}
    elif request["method"] == "tools/list":
        reply = {"result": tools}
    else:
        reply = {"error": {"code": -32601, "message": "Method not found"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
"""


def server(delay=0.0):
    return [sys.executable, "-S", "-c", SERVER, str(delay)]


def record(properties):
    return {"type": "object", "properties": properties, "required": list(properties)[:1]}


def flat(size):
    return record({f"p{n}": {"type": "string", "description": f"Parameter {n} of it."} for n in range(size)})


def exploding(levels):
    """Inlined whole, this would have 2 ** levels parts."""
    definitions = {f"d{n}": record({it: {"$ref": f"#/$defs/d{n + 1}"} for it in "ab"}) for n in range(levels)}
    return {"$ref": "#/$defs/d0", "$defs": definitions | {f"d{levels}": {"type": "string"}}}


def cyclic(size):
    """Each definition refers to every one."""
    every = record({f"p{n}": {"$ref": f"#/$defs/d{n}"} for n in range(size)})
    return {**every, "$defs": {f"d{n}": every for n in range(size)}}


async def registry_of(session, schemas):
    tools = [
        {"name": f"t{n}", "description": f"Tool {n}. " * 20, "inputSchema": it}
        for n, it in enumerate(schemas)
    ]
    await session.request("bench/set", {"tools": tools})
    registry = ToolRegistry(session, ttl=3600)
    await registry.entries()
    return registry


async def opening():
    print("Opening servers that take up to 2 s to start")
    for delays in [[2.0], [(n + 1) / 10 for n in range(20)]]:
        start = time.perf_counter()
        async with open_mcp_group({f"s{delay}": server(delay) for delay in delays}, strict=True):
            print(f"  {len(delays):2}: {time.perf_counter() - start:.2f} s")


async def cached(session):
    print("Definitions of 1,000 tools of 5 parameters (CPU time)")
    registry = await registry_of(session, [flat(5)] * 1000)
    strict = OpenAIChatTools(registry, strict=True)
    for tools in [AnthropicTools(registry), strict, OpenAIResponsesTools(registry), GeminiTools(registry)]:
        times = []
        for _ in range(201):
            start = time.process_time()
            definitions = await tools.definitions()
            times.append((time.process_time() - start) * 1000)
        assert len(definitions) == 1000
        name = type(tools).__name__ + (", strict" if tools is strict else "")
        print(f"  {name:24} first {times[0]:4.0f} ms, then {statistics.median(times[1:]):.2f} ms (median)")


async def conversion(session):
    print("Converting one schema (CPU time, best of 5)")
    for shape, sizes in [(flat, (100, 1000, 10_000)), (exploding, (10, 100, 1000)), (cyclic, (10, 30, 100))]:
        for size in sizes:
            registry = await registry_of(session, [schema := shape(size)])
            times = []
            for _ in range(5):
                start = time.process_time()
                [definition] = await AnthropicTools(registry).definitions()
                times.append((time.process_time() - start) * 1000)
            before, after = len(json.dumps(schema)) / 1000, len(json.dumps(definition)) / 1000
            print(f"  {shape.__name__:9} {before:5.0f} kB -> {after:4.0f} kB: {min(times):6.1f} ms")


async def main():
    await opening()
    async with open_mcp_session(server()) as session:
        await cached(session)
        await conversion(session)


if __name__ == "__main__":
    trio.run(main)
