"""The authorization code flow: discovery, registration, the redirect, and scopes."""

import logging
import socket
import webbrowser

import httpx
import httpx2
import pytest
import trio

from tests.auth.issuer import Issuer, browse, serving
from tests.auth.world import World
from trio_mcp import Http, HttpStatusError, open_mcp_session
from trio_mcp.auth import AuthError, LoginRequired, MemoryStore, OAuth


def answer(status=200, **options):
    return lambda request: httpx.Response(status, **options)


async def test_one_login_serves_later_sessions(world):
    auth = world.oauth()
    assert [await world.whoami(auth), await world.whoami(auth)] == ["ada", "ada"]
    [registration] = world.issuer.clients.values()
    assert (len(world.issuer.logins), registration["application_type"]) == (1, "native")


@pytest.mark.parametrize("resource", ["https://mcp.test", "https://mcp.test/", "https://mcp.test/a/mcp"])
async def test_resource_is_sent_as_published_with_no_slash_added(resource):
    world = World(resource)
    auth = world.oauth()
    await world.whoami(auth)
    world.revoke()
    await world.whoami(auth)
    assert [form["resource"] for form in world.issuer.logins + world.issuer.grants] == [resource] * 3


async def test_metadata_is_sought_below_the_path_before_the_root():
    world = World("https://mcp.test/a/mcp")
    world.challenge = None
    world.metadata["authorization_servers"] = ["https://login.test/tenant"]
    world.issuer.metadata = {
        "issuer": "https://login.test/tenant",
        "authorization_response_iss_parameter_supported": False,
    }
    places = [
        "https://mcp.test/.well-known/oauth-protected-resource/a/mcp",
        "https://mcp.test/.well-known/oauth-protected-resource",
        "https://login.test/.well-known/oauth-authorization-server/tenant",
        "https://login.test/.well-known/openid-configuration/tenant",
        "https://login.test/tenant/.well-known/openid-configuration",
    ]
    world.routes = {
        places[0]: answer(html="<p>Our home page"),
        places[1]: answer(json=world.metadata | {"scopes_supported": None}),
        places[4]: answer(json=world.issuer.describe()),
    }
    auth = world.oauth(authorize=lambda url: world.issuer.approve(url).partition("&iss=")[0])
    assert await world.whoami(auth) == "ada"
    assert world.visited()[1:6] == places


async def test_a_server_without_resource_metadata_is_its_own_issuer():
    world = World(issuer="https://mcp.test")
    world.challenge = "Bearer"
    world.routes[world.metadata_url] = answer(404)
    assert await world.whoami(world.oauth()) == "ada"
    [asked] = [it for it in world.requests if it.url.path == "/.well-known/oauth-authorization-server"]
    assert asked.headers["mcp-protocol-version"] == "2025-03-26"


async def test_an_outage_is_not_taken_for_missing_metadata(world):
    world.challenge = "Bearer"
    world.routes[world.metadata_url] = answer(503)
    with pytest.raises(AuthError, match="answered HTTP 503"):
        await world.whoami(world.oauth())


@pytest.mark.parametrize("resource", ["https://other.test/mcp", "https://mcp.test/mc", "https://mcp.test/b"])
async def test_metadata_for_another_resource_is_refused(world, resource):
    world.metadata["resource"] = resource
    with pytest.raises(AuthError, match="for another resource"):
        await world.whoami(world.oauth())


@pytest.mark.parametrize(
    ("metadata", "cause"),
    [
        ({"issuer": "https://other.test"}, "for another issuer"),
        ({"code_challenge_methods_supported": ["plain"]}, "PKCE"),
        ({"code_challenge_methods_supported": None}, "PKCE"),
        ({"registration_endpoint": None}, "pass a client_id"),
        ({"token_endpoint": 7}, "malformed metadata from https://login.test"),
    ],
)
async def test_unfit_issuer_metadata(world, metadata, cause):
    world.issuer.metadata = metadata
    with pytest.raises(AuthError, match=cause):
        await world.whoami(world.oauth())
    assert not world.issuer.logins


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"state": "forged"}, "state is not"),
        ({"state": None}, "state is not"),
        ({"iss": None}, "lacks the `iss`"),
        ({"iss": "https://login.test/"}, "came from the issuer"),
        ({"iss": "https://other.test", "error": "believe_me"}, "came from the issuer 'https://other.test'"),
        ({"code": None, "error": "access_denied", "error_description": "No\x1b"}, r"access_denied: No\ufffd"),
    ],
)
async def test_a_bad_redirect_buys_no_token(world, change, cause):
    def authorize(url):
        back = httpx.URL(world.issuer.approve(url))
        return str(back.copy_with(params={k: v for k, v in (dict(back.params) | change).items() if v}))

    with pytest.raises(AuthError, match=cause):
        await world.whoami(world.oauth(authorize=authorize))
    assert (len(world.issuer.logins), world.issuer.grants) == (1, [])


