"""Where metadata may send us, and where tokens go. All on a mock transport, with a stub resolver."""

import gzip

import httpx
import pytest
import trio

from tests.auth.world import PUBLIC, World
from trio_mcp import Http, McpError, open_mcp_session
from trio_mcp.auth import AuthError

NAMES = {"inside.test": ["10.0.0.7"], "both.test": [PUBLIC, "127.0.0.1"], "corp.test": ["10.0.0.8"]}
FORBIDDEN = [
    "http://login.test",
    "https://127.0.0.1",
    "https://localhost",
    "https://app.localhost.",
    "https://0.0.0.0",
    "https://192.168.1.1",
    "https://100.64.0.1",
    "https://169.254.7.7",
    "https://[::1]",
    "https://[fd00::1]",
    "https://[fec0::1]",
    "https://[::ffff:10.0.0.1]",
    "https://[64:ff9b::a00:1]",
    "https://inside.test",
    "https://both.test",
    "https://login.test@inside.test",
    "file:///etc",
    "javascript:alert(1)",
    "https://login.test:99999",
]


def name_in_challenge(world, url):
    world.challenge = f'Bearer resource_metadata="{url}"'


def name_as_issuer(world, url):
    world.metadata["authorization_servers"] = [url]


def redirect_to(world, url):
    world.routes[world.metadata_url] = lambda request: httpx.Response(302, headers={"location": url})


def name_as(endpoint):
    return lambda world, url: world.issuer.metadata.update({endpoint: url})


ENDPOINTS = [name_as(f"{name}_endpoint") for name in ("authorization", "token", "registration")]


@pytest.mark.parametrize("steer", [name_in_challenge, name_as_issuer, redirect_to, *ENDPOINTS])
async def test_a_public_server_cannot_steer_us(steer):
    for root in FORBIDDEN:
        world = World()
        world.resolver.names = NAMES
        steer(world, f"{root}/trap")
        with pytest.raises(AuthError, match=r"refusing|not an http or https URL|For absolute URLs"):
            await world.whoami(world.oauth())
        assert not world.issuer.logins
        assert not any("trap" in url for url in world.visited())


@pytest.mark.parametrize(
    ("server", "issuer", "options"),
    [
        ("http://localhost:1", "http://127.0.0.1:2", {}),
        ("http://127.0.0.1:1", "https://inside.test", {}),
        ("http://10.0.0.5", "http://10.0.0.6", {}),
        ("https://corp.test", "https://inside.test", {}),
        ("https://corp.test", "https://login.test", {}),
        ("https://mcp.test", "https://inside.test", {"allow_hosts": ["inside.test"]}),
        ("https://mcp.test", "https://inside.test", {"allow_hosts": ["10.0.0.0/8"]}),
        ("https://mcp.test", "https://inside.test", {"issuer": "https://inside.test"}),
    ],
)
async def test_neighbours_and_allowed_hosts(server, issuer, options):
    world = World(f"{server}/mcp", issuer)
    world.resolver.names = NAMES
    assert await world.whoami(world.oauth(**options)) == "ada"


@pytest.mark.parametrize(
    ("server", "issuer", "cause"),
    [
        ("http://mcp.test", "https://login.test", "plain HTTP"),
        ("http://localhost:1", "http://login.test", "plain HTTP"),
        ("https://corp.test", "http://inside.test", "plain HTTP"),
        ("https://corp.test", "https://localhost", "a private server may not name a loopback address"),
        ("http://localhost:1", "http://169.254.7.7", "may not name"),
        ("https://both.test", "https://inside.test", r"allow_hosts=\['inside.test'\]"),
    ],
)
async def test_what_is_no_neighbour(server, issuer, cause):
    world = World(f"{server}/mcp", issuer)
    world.resolver.names = NAMES
    with pytest.raises(AuthError, match=cause):
        await world.whoami(world.oauth())
    assert not any(url.startswith(issuer) for url in world.visited())


async def test_a_name_that_turns_private_after_the_server_answered_gains_nothing():
    world = World("https://corp.test/mcp", "https://inside.test")
    world.resolver.names = NAMES
    refusal = {"headers": {"www-authenticate": world.challenge}, "extensions": {"trio_mcp.peer": PUBLIC}}
    world.routes[world.url] = lambda request: httpx.Response(401, **refusal)
    with pytest.raises(AuthError, match="a public server may not name a private address"):
        await world.whoami(world.oauth())


async def test_names_that_only_a_proxy_can_resolve(world):
    world.resolver.names = {"mcp.test": [], "login.test": []}
    assert await world.whoami(world.oauth()) == "ada"


@pytest.mark.parametrize("follow", [False, True])
async def test_a_token_never_follows_a_redirect_to_another_origin(world, follow):
    world.client.follow_redirects = follow
    async with world.session(world.oauth()) as session:
        away = "https://other.test/mcp"
        world.routes[world.url] = lambda request: httpx.Response(307, headers={"location": away})
        world.routes[away] = lambda request: httpx.Response(
            401, headers={"www-authenticate": world.challenge}
        )
        with pytest.raises(McpError):
            await session.call_tool("whoami")
    assert not any("authorization" in r.headers for r in world.requests if r.url.host == "other.test")
    assert len(world.issuer.grants) == 1


async def test_a_grant_never_follows_a_redirect(world):
    world.client.follow_redirects = True
    moved = {"location": "https://other.test/token"}
    world.routes["https://login.test/token"] = lambda request: httpx.Response(307, headers=moved)
    with pytest.raises(AuthError, match="HTTP 307"):
        await world.whoami(world.oauth())
    assert moved["location"] not in world.visited()


@pytest.mark.parametrize(
    "other", ["https://other.test/mcp", "https://mcp.test/other", "https://mcp.test/mcp?tenant=b"]
)
async def test_one_oauth_object_keeps_servers_apart(world, other):
    auth = world.oauth()
    await world.whoami(auth)
    world.requests.clear()
    with pytest.raises(McpError):
        async with open_mcp_session(Http(other, auth=auth, http_client=world.client)):
            pass
    assert {"authorization" in request.headers for request in world.requests} == {False}


class Endless(httpx.AsyncByteStream):
    def __init__(self, pause=0):
        self.pause = pause

    def __aiter__(self):
        return self

    async def __anext__(self):
        await trio.sleep(self.pause)
        return b" " * (1 if self.pause else 65536)


@pytest.mark.parametrize("path", ["/.well-known/oauth-authorization-server", "/register", "/token"])
@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ({"stream": Endless()}, "more than 1048576 bytes"),
        ({"stream": Endless(pause=1)}, "no answer from .* in 20 s"),
        (
            {
                "stream": httpx.ByteStream(gzip.compress(bytes(8 << 20))),
                "headers": {"content-encoding": "gzip"},
            },
            "more than 1048576 bytes",
        ),
    ],
)
async def test_answers_are_bounded(world, autojump_clock, path, body, cause):
    world.routes[f"https://login.test{path}"] = lambda request: httpx.Response(200, **body)
    with pytest.raises(AuthError, match=cause):
        await world.whoami(world.oauth())


async def test_the_body_of_a_challenge_is_not_read(world):
    def serve(request):
        if "authorization" in request.headers:
            return world.serve(request)
        return httpx.Response(401, headers={"www-authenticate": world.challenge}, stream=Endless(pause=1))

    world.routes[world.url] = serve
    assert await world.whoami(world.oauth()) == "ada"
