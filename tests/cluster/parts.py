"""Debian's redis-server and nginx, and three replicas, on loopback and free ports."""

import re
import shutil
import sys
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

import trio

from tests.peers import free_port, listening

ROOT = Path(__file__).parents[2]
PASSWORD = "hunter2/@"

# Around the configuration on the deployment page: what Debian's nginx.conf has, without needing root.
NGINX = """
daemon off; master_process off; pid nginx.pid; error_log nginx.log;
events {}
http {
    access_log off;
    client_body_temp_path body; proxy_temp_path proxy;
    fastcgi_temp_path fastcgi; uwsgi_temp_path uwsgi; scgi_temp_path scgi;
    %s
}
"""


def program(name):
    found = shutil.which(name) or shutil.which(name, path="/usr/sbin")
    assert found, f"these tests need {name}: apt-get install redis-server nginx"
    return found


class Redis:
    """It keeps nothing across a restart."""

    def __init__(self, stack, folder, *options):
        self.port = free_port()
        self.url = f"redis://:hunter2%2F%40@127.0.0.1:{self.port}/1"
        self._stack = stack
        self._argv = [program("redis-server"), "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._argv += ["--dir", str(folder), "--logfile", "redis.log", "--requirepass", PASSWORD, *options]

    async def start(self):
        self.process = await self._stack.enter_async_context(listening(self._argv, self.port))
        return self

    async def kill(self):
        self.process.kill()
        await self.process.wait()

    async def ask(self, command):
        async with await trio.open_tcp_stream("127.0.0.1", self.port) as stream:
            await stream.send_all(f"AUTH {PASSWORD}\r\nSELECT 1\r\n{command}\r\nPING\r\n".encode())
            return await read_until(stream, b"+PONG")

    async def monitor(self):
        """A stream of every command that Redis is sent from now on."""
        stream = await self._stack.enter_async_context(await trio.open_tcp_stream("127.0.0.1", self.port))
        await stream.send_all(f"AUTH {PASSWORD}\r\nMONITOR\r\n".encode())
        await read_until(stream, b"+OK\r\n+OK\r\n")
        return stream


async def read_until(stream, end):
    data = b""
    while end not in data:
        chunk = await stream.receive_some()
        assert chunk, "Redis closed the connection"
        data += chunk
    return data


class Cluster:
    def __init__(self, folder):
        self.folder = folder
        self.ports = [free_port() for _ in range(3)]
        self.replicas = {}

    @property
    def events(self):
        """What the tools noted, each with the process that they ran in."""
        file = self.folder / "events"
        lines = file.read_text().splitlines() if file.exists() else []
        return [(event, self.replicas[int(pid)]) for event, pid in map(str.split, lines)]


@asynccontextmanager
async def open_cluster(folder):
    cluster, port = Cluster(folder), free_port()
    async with AsyncExitStack() as stack:
        cluster.redis = await Redis(stack, folder).start()
        site = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)[1]
        site = site.replace("127.0.0.1:8000", f"127.0.0.1:{port}")
        for number, each in enumerate(cluster.ports, 1):
            site = site.replace(f"127.0.0.1:800{number}", f"127.0.0.1:{each}")
            argv = [
                sys.executable,
                "-W",
                "error",
                ROOT / "tests/tasks/app.py",
                each,
                cluster.redis.url,
                folder,
            ]
            process = await stack.enter_async_context(listening(list(map(str, argv)), each))
            cluster.replicas[process.pid] = process
        (folder / "nginx.conf").write_text(NGINX % site)
        argv = [program("nginx"), "-p", str(folder), "-c", "nginx.conf", "-e", "nginx.log"]
        await stack.enter_async_context(listening(argv, port))
        cluster.port, cluster.url = port, f"http://127.0.0.1:{port}/mcp"
        yield cluster