async def test_a_client_id_metadata_document_is_preferred_to_registering(world):
    document = "https://app.test/client.json"
    world.issuer.metadata["client_id_metadata_document_supported"] = True
    world.issuer.clients[document] = {"redirect_uris": ["https://app.test/back"]}
    await world.whoami(world.oauth(client_metadata_url=document, redirect_uri="https://app.test/back"))
    assert list(world.issuer.clients) == [document]


@pytest.mark.parametrize("method", ["client_secret_basic", "client_secret_post"])
async def test_a_registered_client_presents_its_secret_as_the_issuer_asks(world, method):
    world.issuer.metadata["token_endpoint_auth_methods_supported"] = [method]
    world.issuer.clients["a:b"] = {"client_secret": "p +%é", "redirect_uris": ["https://app.test/back"]}
    client = {"client_id": "a:b", "client_secret": "p +%é", "redirect_uri": "https://app.test/back"}
    await world.whoami(world.oauth(issuer=world.issuer.url, **client))
    [request] = [request for request in world.requests if request.url.path == "/token"]
    assert ("authorization" in request.headers) == (method == "client_secret_basic")


def move(world):
    world.issuer = Issuer("https://new.test")
    world.metadata["authorization_servers"] = [world.issuer.url]


async def test_a_new_issuer_sees_nothing_of_the_old_one(world):
    auth = world.oauth(authorize=lambda url: world.issuer.approve(url))
    await world.whoami(auth)
    old = world.issuer
    move(world)
    await world.whoami(auth)
    assert [form["grant_type"] for form in old.grants + world.issuer.grants] == ["authorization_code"] * 2
    assert world.issuer.grants[0]["client_id"] not in old.clients


@pytest.mark.parametrize("pin", [{}, {"issuer": "https://login.test"}])
async def test_a_registered_client_does_not_follow_the_server_to_a_new_issuer(world, pin):
    world.issuer.clients["app"] = {"redirect_uris": ["https://app.test/back"]}
    auth = world.oauth(client_id="app", redirect_uri="https://app.test/back", **pin)
    await world.whoami(auth)
    move(world)
    with pytest.raises(AuthError, match=r"our credentials are for https://login\.test"):
        await world.whoami(auth)
    assert not any("new.test" in url for url in world.visited())


async def test_a_forgotten_registration_is_not_tried_for_ever(world):
    auth = world.oauth()
    await world.whoami(auth)
    world.revoke()
    world.issuer.clients.clear()
    assert await world.whoami(auth) == "ada"


@pytest.mark.parametrize(
    ("challenged", "own", "asked"),
    [("", [], "a b offline_access"), ("c", [], "c offline_access"), ("c", ["d"], "d c offline_access")],
)
async def test_which_scopes_are_asked_for(world, challenged, own, asked):
    world.metadata["scopes_supported"] = ["a", "b"]
    world.issuer.metadata["scopes_supported"] = ["offline_access"]
    world.challenge += f', scope="{challenged}"'
    await world.whoami(world.oauth(scopes=own))
    assert world.issuer.logins[0]["scope"] == asked
    assert world.issuer.logins[0]["prompt"] == "consent"  # Or OpenID Connect ignores offline_access.


async def test_step_up_keeps_earlier_scopes_and_the_client(world):
    async with world.session(world.oauth(scopes="read")) as session:
        await session.call_tool("needs", {"scopes": "write"})
    assert [login["scope"] for login in world.issuer.logins] == ["read", "read write"]
    assert len(world.issuer.clients) == 1


async def test_a_client_registers_for_the_scopes_that_it_asks_for(world):
    world.issuer.limits_scopes = True
    async with world.session(world.oauth(scopes="read")) as session:
        await session.call_tool("needs", {"scopes": "write"})
    assert [client["scope"] for client in world.issuer.clients.values()] == ["read", "read write"]


