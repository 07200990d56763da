"""What the `auth=` option of `serve_http` and `asgi_app` takes. `trio_mcp.auth` implements it."""

from collections.abc import Collection
from typing import Protocol

from ..._rpc.interfaces import Principal
from .exchange import HttpRequest, Refusal

__all__ = ["Guard", "HttpRequest", "Refusal"]


class Guard(Protocol):
    """Decides who may call.

    To turn a request away, raise `Refusal(401, reason, {"www-authenticate": challenge})`. Any other
    exception is logged and answered with 500: it lets nobody in.
    """

    def document(self, request: HttpRequest) -> bytes | None:
        """The public JSON document at `request.path`, if there is one.

        Asked for each GET or HEAD outside the MCP paths. In a mounted app the client's path is
        `request.prefix + request.path`.
        """

    async def authenticate(self, request: HttpRequest) -> Principal:
        """Who sent `request`. Called for each request on an MCP path, before its body is read."""

    def authorize(self, request: HttpRequest, principal: Principal, scopes: Collection[str]) -> None:
        """Raise a 403 `Refusal` unless `principal` has `scopes`. Not called when none are required."""
