"""Flows without a user, and DPoP."""

import httpx
import pytest
import trio
from joserfc import jwk, jwt

from tests.auth.issuer import Issuer, new_key
from trio_mcp import Http, open_mcp_group
from trio_mcp.auth import AuthError, ClientCredentials, EnterpriseAuth, FileStore, JwtBearer, OAuth

ISSUER = "https://login.test"


async def test_client_credentials_are_presented_again_when_the_token_expires(world, age):
    world.issuer.clients["job"] = {"client_secret": "hush"}
    auth = ClientCredentials(issuer=ISSUER, client_id="job", client_secret="hush", scopes=["read"])
    async with world.session(auth) as session:
        age(4000)
        await session.call_tool("needs", {"scopes": "write"})
    assert [form["scope"] for form in world.issuer.grants] == ["read", "read", "read write"]
    assert world.issuer.count("client_credentials") == 3


async def test_a_secret_goes_only_to_its_issuer(world):
    auth = ClientCredentials(issuer="https://ours.test", client_id="job", client_secret="hush")
    with pytest.raises(AuthError, match=r"uses https://login\.test, but our credentials are for"):
        await world.whoami(auth)
    assert not world.issuer.grants


async def test_a_wrong_secret_is_tried_once(world):
    with pytest.raises(
        AuthError, match=r"client_credentials grant with HTTP 401 \(invalid_client\)"
    ) as caught:
        await world.whoami(ClientCredentials(issuer=ISSUER, client_id="job", client_secret="hush"))
    assert (caught.value.code, len(world.issuer.grants)) == ("invalid_client", 1)


@pytest.mark.parametrize(
    ("kind", "size", "algorithm"),
    [("EC", "P-384", "ES384"), ("RSA", 2048, "RS256"), ("OKP", "Ed25519", "Ed25519")],
)
async def test_a_private_key_signs_for_the_issuer(world, kind, size, algorithm):
    world.issuer.clients["job"] = {}
    key = jwk.generate_key(kind, size)
    for form in key.as_pem(private=True).decode().replace("\n", "\r\n"), key.as_dict(private=True):
        await world.whoami(ClientCredentials(issuer=ISSUER, client_id="job", private_key=form, key_id="k1"))
        token = jwt.decode(world.issuer.grants[-1]["client_assertion"], key, [algorithm])
        assert (token.claims["aud"], token.claims["sub"], token.header["kid"]) == (ISSUER, "job", "k1")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "needs a client_secret or a private_key"),
        ({"private_key": "key.pem"}, "must be a private"),
        ({"private_key": new_key().as_pem(private=False)}, "must be a private"),
        (
            {"private_key": new_key().as_pem(private=True), "algorithm": "RS256"},
            "signs with ES256, not RS256",
        ),
    ],
)
def test_bad_credentials(options, cause):
    with pytest.raises(ValueError, match=cause):
        ClientCredentials(issuer=ISSUER, client_id="job", **options)


async def test_a_workload_presents_its_current_assertion(world):
    world.issuer.clients["job"] = {}
    auth = JwtBearer(iter(["first\n", "second\n"]).__next__, issuer=ISSUER, client_id="job")
    await world.whoami(auth)
    world.revoke()
    await world.whoami(auth)
    assert [form["assertion"] for form in world.issuer.grants] == ["first", "second"]


async def test_the_id_token_goes_to_the_identity_provider_only(world):
    provider = Issuer("https://idp.test")
    provider.clients["app"] = {}
    world.issuer.clients["job"] = {"client_secret": "hush"}
    world.routes = {
        f"{provider.url}/{p}": provider for p in ("token", ".well-known/oauth-authorization-server")
    }
    client = {"issuer": ISSUER, "client_id": "job", "client_secret": "hush"}
    await world.whoami(EnterpriseAuth("id-token", idp_issuer=provider.url, idp_client_id="app", **client))
    [exchange], [grant] = provider.grants, world.issuer.grants
    assert (exchange["subject_token"], exchange["audience"]) == ("id-token", ISSUER)
    assert grant["assertion"] == provider.issued[0]
    assert "id-token" not in grant.values()


async def test_nothing_but_an_identity_assertion_is_passed_on(world):
    provider = Issuer("https://idp.test")
    world.routes[f"{provider.url}/.well-known/oauth-authorization-server"] = provider
    world.routes[f"{provider.url}/token"] = lambda request: httpx.Response(200, json={"access_token": "own"})
    with pytest.raises(AuthError, match="no identity assertion"):
        await world.whoami(EnterpriseAuth("id", idp_issuer=provider.url, idp_client_id="app", issuer=ISSUER))
    assert not world.issuer.grants


@pytest.mark.parametrize("user", [False, True])
async def test_a_group_outlasts_an_outage_of_the_issuer_but_opens_no_second_tab(world, autojump_clock, user):
    world.issuer.clients["job"] = {"client_secret": "hush"}
    world.routes[f"{ISSUER}/token"] = lambda request: httpx.Response(503)
    auth = world.oauth() if user else ClientCredentials(issuer=ISSUER, client_id="job", client_secret="hush")
    async with open_mcp_group({"a": Http(world.url, auth=auth, http_client=world.client)}) as group:
        assert "HTTP 503" in str(group.failures["a"])
        world.routes.clear()
        await trio.sleep(10)
        assert list(group.sessions) == ([] if user else ["a"])


async def test_dpop_with_nonces_across_a_restart_and_a_refresh(world, tmp_path):
    world.metadata["dpop_bound_access_tokens_required"] = True
    world.nonce, world.issuer.nonce = "server-1", "issuer-1"
    store = FileStore(tmp_path / "tokens.json")
    await world.whoami(world.oauth(store=store))
    world.revoke()
    async with world.session(OAuth(store=store, interactive=False)) as session:
        world.nonce = "server-2"
        assert (await session.call_tool("whoami")).text == "ada"
    proofs = [request.headers["dpop"] for request in world.requests if "dpop" in request.headers]
    assert len(set(proofs)) == len(proofs) > 6
    assert world.issuer.count("refresh_token") == 1


async def test_endless_demands_for_a_nonce_end(world):
    def demand(request):
        headers = {"www-authenticate": 'DPoP error="use_dpop_nonce"', "dpop-nonce": str(len(world.requests))}
        return httpx.Response(401, headers=headers)

    async with world.session(world.oauth(dpop=True)) as session:
        world.routes[world.url] = demand
        with pytest.raises(AuthError, match="use_dpop_nonce"):
            await session.call_tool("whoami")
