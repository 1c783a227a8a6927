"""What a token endpoint's refusal means, and who must act on it.

The endpoint's own words go only to the log, without secrets: they name tenants and hosts, and may quote the request.
"""

import base64
import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from yarl import URL

from gateway.config.credentials import ClientCredentials, OAuthClient, OnBehalfOf
from gateway.protocol.errors import GatewayError, Problem

if TYPE_CHECKING:
    from gateway.outbound.fetching import Fetched

ENTRA_TOKEN_PATH = re.compile(r"/([^/]+)/oauth2(/v2\.0)?/token")
RETRY_SECONDS = 2
MAX_RETRY_SECONDS = 300
# In base64 this is 4 KiB, which still fits in a `WWW-Authenticate` header.
_MAX_CLAIMS_BYTES = 3072
# Entra ID's AADSTS numbers.
_NO_CONSENT = 65001
_EXPIRED_ASSERTION = 500133
# What each error asks of the operator. RFC 6749 5.2, RFC 8707 and RFC 8693 define them.
_REMEDIES = {
    "invalid_client": "check `client_id`, any `key_id`, and that the secret, certificate or assertion is current",
    "unauthorized_client": "check `client_id` and its secret, and that the client may use this grant",
    "unsupported_grant_type": "check `type`: this endpoint does not offer that grant",
    "invalid_scope": "check `scope`",
    "invalid_target": "check `audience` and `resource`",
    "invalid_resource": "check `scope` and `resource`",
}
# Keycloak reports a wrong client setup with the same codes as a bad user token. Only the description differs.
_KEYCLOAK_REMEDIES = {
    "exchange is not enabled": "switch on Standard Token Exchange for the gateway's client",
    "not allowed to exchange": "permit the gateway's client to exchange tokens for this audience",
    "audience not available": "check `audience`, and that a scope of the gateway's client adds it",
    "audience not found": "check `audience`",
}


def own_fault(cause: str, remedy: str) -> GatewayError:
    message = "The gateway could not get a token for this agent. Its operator must check the agent's credentials."
    return GatewayError(Problem.CREDENTIAL_FAILED, message, cause=cause, remedy=remedy)


def unreachable(cause: str, remedy: str, retry_after: int | None = None) -> GatewayError:
    message = "The service that issues this agent's tokens is not answering. Try again shortly."
    return GatewayError(Problem.UNAVAILABLE, message, cause=cause, remedy=remedy, retry_after=_wait(retry_after))


def refusal(config: OAuthClient, reply: "Fetched", caller: dict[str, Any], secrets: Iterable[str]) -> GatewayError:
    """`caller` holds the claims of the token that was to be traded."""
    error = str(reply.document.get("error", ""))
    cause = f"{config.token_url} answered HTTP {reply.status}{_explanation(reply.document, secrets)}"
    if reply.status == 429:
        message = "The service that issues this agent's tokens is limiting the gateway. Try again later."
        return GatewayError(Problem.UPSTREAM_RATE_LIMITED, message, cause=cause, retry_after=_wait(reply.retry_after))
    if reply.status >= 500 or error == "temporarily_unavailable":
        return unreachable(cause, "check the issuer's health", reply.retry_after)
    description = str(reply.document.get("error_description")).lower()
    for words, remedy in _KEYCLOAK_REMEDIES.items():
        if words in description:
            return own_fault(cause, remedy)
    own = own_fault(cause, _REMEDIES.get(error, "check `token_url` and the client registered there"))
    if error in ("", "invalid_client") or isinstance(config, ClientCredentials):
        return own
    return _callers_fault(config, reply.document, caller, cause) or own


def _callers_fault(
    config: OAuthClient, document: dict[str, Any], caller: dict[str, Any], cause: str
) -> GatewayError | None:
    def tell(problem: Problem, error: str, message: str, **more: str) -> GatewayError:
        challenge = {"error": error, "error_description": message, **more}
        # The claims are repeated in the body, for callers whose SDK hides the response's headers.
        facts = {"claims": more["claims"]} if "claims" in more else {}
        return GatewayError(problem, message, cause=cause, challenge=challenge, facts=facts)

    error, claims = str(document["error"]), document.get("claims")
    codes = listed if isinstance(listed := document.get("error_codes"), list) else []
    entra = isinstance(config, OnBehalfOf)
    if _NO_CONSENT in codes or "consent_required" in (error, document.get("suberror")):
        message = (
            f"The gateway's application {config.client_id} has no consent to use this agent for the user. "
            f"An administrator must grant it {config.scope or 'access'}."
        )
        return tell(Problem.FORBIDDEN, "insufficient_scope", message)
    if isinstance(claims, str) and 0 < len(claims.encode()) <= _MAX_CLAIMS_BYTES:
        message = "The user must sign in again to meet an access policy. Ask for a token with the challenge's claims."
        encoded = base64.b64encode(claims.encode()).decode()
        return tell(Problem.UNAUTHENTICATED, "insufficient_claims", message, claims=encoded, **_authority(config))
    if error == "interaction_required" or _EXPIRED_ASSERTION in codes:
        return tell(Problem.UNAUTHENTICATED, "invalid_token", "The token can no longer be exchanged. Sign in again.")
    # Only a user's token from Entra ID has `scp`.
    if entra and "tid" in caller and "scp" not in caller:
        message = "This agent acts for a signed-in user, and the token is an application's. Send a user's token."
        return tell(Problem.FORBIDDEN, "insufficient_scope", message)
    # RFC 8693 2.2.2 reports an unacceptable subject token as `invalid_request`.
    if error in ("invalid_grant", "invalid_token", "access_denied") or (error == "invalid_request" and not entra):
        message = (
            "The issuer refused to exchange the token for this agent. "
            f"Send a user's token that was issued for the gateway's application {config.client_id}."
        )
        return tell(Problem.FORBIDDEN, "insufficient_scope", message)
    return None


def _authority(config: OAuthClient) -> dict[str, str]:
    """Where Entra ID's claims challenge sends the user. Its realm is the tenant, or empty for a shared endpoint."""
    url = URL(config.token_url)
    match = ENTRA_TOKEN_PATH.fullmatch(url.path)
    if not match:
        return {}
    realm = "" if match[1] in ("common", "organizations") else match[1]
    return {"realm": realm, "authorization_uri": str(url.parent / "authorize")}


def _explanation(document: dict[str, Any], secrets: Iterable[str]) -> str:
    words = " ".join(str(document[key]) for key in ("error", "correlation_id", "error_description") if key in document)
    return f" ({without_secrets(words, secrets)})" if words else ""


def without_secrets(words: str, secrets: Iterable[str] = ()) -> str:
    """An issuer's own words, as one short line for the log."""
    for secret in filter(None, secrets):
        words = words.replace(secret, "[hidden]")
    # The first pattern finds a token that is encoded or quoted in part. The second finds a URL's user and password.
    return " ".join(re.sub(r"[\w+=%~-]{40,}|(?<=://)[^\s/]+(?=@)", "[hidden]", words).split())[:400]


def _wait(retry_after: int | None) -> int:
    return min(retry_after or RETRY_SECONDS, MAX_RETRY_SECONDS)
