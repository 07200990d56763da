"""From a server's URL to its authorization server: RFC 9728, RFC 8414 and OpenID Connect Discovery."""

from collections.abc import Iterable, Mapping
from typing import TypeVar

from msgspec import Struct

from .._protocol.headers import VERSION_HEADER
from ._addresses import canonical, origin, parse_url, shown
from ._errors import AuthError
from ._web import Web

T = TypeVar("T")


class ResourceMetadata(Struct):
    resource: str
    authorization_servers: list[str] = []
    scopes_supported: list[str] = []
    dpop_bound_access_tokens_required: bool = False


class IssuerMetadata(Struct):
    issuer: str
    token_endpoint: str | None = None
    authorization_endpoint: str | None = None
    registration_endpoint: str | None = None
    jwks_uri: str | None = None
    scopes_supported: list[str] = []
    code_challenge_methods_supported: list[str] = []
    token_endpoint_auth_methods_supported: list[str] = []
    authorization_response_iss_parameter_supported: bool = False
    client_id_metadata_document_supported: bool = False

    def require_token_endpoint(self) -> str:
        if self.token_endpoint is None:
            raise AuthError(f"the metadata of {shown(self.issuer)} names no token endpoint")
        return self.token_endpoint


def same_issuer(one: str, other: str) -> bool:
    """A final slash does not change where an issuer's metadata is, and deployments differ on it."""
    return one.removesuffix("/") == other.removesuffix("/")


async def discover(
    web: Web, url: str, named: str | None, issuer: str | None, preferred: str | None
) -> tuple[ResourceMetadata, IssuerMetadata]:
    """The metadata for the server at the canonical `url`, whose challenge `named` a place to look.

    Of its authorization servers, only `issuer` will do, if given. Otherwise `preferred` comes first.
    """
    root, path = _split(url)
    well_known = f"{root}/.well-known/oauth-protected-resource"
    resource = await _first(web, [named] if named else [well_known + path, well_known], ResourceMetadata)
    if resource is None:
        if named:
            raise AuthError(f"{shown(url)} names {shown(named)}, which holds no resource metadata")
        if issuer:
            return ResourceMetadata(url), await require_issuer(web, issuer)
        # Revision 2025-03-26 has no resource metadata: the server is its own issuer, with fixed paths.
        found = await _find_issuer(web, root, {VERSION_HEADER: "2025-03-26"})
        return ResourceMetadata(url), found or IssuerMetadata(
            root, f"{root}/token", f"{root}/authorize", f"{root}/register", None, [], ["S256"]
        )
    # Or a server could have us fetch, and hand over, a token for another.
    if not f"{url}/".startswith(f"{canonical(resource.resource)}/"):
        raise AuthError(f"the metadata of {shown(url)} is for another resource, {shown(resource.resource)}")
    offered = resource.authorization_servers
    known = [name for name in offered if same_issuer(name, issuer or preferred or "")]
    if issuer and offered and not known:
        raise AuthError(f"{shown(url)} uses {shown(offered[0])}, but our credentials are for {shown(issuer)}")
    chosen = issuer or next(iter(known or offered), None)
    if chosen is None:
        raise AuthError(f"the metadata of {shown(url)} names no authorization server")
    return resource, await require_issuer(web, chosen)


async def require_issuer(web: Web, issuer: str) -> IssuerMetadata:
    metadata = await _find_issuer(web, issuer)
    if metadata is None:
        raise AuthError(f"found no OAuth or OpenID metadata for {shown(issuer)}")
    return metadata


async def _find_issuer(web: Web, issuer: str, headers: Mapping[str, str] = {}) -> IssuerMetadata | None:
    root, path = _split(canonical(issuer))
    places = [
        f"{root}/.well-known/oauth-authorization-server{path}",
        f"{root}/.well-known/openid-configuration{path}",
        f"{root}{path}/.well-known/openid-configuration",
    ]
    metadata = await _first(web, places, IssuerMetadata, headers)
    if metadata and not same_issuer(metadata.issuer, issuer):
        raise AuthError(f"the metadata of {shown(issuer)} is for another issuer, {shown(metadata.issuer)}")
    return metadata


def _split(url: str) -> tuple[str, str]:
    root = origin(parse_url(url))
    return root, url.removeprefix(root)


async def _first(web: Web, places: Iterable[str], type: type[T], headers: Mapping[str, str] = {}) -> T | None:
    """The first document found. An outage is an error: taken for absence, it would change the issuer."""
    failure = None
    for place in dict.fromkeys(places):
        reply = await web.get(place, headers)
        if reply.is_transient:
            failure = AuthError(f"{shown(place)} answered HTTP {reply.status}", transient=True)
        elif reply.status == 200 and reply.body.lstrip().startswith(b"{"):  # Many sites give any path a page.
            try:
                return reply.parse(type, "metadata")
            except AuthError as error:
                failure = error
    if failure:
        raise failure
    return None
