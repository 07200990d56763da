"""Requests to metadata and token endpoints: guarded, and bounded in size and time."""

import sys
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import httpx
import trio
from msgspec import Struct

from .._errors import ProtocolError
from .._protocol.lenient import read
from .._text import excerpt
from ._addresses import parse_url, shown
from ._errors import AuthError

T = TypeVar("T")

MAX_BODY = 1 << 20
TIMEOUT = 20
_MAX_REDIRECTS = 5


class Reply(Struct):
    url: str
    status: int
    headers: Mapping[str, str]
    body: bytes

    @property
    def is_transient(self) -> bool:
        return self.status >= 500 or self.status in (408, 429)

    def parse(self, type: type[T], what: str) -> T:
        try:
            return read(self.body, type, f"{what} from {shown(self.url)}")
        except ProtocolError as error:
            raise AuthError(str(error)) from None


class Web:
    """Sends through `client`, of httpx or httpx2, without its credentials, headers and cookies."""

    def __init__(self, client: Any, check: Callable[[httpx.URL], Awaitable[None]]) -> None:
        self._client = client
        self._check = check
        homes = (kind.__module__.partition(".")[0] for kind in type(client).__mro__)
        self._library = sys.modules[next(home for home in homes if home in ("httpx", "httpx2"))]

    async def vet(self, url: str) -> httpx.URL:
        """Raises `AuthError` for a URL that must not be visited."""
        parsed = parse_url(url)
        with trio.move_on_after(TIMEOUT):
            await self._check(parsed)
            return parsed
        raise AuthError(f"could not look up {shown(url)} in {TIMEOUT} s")

    async def get(self, url: str) -> Reply:
        """Follows redirects, each of them vetted."""
        for _ in range(_MAX_REDIRECTS + 1):
            reply = await self.send("GET", await self.vet(url))
            if reply.status not in (301, 302, 303, 307, 308) or "location" not in reply.headers:
                return reply
            try:
                url = str(httpx.URL(url).join(reply.headers["location"]))
            except (httpx.InvalidURL, ValueError):
                raise AuthError(f"{shown(url)} redirects to a malformed URL") from None
        raise AuthError(f"too many redirects, the last to {shown(url)}")

    async def send(
        self, method: str, url: httpx.URL, headers: Mapping[str, str] = {}, **content: Any
    ) -> Reply:
        """One request to a vetted URL. What it carries never follows a redirect."""
        headers = {"accept": "application/json", "user-agent": "trio-mcp", **headers}
        request = self._library.Request(method, str(url), headers=headers, **content)
        request.extensions["timeout"] = httpx.Timeout(None).as_dict()
        try:
            with trio.move_on_after(TIMEOUT):
                response = await self._client.send(request, auth=None, follow_redirects=False, stream=True)
                return Reply(str(url), response.status_code, response.headers, await _read(response))
        except (self._library.HTTPError, self._library.InvalidURL) as error:
            cause = excerpt(str(error)) or type(error).__name__
            raise AuthError(f"could not reach {shown(url)}: {cause}") from error
        raise AuthError(f"no answer from {shown(url)} in {TIMEOUT} s")


async def _read(response: Any) -> bytes:
    body = bytearray()
    try:
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > MAX_BODY:
                raise AuthError(f"{shown(response.url)} answered with more than {MAX_BODY} bytes")
    finally:
        await response.aclose()
    return bytes(body)
