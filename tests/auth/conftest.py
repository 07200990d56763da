import time
import webbrowser

import httpx
import pytest

from tests.auth.world import World


@pytest.fixture(autouse=True)
def _loopback_only(monkeypatch):
    """Were a guard or a mock to fail, still nothing would leave the machine."""
    send = httpx.AsyncHTTPTransport.handle_async_request

    async def checked(self, request):
        assert request.url.host == "127.0.0.1", f"a real request to {request.url}"
        return await send(self, request)

    monkeypatch.setattr(httpx.AsyncHTTPTransport, "handle_async_request", checked)
    monkeypatch.setattr(webbrowser, "open", lambda url: pytest.fail("opened a real browser"))
    monkeypatch.setenv("no_proxy", "*")


@pytest.fixture
async def world():
    return World()


@pytest.fixture
def age(monkeypatch):
    """A function that moves the wall clock on."""

    def advance(seconds):
        now = time.time
        monkeypatch.setattr(time, "time", lambda: now() + seconds)

    return advance
