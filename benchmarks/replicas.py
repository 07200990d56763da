"""What a backplane costs: `python -m benchmarks.replicas [--rounds N]`. Needs redis-server."""

import argparse
import json
import re
import resource
import socket
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from statistics import median

import trio

from benchmarks.processes import Failure, Program
from tests.peers import free_port
from trio_mcp import Server, serve_http

STATELESS, HANDSHAKE = "2026-07-28", "2025-11-25"
META = {
    "io.modelcontextprotocol/protocolVersion": STATELESS,
    "io.modelcontextprotocol/clientCapabilities": {},
}
NEWS = "bench://news"
SUBSCRIBERS = 1000


def serve(port, backplane=None):
    server = Server("bench", backplane=backplane)

    @server.tool
    async def echo(text: str) -> str:
        return text

    @server.tool
    async def cpu() -> float:
        return time.process_time()

    @server.tool
    async def announce() -> str:
        server.resource_updated(NEWS)
        return "announced"

    trio.run(partial(serve_http, server, port=int(port)))


def post(method, params, session=None):
    """A whole HTTP request: stateless, or else in `session`, which is "" before there is one."""
    headers = {"host": "localhost", "content-type": "application/json", "mcp-session-id": session}
    if session is None:
        params = {**params, "_meta": META}
        headers |= {"mcp-protocol-version": STATELESS, "mcp-method": method, "mcp-name": params.get("name")}
    body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params})
    head = "".join(f"{name}: {value}\r\n" for name, value in headers.items() if value)
    return f"POST /mcp HTTP/1.1\r\n{head}content-length: {len(body)}\r\n\r\n{body}".encode()


def echo(session=None):
    return post("tools/call", {"name": "echo", "arguments": {"text": "hello"}}, session)


def connect(stack, port):
    return stack.enter_context(socket.create_connection(("127.0.0.1", port), timeout=30))


def expect(sock, pattern):
    data = b""
    while not (match := re.search(pattern, data, re.DOTALL)):
        if not (chunk := sock.recv(65536)):
            raise Failure(f"expected {pattern!r}, and got {data!r}")
        data += chunk
    return match


def exchange(sock, request, pattern):
    sock.sendall(request)
    return expect(sock, pattern)


def plain_call_cpu(socks):
    """The server's CPU seconds for one call, with one in flight on each socket."""

    def cpu():
        return float(exchange(socks[0], post("tools/call", {"name": "cpu"}), rb'"result":([\d.]+)}')[1])

    request, batches, before = echo(), 50, cpu()
    for _ in range(batches):
        for sock in socks:
            sock.sendall(request)
        for sock in socks:
            expect(sock, rb'"hello".*}$')
    return (cpu() - before) / batches / len(socks)


def latency(sock, request):
    start = time.perf_counter()
    exchange(sock, request, rb'"hello".*}$')
    return time.perf_counter() - start


def redis_cpu(sock):
    used = exchange(sock, b"INFO cpu\r\n", rb"used_cpu_sys:([\d.]+)\r\nused_cpu_user:([\d.]+)\r\n.*\r\n\r\n")
    return float(used[1]) + float(used[2])


def fan_out(announcer, subscribers):
    start = time.perf_counter()
    exchange(announcer, post("tools/call", {"name": "announce"}), rb"announced.*}$")
    for sock in subscribers:
        expect(sock, rb"resources/updated")
    return time.perf_counter() - start


def report(stack, rounds):
    def start(*argv):
        port = free_port()
        Program(stack, [each.format(port=port) for each in argv]).wait_for_port(port)
        return port

    folder = stack.enter_context(tempfile.TemporaryDirectory())
    redis = start("redis-server", "--bind", "127.0.0.1", "--port", "{port}", "--save", "", "--dir", folder)
    replica = sys.executable, "-m", "benchmarks.replicas", "--serve", "{port}"
    shared = [start(*replica, f"redis://127.0.0.1:{redis}") for _ in range(3)]
    alone = [start(*replica) for _ in range(3)]

    # In turns, and over three processes each, since neither moments nor processes are equally fast.
    pools = [[[connect(stack, port) for _ in range(32)] for port in ports] for ports in (alone, shared)]
    pairs = [list(map(plain_call_cpu, pair)) for _ in range(rounds) for pair in zip(*pools, strict=True)]
    without, having = map(median, zip(*pairs, strict=True))
    cost = median(second / first for first, second in pairs) - 1

    owner, other, monitor = (connect(stack, port) for port in (*shared[:2], redis))
    hello = {"protocolVersion": HANDSHAKE, "capabilities": {}, "clientInfo": {"name": "bench"}}
    session = exchange(owner, post("initialize", hello, ""), rb"mcp-session-id: (\S+)\r.*}$")[1].decode()
    request, calls, before = echo(session), 100 * rounds, redis_cpu(monitor)
    pairs = [(latency(owner, request), latency(other, request)) for _ in range(calls)]
    direct, forwarded = map(median, zip(*pairs, strict=True))
    redis_time = (redis_cpu(monitor) - before) / calls

    subscribers = [connect(stack, shared[number % 3]) for number in range(SUBSCRIBERS)]
    listen = post("subscriptions/listen", {"notifications": {"resourceSubscriptions": [NEWS]}})
    for sock in subscribers:
        exchange(sock, listen, rb"acknowledged")
    reach = median(fan_out(owner, subscribers) for _ in range(rounds))

    print(f"""\
| Replicas on Redis (medians) | |
|---|---|
| Server CPU for a plain call, without and with a backplane | {without * 1e6:.1f} µs, {having * 1e6:.1f} µs |
| The backplane's cost, over paired samples | {cost:+.1%} |
| A call in a session, on its owner and forwarded | {direct * 1e3:.2f} ms, {forwarded * 1e3:.2f} ms |
| Latency that forwarding adds | {(forwarded - direct) * 1e3:.2f} ms |
| Redis's CPU for a forwarded call, one at a time (mean) | {redis_time * 1e6:.0f} µs |
| One change reaches {SUBSCRIBERS:,} subscribers on 3 replicas | {reach * 1e3:.0f} ms |""")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--serve", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(*arguments.serve)
    else:
        hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4096), hard))
        with ExitStack() as stack:
            report(stack, arguments.rounds)
