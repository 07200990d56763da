"""Which URLs are the same, and which of them a server's metadata may send us to."""

import hashlib
from collections.abc import Collection, Iterable
from contextlib import suppress
from enum import IntEnum
from functools import lru_cache
from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Any

import httpx
import trio

from .._text import excerpt, safe_url
from ._errors import AuthError

Address = IPv4Address | IPv6Address
_NAT64 = IPv6Network("64:ff9b::/96")


def parse_url(url: str) -> httpx.URL:
    """Raises `AuthError` unless `url` is an http(s) URL with a host."""
    with suppress(httpx.InvalidURL, ValueError):
        parsed = httpx.URL(url)
        if parsed.scheme in ("http", "https") and parsed.host and 0 <= (parsed.port or 0) < 65536:
            return parsed
    raise AuthError(f"{shown(url)!r} is not an http or https URL")


def shown(url: object) -> str:
    return excerpt(safe_url(str(url)))


def origin(url: Any) -> str:
    """The origin of a URL object of httpx or httpx2."""
    default_port = ":443" if url.scheme == "https" else ":80"
    return f"{url.scheme}://{url.netloc.decode().removesuffix(default_port)}"


def canonical(url: str) -> str:
    """`url` without user, query, fragment, default port and final slash."""
    parsed = parse_url(url)
    return origin(parsed) + parsed.raw_path.decode().partition("?")[0].rstrip("/")


@lru_cache(1024)
def login_key(url: str) -> str:
    """What the login for `url` is kept under. A query may choose a tenant, and may hold a secret."""
    query = parse_url(url).query
    return canonical(url) + (f"?{hashlib.sha256(query).hexdigest()[:16]}" if query else "")


class Reach(IntEnum):
    """A server may name addresses of its own kind, and of the kinds before it."""

    PUBLIC = 0
    PRIVATE = 1
    LOOPBACK = 2
    SPECIAL = 3  # Link-local addresses hold clouds' credentials, and are nobody's neighbours.


def _reach(address: Address) -> Reach:
    if isinstance(address, IPv6Address):
        if address.is_site_local:  # `is_global` takes these for public.
            return Reach.PRIVATE
        embedded = IPv4Address(address.packed[-4:]) if address in _NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or embedded or address
    if address.is_loopback or address.is_unspecified:
        return Reach.LOOPBACK
    if address.is_link_local or address.is_multicast or address.is_reserved:
        return Reach.SPECIAL
    return Reach.PUBLIC if address.is_global else Reach.PRIVATE


async def _resolve(url: httpx.URL) -> list[Address]:
    with suppress(ValueError):
        return [ip_address(url.host)]
    if f".{url.host}".rstrip(".").endswith(".localhost"):  # Browsers do not ask DNS about these.
        return [ip_address("127.0.0.1")]
    try:
        found = await trio.socket.getaddrinfo(url.raw_host, None, type=trio.socket.SOCK_STREAM)
    except (OSError, ValueError):
        return []  # Only a proxy can reach it, if anything can.
    return [ip_address(entry[4][0]) for entry in found]


class AddressGuard:
    """Judges the URLs that the metadata of the server at `server` names.

    `allowed` holds host names, addresses and networks that pass unchecked, and `trusted` the URLs that
    the user gave. `peer` is the address that the server answered from, if that is known.
    """

    def __init__(
        self,
        server: str,
        allowed: Collection[str] = (),
        trusted: Iterable[str] = (),
        peer: str | None = None,
        remedy: str = "pass allow_hosts=[{!r}]",
    ) -> None:
        self._server = parse_url(server)
        self._remedy = remedy
        self._home = [ip_address(peer)] if peer else None
        self._origins = {origin(parse_url(url)) for url in trusted}
        self._names = {name.lower() for name in allowed}
        self._networks = []
        for name in allowed:
            with suppress(ValueError):
                self._networks.append(ip_network(name, strict=False))

    async def check(self, url: httpx.URL) -> None:
        """Raises `AuthError` for a URL that we must not go to, nor send the browser to."""
        if url.userinfo:
            raise AuthError(f"refusing {shown(url)}: it holds a user name")
        if url.host in self._names or origin(url) in self._origins:
            return
        if self._home is None:
            self._home = await _resolve(self._server)
        home = min(map(_reach, self._home), default=Reach.PUBLIC)
        if origin(url) == origin(self._server) and (home or url.scheme == "https"):
            return
        addresses = await _resolve(url)
        reaches = [_reach(a) for a in addresses if not any(a in network for network in self._networks)]
        if addresses and not reaches:
            return
        farthest = max(reaches, default=Reach.PUBLIC)
        if farthest > home:
            fault = f"a {home.name.lower()} server may not name a {farthest.name.lower()} address"
        elif url.scheme == "http" and not (min(reaches, default=Reach.PUBLIC) and self._server_is_plain()):
            fault = "credentials do not go over plain HTTP"
        else:
            return
        raise AuthError(f"refusing {shown(url)}: {fault}. If it is right, {self._remedy.format(url.host)}")

    def _server_is_plain(self) -> bool:
        # A name can resolve one way for its owner's server and another for this check. TLS makes that
        # harmless, so a server that we know by a name and a certificate cannot vouch for plain HTTP.
        with suppress(ValueError):
            return ip_address(self._server.host) is not None
        return self._server.scheme == "http" or self._server.host == "localhost"
