"""A protected server and its issuer behind a mock transport, where names mean what a test says."""

import json
import socket
import time
from contextlib import asynccontextmanager

import httpx
import trio

from tests.auth.issuer import Issuer, claims_of, read_proof, sha256
from trio_mcp import Http, open_mcp_session
from trio_mcp.auth import OAuth

PUBLIC = "93.184.215.14"


class Resolver(trio.abc.HostnameResolver):
    def __init__(self):
        self.names = {}

    async def getaddrinfo(self, host, port, family=0, type=0, proto=0, flags=0):
        addresses = self.names.get(host.decode(), [PUBLIC])
        if not addresses:
            raise socket.gaierror(socket.EAI_NONAME, "unknown name")
        return [(socket.AF_INET, type, proto, "", (address, port or 0)) for address in addresses]

    async def getnameinfo(self, sockaddr, flags):
        raise NotImplementedError


class World:
    """`routes` overrides the answer for a URL. Tool `needs` demands the scopes in its arguments."""

    def __init__(self, url="https://mcp.test/mcp", issuer="https://login.test"):
        self.resolver = Resolver()
        trio.socket.set_custom_hostname_resolver(self.resolver)
        self.url = url
        self.issuer = Issuer(issuer)
        self.metadata = {"resource": url, "authorization_servers": [issuer]}
        root = httpx.URL(url)
        self.metadata_url = str(root.copy_with(path=f"/.well-known/oauth-protected-resource{root.path}"))
        self.metadata_url = self.metadata_url.rstrip("/")
        self.challenge = f'Bearer resource_metadata="{self.metadata_url}"'
        self.nonce = None
        self.revoked = set()
        self.routes = {}
        self.requests = []
        self.client = httpx.AsyncClient(transport=httpx.MockTransport(self.handle))

    def oauth(self, **options):
        return OAuth(**{"authorize": self.issuer.approve} | options)

    @asynccontextmanager
    async def session(self, auth, **options):
        target = Http(self.url, auth=auth, http_client=self.client)
        async with open_mcp_session(target, **options) as session:
            yield session

    async def whoami(self, auth, **options):
        async with self.session(auth, **options) as session:
            return (await session.call_tool("whoami")).text

    def revoke(self):
        self.revoked.update(self.issuer.issued)

    def visited(self):
        return [str(request.url) for request in self.requests]

    async def handle(self, request):
        self.requests.append(httpx.Request(request.method, str(request.url), headers=request.headers.raw))
        await trio.lowlevel.checkpoint()
        url = str(request.url)
        if route := self.routes.get(url):
            response = route(request)
            return response if isinstance(response, httpx.Response) else await response
        if url == self.metadata_url:
            return httpx.Response(200, json=self.metadata)
        if url.rstrip("/") == self.url.rstrip("/"):
            return self.serve(request)
        return await self.issuer(request) if url.startswith(self.issuer.url) else httpx.Response(404)

    def serve(self, request):
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if token not in self.issuer.issued or token in self.revoked or claims_of(token)["exp"] <= time.time():
            return httpx.Response(401, headers={"www-authenticate": self.challenge} if self.challenge else {})
        claims = claims_of(token)
        assert scheme == ("DPoP" if "cnf" in claims else "Bearer")
        if "cnf" in claims:
            proof, thumbprint = read_proof(request.headers["dpop"])
            assert (thumbprint, proof["ath"], proof["htu"]) == (claims["cnf"]["jkt"], sha256(token), self.url)
            if proof.get("nonce") != self.nonce:
                headers = {"www-authenticate": 'DPoP error="use_dpop_nonce"', "dpop-nonce": self.nonce}
                return httpx.Response(401, headers=headers)
        message = json.loads(request.content)
        needed = message["params"].get("arguments", {}).get("scopes", "")
        if not set(needed.split()) <= set(claims["scope"].split()):
            challenge = f'{self.challenge}, error="insufficient_scope", scope="{needed}"'
            return httpx.Response(403, headers={"www-authenticate": challenge})
        result = {
            "server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
            "tools/list": {
                "tools": [{"name": n, "inputSchema": {"type": "object"}} for n in ("whoami", "needs")]
            },
            "tools/call": {"content": [{"type": "text", "text": claims["sub"]}]},
        }[message["method"]]
        result |= {"resultType": "complete", "ttlMs": 60_000, "cacheScope": "private"}
        return httpx.Response(200, json={"jsonrpc": "2.0", "id": message["id"], "result": result})