async def test_a_step_up_that_the_user_denies_is_not_put_to_them_again_at_once(world, autojump_clock):
    def authorize(url):
        return world.issuer.approve(url) + ("&error=access_denied" if "admin" in url else "")

    async with world.session(world.oauth(authorize=authorize)) as session:
        for pause, logins in (0, 2), (1, 2), (60, 3):
            await trio.sleep(pause)
            with pytest.raises(AuthError, match=r"access_denied|not granted"):
                await session.call_tool("needs", {"scopes": "admin"})
            assert len(world.issuer.logins) == logins
        await session.call_tool("needs", {"scopes": "write"})


async def test_a_scope_is_asked_for_again_after_a_narrower_login(world):
    async with world.session(auth := world.oauth()) as session:
        await session.call_tool("needs", {"scopes": "write"})
        await auth.login(world.url, http_client=world.client)
        await session.call_tool("needs", {"scopes": "write"})


async def test_an_explicit_login_reaches_the_server_as_a_session_would(world, caplog):
    caplog.set_level(logging.DEBUG)
    world.challenge += ', scope="read"'
    world.routes[f"{world.url}?key=hush"] = answer(307, headers={"location": f"{world.url}/"})
    await world.oauth().login(f"{world.url}?key=hush", http_client=world.client)
    assert world.issuer.logins[0]["scope"] == "read"
    assert "hush" not in caplog.text


async def test_parallel_calls_each_get_their_scope(world):
    async with world.session(world.oauth()) as session, trio.open_nursery() as nursery:
        for scope in "abcdef":
            nursery.start_soon(session.call_tool, "needs", {"scopes": scope})
    assert sorted(world.issuer.logins[-1]["scope"].split()) == list("abcdef")


async def test_a_scope_that_is_withheld_is_asked_for_once(world):
    world.issuer.withheld = {"admin"}
    async with world.session(world.oauth()) as session:
        for _ in range(3):
            with pytest.raises(AuthError, match=r"scopes that were not granted \(admin\)"):
                await session.call_tool("needs", {"scopes": "admin"})
        assert (await session.call_tool("whoami")).text == "ada"
    assert len(world.issuer.logins) == 2


async def test_ever_new_demands_end(world):
    def demand(request):
        challenge = f'{world.challenge}, error="insufficient_scope", scope="s{len(world.requests)}"'
        return httpx.Response(403, headers={"www-authenticate": challenge})

    world.routes[world.url] = demand
    with pytest.raises(AuthError, match="not granted"):
        await world.whoami(world.oauth())
    assert len(world.issuer.logins) == 3


async def test_a_plain_403_starts_no_login(world):
    world.routes[world.url] = answer(403, text="Not from this country")
    with pytest.raises(HttpStatusError, match="Not from this country"):
        await world.whoami(world.oauth())
    assert not world.issuer.logins


async def test_a_server_that_refuses_fresh_tokens_causes_no_storm_of_logins(world):
    world.routes[world.url] = answer(401, headers={"www-authenticate": world.challenge})
    auth = world.oauth()
    for _ in range(3):
        with pytest.raises(AuthError, match="refuses the token"):
            await world.whoami(auth)
    assert len(world.issuer.logins) == 1


async def test_logging_in_takes_no_time_from_any_timeout(world, autojump_clock):
    async def dawdle(url):
        await trio.sleep(200)
        return world.issuer.approve(url)

    async with world.session(world.oauth(authorize=dawdle), timeout=5) as session:
        assert session.protocol_version == "2026-07-28"
        async with trio.open_nursery() as nursery:
            for _ in range(5):
                nursery.start_soon(session.call_tool, "needs", {"scopes": "write"})
    assert len(world.issuer.logins) == 2


async def test_waiting_calls_share_one_login_that_runs_out_of_time(world, autojump_clock):
    pages = []

    async def authorize(url):
        pages.append(url)
        return world.issuer.approve(url) if len(pages) == 1 else await trio.sleep_forever()

    async def call(session):
        with pytest.raises(AuthError, match="not finished in 300 s"):
            await session.call_tool("needs", {"scopes": "write"})

    async with world.session(world.oauth(authorize=authorize)) as session, trio.open_nursery() as nursery:
        for _ in range(5):
            nursery.start_soon(call, session)
    assert len(pages) == 2


