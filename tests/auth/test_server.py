"""A protected server, end to end: on both hosts, in both eras, and on HTTP+SSE."""

import logging
import re
import time
from functools import partial

import httpx
import pytest
import trio
import trio.testing

from tests.auth.issuer import browse, serving
from tests.auth.shop import make_server, protected
from trio_mcp import Context, Http, HttpStatusError, InputRequired, Principal, Sse, open_mcp_session
from trio_mcp.auth import ClientCredentials, OAuth, ResourceServer, StaticTokens
from trio_mcp.types import ElicitResult

TOKENS = {
    "ada-1": Principal("ada", scopes=frozenset({"read"})),
    "ada-2": Principal("ada", scopes=frozenset({"read", "write"})),
    "bob-1": "bob",
    "root-1": Principal("root", scopes=frozenset({"admin"})),
}
WAYS = {
    "stateless": (Http, "/mcp", None),
    "handshake": (Http, "/mcp", "2025-11-25"),
    "sse": (Sse, "/sse", None),
    "sse-found": (Http, "/sse", None),
}
each_host = pytest.mark.parametrize("host", ["built-in", "asgi"])
each_way = pytest.mark.parametrize("way", WAYS)


def static(url, **options):
    return ResourceServer(verifier=StaticTokens(TOKENS), **options)


def connect(base, way, auth, **options):
    kind, path, version = WAYS[way]
    return open_mcp_session(kind(base + path, auth=auth), protocol_version=version, **options)


class Bearer(httpx.Auth):
    def __init__(self, token):
        self.token = token
        self.last = None

    def auth_flow(self, request):
        request.headers["authorization"] = f"Bearer {self.token}"
        self.last = request if request.method == "POST" else self.last
        yield request


@pytest.fixture
async def http():
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=60) as client:
        yield client


