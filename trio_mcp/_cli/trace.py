"""`--trace`: each message on stderr, without its secrets. Headers are never shown."""

import json
import re
from collections.abc import Callable
from typing import Any

from .._errors import RemoteError
from .._rpc.interfaces import BARE, Envelope, Peer, Transport
from .._text import _SECRET, safe_url
from .._transports.tap import Tap
from .._wire.codec import PLAIN
from .._wire.jsonrpc import Message, Notification, Request, Response, encode_message
from .terminal import say

_LONGEST_STRING = 500


class Trace(Tap):
    def __init__(self, inner: Transport, hide: Callable[[str], str]) -> None:
        super().__init__(inner)
        self._hide = hide

    def outgoing(self, server: Peer) -> Peer:
        return _Traced(server, self, "->", "<-")

    def incoming(self, handler: Peer) -> Peer:
        return _Traced(handler, self, "<-", "->")

    def show(self, arrow: str, message: Message) -> None:
        try:
            text = json.dumps(self._masked(PLAIN.decode(encode_message(message))), ensure_ascii=False)
        except (ValueError, RecursionError) as error:
            text = f"(not shown: {error})"
        say(f"{arrow} {text}")

    def _masked(self, value: Any, is_secret: bool = False) -> Any:
        match value:
            case dict():
                # A parameter's schema is only named after a secret.
                is_secret = is_secret and value.get("type") != "string"
                return {
                    key: self._masked(member, is_secret or _names_a_secret(key))
                    for key, member in value.items()
                }
            case list():
                return [self._masked(item, is_secret) for item in value]
            case str() if is_secret:
                return "..."
            case str():
                text = self._hide(value)
                text = text if " " in text else safe_url(text)
                return (
                    text
                    if len(text) <= _LONGEST_STRING
                    else f"{text[:_LONGEST_STRING]}... ({len(text)} long)"
                )
        return value


def _names_a_secret(key: str) -> bool:
    return key != "progressToken" and re.search(_SECRET, key, re.IGNORECASE) is not None


class _Traced:
    def __init__(self, peer: Peer, trace: Trace, there: str, back: str) -> None:
        self._peer = peer
        self._trace = trace
        self._there = there
        self._back = back

    async def request(self, request: Request, back: Peer, envelope: Envelope = BARE, /) -> Response:
        self._trace.show(self._there, request)
        try:
            response = await self._peer.request(
                request, _Traced(back, self._trace, self._back, self._there), envelope
            )
        except RemoteError as error:
            self._trace.show(self._back, Response.failure(request.id, error.code, error.message, error.data))
            raise
        self._trace.show(self._back, response)
        return response

    async def notify(self, notification: Notification, envelope: Envelope = BARE, /) -> None:
        self._trace.show(self._there, notification)
        await self._peer.notify(notification, envelope)
