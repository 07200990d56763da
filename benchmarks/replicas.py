"""Drivers for what a backplane costs. They speak HTTP on bare sockets, to replicas on a redis-server."""

import json
import re
import resource
import socket
import tempfile
import time
from statistics import median

from tests.peers import free_port

from .drivers import META, STATELESS
from .processes import PROGRAMS, Failure, Program, python

ECHOED = rb'"hello".*}$'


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


def start(stack, *argv):
    port = free_port()
    Program(stack, [each.replace("{port}", str(port)) for each in argv]).wait_for_port(port)
    return port


def start_redis(stack):
    folder = stack.enter_context(tempfile.TemporaryDirectory())
    return start(
        stack, "redis-server", "--bind", "127.0.0.1", "--port", "{port}", "--save", "", "--dir", folder
    )


def start_replicas(stack, count, redis):
    backplane = [f"redis://127.0.0.1:{redis}"] if redis else []
    argv = python("ours", str(PROGRAMS / "replica.py"), "{port}", *backplane)
    return [start(stack, *argv) for _ in range(count)]


def repeat(seconds, measure):
    figures, end = [measure()], time.perf_counter() + seconds
    while time.perf_counter() < end:
        figures.append(measure())
    return figures


def timed(sock, request, pattern):
    begun = time.perf_counter()
    exchange(sock, request, pattern)
    return (time.perf_counter() - begun) * 1000


def plain_call(stack, *, shared):
    """The server's CPU time for a call, over three processes, since no two are equally fast."""
    ports, request = start_replicas(stack, 3, start_redis(stack) if shared else None), echo()
    pools = [[connect(stack, port) for _ in range(32)] for port in ports]

    def cpu():
        ask = post("tools/call", {"name": "cpu"})
        return sum(float(exchange(pool[0], ask, rb'"result":([\d.]+)}')[1]) for pool in pools)

    def call_all():
        for pool in pools:
            for sock in pool:
                sock.sendall(request)
            for sock in pool:
                expect(sock, ECHOED)
        return sum(map(len, pools))

    def sample(seconds):
        before, calls = cpu(), sum(repeat(seconds, call_all))
        return (cpu() - before) / calls * 1e6

    return sample


def open_session(stack, redis):
    """Connections to a session's owner and to another replica, and a call in that session."""
    owner, other = (connect(stack, port) for port in start_replicas(stack, 2, redis))
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench"}}
    session = exchange(owner, post("initialize", hello, ""), rb"mcp-session-id: (\S+)\r.*}$")[1].decode()
    return owner, other, echo(session)


def added_latency(stack):
    owner, other, request = open_session(stack, start_redis(stack))
    return lambda seconds: median(
        repeat(seconds, lambda: timed(other, request, ECHOED) - timed(owner, request, ECHOED))
    )


def redis_time(stack):
    redis = start_redis(stack)
    monitor, (_, other, request) = connect(stack, redis), open_session(stack, redis)

    def cpu():
        pattern = rb"used_cpu_sys:([\d.]+)\r\nused_cpu_user:([\d.]+)\r\n.*\r\n\r\n"
        return sum(map(float, exchange(monitor, b"INFO cpu\r\n", pattern).groups()))

    def sample(seconds):
        before, calls = cpu(), len(repeat(seconds, lambda: exchange(other, request, ECHOED)))
        return (cpu() - before) / calls * 1e6

    return sample


def fan_out(stack, *, subscribers):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 2 * subscribers)), hard))
    ports = start_replicas(stack, 3, start_redis(stack))
    announcer, *socks = (connect(stack, ports[number % 3]) for number in range(1 + subscribers))
    listen = post("subscriptions/listen", {"notifications": {"resourceSubscriptions": ["bench://news"]}})
    for sock in socks:
        exchange(sock, listen, rb"acknowledged")

    def reach_all():
        begun = time.perf_counter()
        exchange(announcer, post("tools/call", {"name": "announce"}), rb"announced.*}$")
        for sock in socks:
            expect(sock, rb"resources/updated")
        return (time.perf_counter() - begun) * 1000

    return lambda seconds: median(repeat(seconds, reach_all))
