"""This module finds the issuer of a server's tokens, and gets an OAuth client id there.

It uses the official SDK, which is far too large for the daemon, so only commands import it.
"""

from typing import NamedTuple

import httpx2
from mcp.client.auth import OAuthRegistrationError, utils
from mcp.shared.auth import OAuthClientMetadata, OAuthMetadata, ProtectedResourceMetadata
from mcp.shared.auth_utils import check_resource_allowed

from mcpd.config.references import references
from mcpd.protocol.capabilities import EVERYTHING
from mcpd.protocol.messages import Message, encode, pack
from mcpd.protocol.revisions import envelope
from mcpd.transports.remote.errors import DeniedError, ExchangeError
from mcpd.transports.remote.mirroring import Mirrors
from mcpd.transports.remote.server import RemoteServer
from mcpd.transports.remote.token_store import OAuthClient, oauth_error

_GRANT_TYPES = ["authorization_code", "refresh_token"]
_WITH_SECRET = "client_secret_basic", "client_secret_post"


class Issuer(NamedTuple):
    """An issuer is what OAuth calls an authorization server."""

    metadata: OAuthMetadata
    resource: str  # Tokens name the server by this.
    challenged: list[str]  # The server asked for these scopes.
    supported: list[str]  # The server lists these scopes.

    @property
    def url(self) -> str:
        return str(self.metadata.issuer)


async def discover(server: RemoteServer) -> Issuer:
    """Raises RemoteError."""
    url = server.url.copy_with(query=None, fragment=None)
    origin = f"{url.scheme}://{url.netloc.decode()}"
    challenge = await _challenge(server)
    described = await _describe_resource(server, challenge, str(url))
    if described and not check_resource_allowed(str(url), str(described.resource)):
        raise DeniedError(f"it asks for tokens that are meant for {described.resource}")
    # Before 2025-06-18 a server described no resource, and was its own issuer.
    issuer = str(described.authorization_servers[0]) if described else origin
    metadata = await _describe_issuer(server, issuer)
    if metadata is None:
        if described or challenge.status_code == 401:
            raise DeniedError(f"{issuer} publishes no OAuth metadata")
        raise DeniedError("it asks for none")
    if not utils.issuers_match(str(metadata.issuer), issuer):
        raise DeniedError(f"the metadata of {issuer} is that of another issuer, {metadata.issuer}")
    if "S256" not in (metadata.code_challenge_methods_supported or ()):
        raise DeniedError(f"{issuer} does not offer PKCE, without which a sign-in can be stolen")
    for endpoint in metadata.authorization_endpoint, metadata.token_endpoint:
        server.http.allowed.rule_for(str(endpoint))
    # The browser and the issuer see the resource, and a path may hold a secret.
    own = origin if references(server.unit.url or "") else str(url)
    return Issuer(
        metadata,
        str(described.resource) if described else own,
        (utils.extract_scope_from_www_auth(challenge) or "").split(),
        (described and described.scopes_supported) or [],
    )


async def _challenge(server: RemoteServer) -> httpx2.Response:
    """Send a request with no token. Unlike `initialize`, this request opens no session."""
    ask = Message(1, "tools/list", pack(_meta=envelope(EVERYTHING)))
    request = server.request("POST", server.url, Mirrors().headers(ask), encode(ask))
    return await server.http.fetch(request, with_body=False)


async def _describe_resource(
    server: RemoteServer, challenge: httpx2.Response, url: str
) -> ProtectedResourceMetadata | None:
    named = utils.extract_resource_metadata_from_www_auth(challenge)
    for place in utils.build_protected_resource_metadata_discovery_urls(named, url):
        found = await utils.handle_protected_resource_response(await _get(server, place))
        if found:
            return found
    return None


async def _describe_issuer(server: RemoteServer, issuer: str) -> OAuthMetadata | None:
    for place in utils.build_oauth_authorization_server_metadata_discovery_urls(issuer, issuer):
        _, found = await utils.handle_auth_metadata_response(await _get(server, place))
        if found:
            return found
    return None


async def _get(server: RemoteServer, url: str) -> httpx2.Response:
    """Raise if the server fails: that is no sign of absence, so it must cause no fallback."""
    server.http.allowed.rule_for(url)
    response = await server.http.fetch(utils.create_oauth_metadata_request(url))
    if response.is_server_error or response.status_code == 429:
        raise ExchangeError(f"{response.url.host} answered with HTTP {response.status_code}")
    return response


async def client_for(
    server: RemoteServer, metadata: OAuthMetadata, redirect: str, scopes: list[str]
) -> OAuthClient:
    """Use the unit's own client id, or else its metadata document, or else register a client."""
    oauth = server.unit.oauth
    offered = metadata.token_endpoint_auth_methods_supported or ()
    with_secret = next((method for method in _WITH_SECRET if method in offered), _WITH_SECRET[0])
    if oauth.client_id:
        return OAuthClient(oauth.client_id, with_secret if oauth.client_secret else "none")
    if oauth.metadata_url and metadata.client_id_metadata_document_supported:
        return OAuthClient(oauth.metadata_url, "none")
    fix = "register a client with it, and give its client_id in [oauth]"
    if metadata.registration_endpoint is None:
        raise DeniedError(f"{metadata.issuer} does not register clients by itself", fix)
    method = "none" if "none" in offered or not offered else with_secret
    wanted = OAuthClientMetadata.model_validate(
        {
            "client_name": "mcpd",
            "redirect_uris": [redirect],
            "grant_types": _GRANT_TYPES,
            "token_endpoint_auth_method": method,
            "scope": " ".join(scopes) or None,
        }
    )
    response = await server.http.fetch(
        utils.create_client_registration_request(metadata, wanted, str(metadata.issuer))
    )
    try:
        given = await utils.handle_registration_response(response)
    except OAuthRegistrationError:
        why = oauth_error(response) or f"HTTP {response.status_code}"
        raise DeniedError(f"{metadata.issuer} did not register mcpd ({why})", fix) from None
    default_method = with_secret if given.client_secret else "none"
    return OAuthClient(
        given.client_id, given.token_endpoint_auth_method or default_method, given.client_secret
    )