async def test_a_stored_login_is_used_without_ever_asking(world):
    store = MemoryStore()
    with pytest.raises(LoginRequired, match=r"https://mcp\.test/mcp needs a login"):
        await world.whoami(OAuth(store=store, interactive=False))
    await world.oauth(store=store).login(world.url, http_client=world.client)
    world.revoke()
    async with world.session(OAuth(store=store, interactive=False)) as session:
        with pytest.raises(LoginRequired, match=r"more scopes \(write\)"):
            await session.call_tool("needs", {"scopes": "write"})
    assert (len(world.issuer.logins), world.issuer.count("refresh_token")) == (1, 1)


async def test_an_explicit_login_replaces_the_user(world):
    auth = world.oauth()
    await world.whoami(auth)
    world.issuer.user = "grace"
    await auth.login(world.url, http_client=world.client)
    assert await world.whoami(auth) == "grace"


async def test_the_system_browser_returns_to_a_loopback_port(world, monkeypatch, capsys):
    def browser(url):
        back = httpx.URL(world.issuer.approve(url))
        with socket.create_connection((back.host, back.port)), httpx.Client(trust_env=False) as client:
            assert client.get(back.copy_with(path="/favicon.ico", query=None)).status_code == 404
            assert client.get(back.copy_merge_params({"state": "forged", "code": "x"})).status_code == 404
            assert "close this tab" in client.get(back).text

    monkeypatch.setattr(webbrowser, "open", browser)
    async with world.session(OAuth()) as session:
        await session.call_tool("needs", {"scopes": "write"})
    assert len(world.issuer.clients) == 1
    assert "https://login.test/authorize?" in capsys.readouterr().err
    with pytest.raises(OSError, match="all attempts"):
        await trio.open_tcp_stream("127.0.0.1", httpx.URL(world.issuer.logins[0]["redirect_uri"]).port)


async def test_a_busy_redirect_port_is_named(world):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        uri = f"http://localhost:{taken.getsockname()[1]}/back"
        with pytest.raises(AuthError, match=f"cannot listen at {uri}"):
            await world.whoami(OAuth(redirect_uri=uri))


@pytest.mark.parametrize("library", [httpx, httpx2])
async def test_the_users_own_client_carries_the_login_without_its_headers(library):
    async with serving() as issuer, serving(lambda url: World(f"{url}/mcp", issuer.url).handle) as handle:
        world, seen = handle.__self__, []
        world.issuer = issuer

        async def record(request):
            seen.append((request.url.path, "x-api-key" in request.headers))

        options = {"headers": {"x-api-key": "k"}, "event_hooks": {"request": [record]}, "trust_env": False}
        async with library.AsyncClient(**options) as client:
            target = Http(world.url, auth=OAuth(open_browser=browse), http_client=client)
            async with open_mcp_session(target) as session:
                assert (await session.call_tool("whoami")).text == "ada"
    assert ("/token", False) in seen


async def test_secrets_stay_out_of_errors_logs_and_reprs(world, caplog):
    caplog.set_level(logging.DEBUG)
    store = MemoryStore()
    auth = world.oauth(store=store)
    await world.whoami(auth)
    login = await store.load(world.url)
    world.revoke()

    def quote(request):
        return httpx.Response(500, json={"error": "x", "error_description": request.content.decode()})

    world.routes["https://login.test/token"] = quote
    with pytest.raises(AuthError, match=r"refresh_token=\.\.\.") as caught:
        await world.whoami(auth)
    text = f"{caught.value!r} {caplog.text} {login!r} {auth!r} {store!r}"
    assert login.access_token not in text
    assert login.refresh_token not in text


async def test_a_token_that_would_break_out_of_its_header_is_refused_unquoted(world):
    world.routes["https://login.test/token"] = answer(json={"access_token": "hush\r\nx: y"})
    with pytest.raises(AuthError, match="does not fit in a header") as caught:
        await world.whoami(world.oauth())
    assert "hush" not in str(caught.value)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"client_id": "a", "client_secret": "b"}, "issuer"),
        ({"issuer": "login.test"}, "not an http or https URL"),
        ({"client_metadata_url": "https://app.test"}, "with a path"),
        ({"redirect_uri": "https://app.test/back"}, "authorize="),
        ({"redirect_uri": "http://app.test/back", "authorize": print}, "loopback"),
        ({"redirect_uri": "app://back", "authorize": print}, "https"),
    ],
)
def test_bad_options(options, cause):
    with pytest.raises(ValueError, match=cause):
        OAuth(**options)
