"""This module signs in to a remote server with OAuth 2.1. Only commands import it."""

from collections.abc import Callable, Sequence

import httpx2
import trio
from mcp.client.auth import OAuthFlowError, PKCEParameters
from mcp.client.auth.utils import validate_authorization_response_iss

from mcpd.base.text import one_line
from mcpd.transports.remote import token_store
from mcpd.transports.remote.callback import Callback, listening
from mcpd.transports.remote.discovery import Issuer, client_for, discover
from mcpd.transports.remote.errors import DeniedError
from mcpd.transports.remote.server import RemoteServer
from mcpd.transports.remote.token_store import StoredSignIn, TokenStore

_BROWSER_TIMEOUT = 600
_OFFLINE = "offline_access"  # Without this scope, an OpenID issuer gives no refresh token.


async def sign_in(
    server: RemoteServer,
    tokens: TokenStore,
    more: Sequence[str],
    port: int | None,
    show: Callable[[str], None],
) -> StoredSignIn:
    """`show` gets the address for the browser. An earlier sign-in stays until this one is done."""
    earlier = await tokens.load()
    issuer = await discover(server)
    if earlier and earlier.issuer != issuer.url:
        if earlier.client.id == server.unit.oauth.client_id:
            fix = f"if its client_id belongs there, run `mcpd logout {server.name}` first"
            raise DeniedError(f"its issuer was {earlier.issuer}, and is {issuer.url}", fix)
        earlier = None
    scopes = _scopes(issuer, server.unit.oauth.scopes, more, earlier.scopes if earlier else ())
    metadata = issuer.metadata
    pkce = PKCEParameters.generate()
    async with listening(port or server.unit.oauth.port) as callback:
        client = await client_for(server, metadata, callback.url, scopes)
        query = {
            "response_type": "code",
            "client_id": client.id,
            "redirect_uri": callback.url,
            "state": callback.state,
            "code_challenge": pkce.code_challenge,
            "code_challenge_method": "S256",
            "resource": issuer.resource,
        }
        if scopes:
            query["scope"] = " ".join(scopes)
        show(str(httpx2.URL(str(metadata.authorization_endpoint)).copy_merge_params(query)))
        code = await _code(callback, issuer)
    empty = StoredSignIn(
        server.unit.url or "",
        issuer.resource,
        issuer.url,
        str(metadata.token_endpoint),
        str(metadata.revocation_endpoint) if metadata.revocation_endpoint else None,
        client,
        tuple(scopes),
    )
    signed_in = await token_store.obtain(
        server.http,
        empty,
        server.secret_of(client),
        grant_type="authorization_code",
        code=code,
        code_verifier=pkce.code_verifier,
        redirect_uri=callback.url,
    )
    async with tokens.locked():
        await tokens.save(signed_in)
    return signed_in


def _scopes(
    issuer: Issuer, own: Sequence[str], more: Sequence[str], earlier: Sequence[str]
) -> list[str]:
    """Ask for the earlier scopes again, so that gaining one right loses no other."""
    basis = own or [*issuer.challenged, *more] or issuer.supported
    scopes = [*earlier, *basis, *more]
    if scopes and _OFFLINE in (issuer.metadata.scopes_supported or ()):
        scopes.append(_OFFLINE)
    return list(dict.fromkeys(scopes))


async def _code(callback: Callback, issuer: Issuer) -> str:
    with trio.move_on_after(_BROWSER_TIMEOUT) as timeout:
        answer = await callback.answer()
    if timeout.cancelled_caught:
        raise DeniedError(f"the browser did not come back within {_BROWSER_TIMEOUT // 60} minutes")
    try:
        validate_authorization_response_iss(answer.get("iss"), issuer.metadata)
    except OAuthFlowError:
        raise DeniedError(f"the answer does not show that it is from {issuer.url}") from None
    if "error" in answer or not answer.get("code"):
        said = ": ".join(filter(None, map(answer.get, ("error", "error_description"))))
        reason = one_line(said, 300) or "it gave no code"
        raise DeniedError(f"{issuer.url} refused it: {reason}")
    return answer["code"]
