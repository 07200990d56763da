"""The client that the official `auth/` scenarios start. The tool passes the server's URL last."""

import json
import os
import sys

import httpx
import trio

from trio_mcp import Http, open_mcp_session
from trio_mcp.auth import ClientCredentials, EnterpriseAuth, JwtBearer, OAuth


async def browse(url):
    async with httpx.AsyncClient(follow_redirects=True, trust_env=False, verify=False) as browser:
        await browser.get(url)


def issuer_of(url):
    """Credentials come with their issuer's name. These scenarios leave it out, so we look it up."""
    metadata = httpx.get(httpx.URL(url).join("/.well-known/oauth-protected-resource/mcp"), trust_env=False)
    return metadata.json()["authorization_servers"][0]


def choose_auth(scenario, context, url):
    client = {name: context[name] for name in ("client_id", "client_secret", "issuer") if name in context}
    if client and "issuer" not in client:
        client["issuer"] = issuer_of(url)
    match scenario.removeprefix("auth/"):
        case "client-credentials-basic":
            return ClientCredentials(**client)
        case "client-credentials-jwt":
            key = {"private_key": context["private_key_pem"], "algorithm": context["signing_algorithm"]}
            return ClientCredentials(**client, **key)
        case "wif-jwt-bearer":
            return JwtBearer(context["valid_jwt"], **client)
        case "enterprise-managed-authorization":
            provider = {name: context[name] for name in ("idp_issuer", "idp_client_id")}
            return EnterpriseAuth(context["idp_id_token"], **provider, **client)
        case "basic-cimd":
            client["client_metadata_url"] = "https://conformance-test.local/client-metadata.json"
    return OAuth(open_browser=browse, **client)


async def main(url):
    context = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
    auth = choose_auth(os.environ["MCP_CONFORMANCE_SCENARIO"], context, url)
    async with open_mcp_session(Http(url, auth=auth)) as session:
        [tool] = await session.list_tools()
        assert (await session.call_tool(tool.name)).text == "test"


if __name__ == "__main__":
    trio.run(main, sys.argv[-1])
