"""Where the outside peers are. The nox sessions install them into the folder named by `PEERS`."""

import os
import shutil
import signal
import socket
from contextlib import asynccontextmanager
from pathlib import Path

import trio

HERE = Path(__file__).parent


def installed():
    return Path(os.environ["PEERS"])


def node(script, *args):
    """The argv of a Node script, made to listen on loopback only."""
    return [shutil.which("node"), "-r", str(HERE / "loopback.cjs"), str(script), *args]


def npm_program(name, *args):
    """The argv of a program of package.json: mcp-server-everything, mcp-server-filesystem, conformance."""
    return node(installed() / "node_modules" / ".bin" / name, *args)


def python(environment, *args):
    """The argv of the Python that has `mcp` 2.x ("mcp2") or 1.x ("mcp1")."""
    return [str(installed() / environment / "bin" / "python"), *map(str, args)]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@asynccontextmanager
async def listening(argv, port, **options):
    """Run a server, from when it accepts connections on `port` until the block ends."""
    process = await trio.lowlevel.open_process(argv, start_new_session=True, **options)
    try:
        with trio.fail_after(60):
            while True:
                assert process.returncode is None, f"{argv} exited with status {process.returncode}"
                try:
                    await (await trio.open_tcp_stream("127.0.0.1", port)).aclose()
                    break
                except OSError:
                    await trio.sleep(0.05)
        yield process
    finally:
        if process.returncode is None:
            os.killpg(process.pid, signal.SIGKILL)
        with trio.CancelScope(shield=True):
            await process.wait()
