"""Signing in to a remote server with OAuth 2.1. Only commands import this."""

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
from mcpd.transports.remote.token_store import SignIn, TokenStore

_PATIENCE = 600  # for the person
_OFFLINE = "offline_access"  # without it, an OpenID issuer gives no refresh token


async def sign_in(
    server: RemoteServer,
    safe: TokenStore,
    more: Sequence[str],
    port: int | None,
    show: Callable[[str], None],
) -> SignIn:
    """`show` gets the address for the browser. An earlier sign-in stays until this one is done."""
    earlier = await safe.load()
    authority = await discover(server)
    if earlier and earlier.issuer != authority.issuer:
        if earlier.client.id == server.unit.oauth.client_id:
            fix = f"if its client_id belongs there, run `mcpd logout {server.name}` first"
            raise DeniedError(
                f"its issuer was {earlier.issuer}, and is {authority.issuer}; fix: {fix}"
            )
        earlier = None
    scopes = _scopes(authority, server.unit.oauth.scopes, more, earlier.scopes if earlier else ())
    metadata, pkce = authority.metadata, PKCEParameters.generate()
    async with listening(port or server.unit.oauth.port) as callback:
        client = await client_for(server, metadata, callback.url, scopes)
        query = {
            "response_type": "code",
            "client_id": client.id,
            "redirect_uri": callback.url,
            "state": callback.state,
            "code_challenge": pkce.code_challenge,
            "code_challenge_method": "S256",
            "resource": authority.resource,
            **({"scope": " ".join(scopes)} if scopes else {}),
        }
        show(str(httpx2.URL(str(metadata.authorization_endpoint)).copy_merge_params(query)))
        code = await _code(callback, authority)
    empty = SignIn(
        server.unit.url or "",
        authority.resource,
        authority.issuer,
        str(metadata.token_endpoint),
        str(metadata.revocation_endpoint) if metadata.revocation_endpoint else None,
        client,
        tuple(scopes),
    )
    grant = await token_store.obtain(
        server.web,
        empty,
        server.secret_of(client),
        grant_type="authorization_code",
        code=code,
        code_verifier=pkce.code_verifier,
        redirect_uri=callback.url,
    )
    async with safe.locked():
        await safe.save(grant)
    return grant


def _scopes(
    authority: Issuer, own: Sequence[str], more: Sequence[str], earlier: Sequence[str]
) -> list[str]:
    """Those held before are asked for again, so that gaining one right loses no other."""
    basis = own or [*authority.challenged, *more] or authority.supported
    scopes = [*earlier, *basis, *more]
    if scopes and _OFFLINE in (authority.metadata.scopes_supported or ()):
        scopes.append(_OFFLINE)
    return list(dict.fromkeys(scopes))


async def _code(callback: Callback, authority: Issuer) -> str:
    with trio.move_on_after(_PATIENCE) as patience:
        answer = await callback.answer()
    if patience.cancelled_caught:
        raise DeniedError(f"the browser did not come back within {_PATIENCE // 60} minutes")
    try:
        validate_authorization_response_iss(answer.get("iss"), authority.metadata)
    except OAuthFlowError:
        raise DeniedError(f"the answer does not show that it is from {authority.issuer}") from None
    if "error" in answer or not answer.get("code"):
        said = ": ".join(filter(None, map(answer.get, ("error", "error_description"))))
        raise DeniedError(
            f"{authority.issuer} refused it: {one_line(said, 300) or 'it gave no code'}"
        )
    return answer["code"]