async def call(http, base, token, tool, **params):
    """One stateless request, as it goes on the wire."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {"elicitation": {}},
    }
    body = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": tool, "_meta": meta, **params},
    }
    headers = {"mcp-protocol-version": "2026-07-28", "mcp-method": "tools/call", "mcp-name": tool}
    headers["accept"] = "application/json"
    return await http.post(f"{base}/mcp", json=body, headers=headers, auth=Bearer(token))


def challenge_of(response):
    scheme, parameters = response.headers["www-authenticate"].split(" ", 1)
    assert scheme == "Bearer"
    return dict(re.findall(r'(\w+)="([^"]*)"', parameters))


@pytest.mark.parametrize("host", ["built-in", "asgi", "mounted"])
@each_way
async def test_our_client_logs_in_steps_up_and_refreshes(host, way, age):
    async with (
        serving() as issuer,
        protected(partial(ResourceServer, issuer=issuer.url, scopes="read"), host) as base,
        connect(base, way, OAuth(open_browser=browse)) as session,
    ):
        assert (await session.call_tool("whoami")).text == "ada read"
        assert (await session.call_tool("restock")).text == "restocked"
        age(4000)
        assert (await session.call_tool("whoami")).text == "ada read write"
    assert (len(issuer.logins), issuer.count("refresh_token"), issuer.key_fetches) == (2, 1, 1)


@each_way
async def test_a_slow_user_times_nothing_out(way, mock_clock):
    async def dawdle(url):
        mock_clock.jump(100)
        await trio.testing.wait_all_tasks_blocked()
        await browse(url)

    async with (
        serving() as issuer,
        protected(partial(ResourceServer, issuer=issuer.url)) as base,
        connect(base, way, OAuth(open_browser=dawdle), timeout=5) as session,
    ):
        assert (session.protocol_version == "2026-07-28") == (way == "stateless")
        assert (await session.call_tool("restock")).text == "restocked"
    assert len(issuer.logins) == 2


async def test_a_login_while_reconnecting_times_no_waiting_call_out(mock_clock):
    async def dawdle(url):
        await trio.testing.wait_all_tasks_blocked()
        mock_clock.jump(100)
        await trio.testing.wait_all_tasks_blocked()
        await browse(url)

    def verify(token):
        return Principal(token) if token in issuer.issued else None

    async with (
        serving() as issuer,
        protected(partial(ResourceServer, issuer=issuer.url, verifier=verify)) as base,
        connect(base, "sse", auth := OAuth(open_browser=dawdle), timeout=5) as session,
    ):
        await auth.login(f"{base}/sse")  # As a new client, which loses the session.
        original = auth.async_auth_flow

        def revoke_before_the_new_stream(request):
            if request.method == "GET":
                issuer.issued.clear()
                issuer.refresh_tokens.clear()
            return original(request)

        auth.async_auth_flow = revoke_before_the_new_stream
        async with trio.open_nursery() as nursery:
            for _ in range(3):
                nursery.start_soon(session.call_tool, "whoami")
    assert len(issuer.logins) == 3


async def test_a_program_logs_in():
    async with serving() as issuer, protected(partial(ResourceServer, issuer=issuer.url)) as base:
        issuer.clients["job"] = {"client_secret": "hush"}
        auth = ClientCredentials(issuer=issuer.url, client_id="job", client_secret="hush")
        async with connect(base, "stateless", auth) as session:
            assert (await session.call_tool("restock")).text == "restocked"


@each_way
async def test_a_long_stream_blocks_neither_other_calls_nor_a_refresh(way, age):
    server, started, release = make_server(), trio.Event(), trio.Event()

    @server.tool
    async def linger(ctx: Context) -> None:
        await ctx.progress(1)
        await release.wait()

    async with (
        serving() as issuer,
        protected(partial(ResourceServer, issuer=issuer.url), server=server) as base,
        connect(base, way, OAuth(open_browser=browse)) as session,
        trio.open_nursery() as nursery,
    ):
        age(4000)
        nursery.start_soon(partial(session.call_tool, "linger", on_progress=lambda progress: started.set()))
        await started.wait()
        age(4000)
        with trio.fail_after(30):
            assert (await session.call_tool("whoami")).text == "ada"
        release.set()
    assert issuer.count("refresh_token") == 2


@each_host
@pytest.mark.parametrize("way", ["stateless", "handshake", "sse"])
async def test_a_stream_ends_with_its_token_and_comes_back_with_the_next(host, way, mock_clock):
    server, auth, streams = make_server(), Bearer("first"), []
    send = auth.auth_flow

    def note_streams(request):
        if request.method == "GET" or request.headers.get("mcp-method") == "subscriptions/listen":
            streams.append(auth.token)
        return send(request)

    def verify(token):
        return Principal("ada", claims={"exp": time.time() + (10 if token == "first" else 9999)})

    auth.auth_flow, mock_clock.rate = note_streams, 1
    async with (
        protected(partial(ResourceServer, verifier=verify), host, server) as base,
        connect(base, way, auth) as session,
        session.open_subscription(tools=True) as changes,
    ):
        auth.token = "second"
        mock_clock.jump(41)
        with trio.fail_after(30):
            while "second" not in streams:  # noqa: ASYNC110
                await trio.sleep(0.05)
            await session.call_tool("whoami")
            server.tool(name="new")(lambda: None)
            assert (await anext(changes)).kind == "tools"


@each_host
@each_way
async def test_a_tool_sees_the_token_of_its_own_request(host, way):
    auth = Bearer("ada-1")
    async with protected(static, host) as base, connect(base, way, auth) as session:
        assert (await session.call_tool("whoami")).text == "ada read"
        auth.token = "ada-2"
        assert (await session.call_tool("whoami")).text == "ada read write"
        assert (await session.call_tool("restock")).text == "restocked"
        auth.token = "ada-1"
        with pytest.raises(HttpStatusError, match=r"403.*lacks these scopes: write"):
            await session.call_tool("restock")


@each_host
@pytest.mark.parametrize("way", ["handshake", "sse"])
async def test_a_session_answers_only_to_its_principal(host, way, http):
    auth = Bearer("ada-1")
    accept = ElicitResult("accept", {"ok": True})
    async with (
        protected(static, host) as base,
        connect(base, way, auth, on_elicit=lambda _: accept) as session,
    ):
        await session.call_tool("whoami")
        sent = auth.last
        headers = {name: value for name, value in sent.headers.items() if name.startswith(("mcp-", "accept"))}
        answer = {"jsonrpc": "2.0", "id": 1, "result": {"action": "decline"}}
        attempts = [("POST", {"jsonrpc": "2.0", "id": "x", "method": "ping"}), ("POST", answer)]
        for method, body in attempts + ([("GET", None), ("DELETE", None)] if way == "handshake" else []):
            response = await http.request(method, sent.url, headers=headers, json=body, auth=Bearer("bob-1"))
            assert response.status_code == 404
        assert (await session.call_tool("book")).text == "ada: True"
        assert (auth.last.url, auth.last.headers.get("mcp-session-id")) == (
            sent.url,
            headers.get("mcp-session-id"),
        )


@each_host
@pytest.mark.parametrize("tool", ["book", "resume"])
async def test_a_waiting_tool_and_signed_state_answer_only_to_their_principal(host, tool, http):
    server = make_server()

    @server.tool
    async def resume(ctx: Context):
        return f"{ctx.state}: True" if ctx.state else InputRequired({}, state=ctx.principal.subject)

    async with protected(static, host, server) as base:
        asked = (await call(http, base, "ada-1", tool)).json()["result"]
        answers = {
            key: {"action": "accept", "content": {"ok": True}} for key in asked.get("inputRequests", ())
        }
        retry = {"requestState": asked["requestState"], "inputResponses": answers}
        assert "error" in (await call(http, base, "bob-1", tool, **retry)).json()
        done = (await call(http, base, "ada-2", tool, **retry)).json()["result"]
        assert done["content"][0]["text"] == "ada: True"


@each_host
async def test_every_path_needs_a_token(host, http):
    async with protected(partial(ResourceServer, issuer="http://127.0.0.1:1", scopes="read"), host) as base:
        for path in "/mcp", "/mcp/", "/sse", "/sse/?session_id=x", "/mcp?access_token=ada-1":
            for method in "GET", "POST", "DELETE", "PUT":
                response = await http.request(method, base + path, json={})
                location = f"{base}/.well-known/oauth-protected-resource{path[:4]}"
                assert response.status_code == 401
                assert challenge_of(response) == {"scope": "read", "resource_metadata": location}
            assert (await http.get(location)).json() == {
                "resource": base + path[:4],
                "authorization_servers": ["http://127.0.0.1:1"],
                "scopes_supported": ["read"],
                "bearer_methods_supported": ["header"],
            }
        for path, status in ("", 200), ("/other", 404), ("x", 404):
            assert (
                await http.get(f"{base}/.well-known/oauth-protected-resource{path}")
            ).status_code == status


@pytest.mark.parametrize(
    ("header", "status", "error"),
    [
        (b"bearer  ada-1", 404, None),
        (b"Basic YTpi", 401, None),
        (b"DPoP ada-1", 401, None),
        (b"Bearer", 401, "invalid_token"),
        (b"Bearer ada-", 401, "invalid_token"),
        (b"Bearer \xff", 401, "invalid_token"),
        (b"Bearer bob-1, Bearer ada-1", 401, "invalid_token"),
        (b"Bearer bob-1", 403, "insufficient_scope"),
    ],
)
async def test_challenges(http, header, status, error):
    async with protected(partial(static, scopes="read")) as base:
        response = await http.delete(f"{base}/mcp", headers={"authorization": header, "mcp-session-id": "x"})
    assert response.status_code == status
    assert status == 404 or challenge_of(response).get("error") == error


async def test_a_403_names_all_that_the_call_needs(http):
    async with protected(partial(static, scopes="read")) as base:
        assert challenge_of(await call(http, base, "ada-1", "restock"))["scope"] == "read write"


async def test_a_batch_is_no_way_past_a_tools_scopes(http):
    auth = Bearer("ada-1")
    async with protected(static) as base:
        async with open_mcp_session(Http(f"{base}/mcp", auth=auth), protocol_version="2025-03-26"):
            batch = [{"jsonrpc": "2.0", "id": "x", "method": "tools/call", "params": {"name": "restock"}}]
            headers = {"mcp-session-id": auth.last.headers["mcp-session-id"]}
            response = await http.post(f"{base}/mcp", json=batch, headers=headers, auth=auth)
        assert response.status_code == 403


async def test_a_broad_scope_implies_narrow_ones():
    guard = partial(static, scopes="read", implies={"admin": ["write"], "write": "read admin"})
    async with protected(guard) as base, connect(base, "stateless", Bearer("root-1")) as session:
        assert (await session.call_tool("whoami")).text == "root admin read write"
        assert (await session.call_tool("restock")).text == "restocked"


async def test_a_token_for_another_server_is_refused(http):
    async with serving() as issuer, protected(partial(ResourceServer, issuer=issuer.url)) as base:
        for audience, status in (f"{base}/mcp", 200), (f"{base}/other", 401), (f"{base}/sse", 401):
            assert (await call(http, base, issuer.mint(audience), "whoami")).status_code == status


async def slow(token):
    trio.lowlevel.current_clock().jump(30)
    await trio.sleep_forever()


def broken(token):
    raise KeyError(token)


async def by_name(token):
    return Principal(token, scopes="write")


@each_host
@pytest.mark.parametrize(
    ("verifier", "status"),
    [(by_name, 200), (lambda token: None, 401), (broken, 503), (slow, 503), (lambda token: True, 503)],
)
@pytest.mark.usefixtures("mock_clock")
async def test_only_a_principal_from_the_users_verifier_gets_in(host, verifier, status, http, caplog):
    caplog.set_level(logging.DEBUG)
    async with protected(partial(ResourceServer, verifier=verifier), host) as base:
        response = await call(http, base, "hush", "restock")
    assert response.status_code == status
    assert ("The token verifier failed" in caplog.text) == (status == 503)
    assert "hush" not in caplog.text + response.text


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (ResourceServer, "pass one issuer"),
        (partial(ResourceServer, issuer="https://login.test"), "needs the url"),
        (partial(ResourceServer, "shop.test/mcp", issuer="https://login.test"), "http or https URL"),
        (partial(static, None, scopes="offline_access"), "offline_access"),
        (partial(StaticTokens, {"": "ada"}), "the token of 'ada'"),
        (partial(StaticTokens, {None: "ada"}), "the token of 'ada'"),
    ],
)
def test_bad_options(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()
