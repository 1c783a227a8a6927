"""A push notification's two ends: the agent's proof and body, and the headers and body for the webhook."""

import hmac
from collections.abc import Mapping

from gateway.protocol import jsontext
from gateway.protocol.bindings.binding import A2A_JSON, JSON
from gateway.protocol.dialects import DIALECTS, V1_0
from gateway.protocol.dialects.dialect import Dialect
from gateway.protocol.dialects.shapes import Reading, Unreadable
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.model import Event, Json
from gateway.protocol.pairs import Pair, pair_of
from gateway.push import modes

_TOKENS = "X-A2A-Notification-Token", "A2A-Notification-Token"  # the Go SDK uses the second
_SIGNATURE = "X-A2A-Signature"


def _sign(token: str, body: jsontext.Buffer) -> str:
    return hmac.digest(token.encode(), body, "sha256").hex()


def verify(headers: Mapping[str, str], token: str, body: jsontext.Buffer) -> None:
    """The notification needs at least one right proof, and no wrong token or signature.

    `Authorization` may hold anything else, because some agents put a JWT of their own there.
    """

    def is_right(given: str, right: str) -> bool:
        return hmac.compare_digest(ascii(given), ascii(right))

    proofs = [is_right(headers[name], token) for name in _TOKENS if name in headers]
    if signature := headers.get(_SIGNATURE):
        proofs.append(is_right(signature.lower(), _sign(token, body)))
    if is_right(headers.get("Authorization", "").rpartition(" ")[2], token):
        proofs.append(True)
    if not proofs or not all(proofs):
        raise GatewayError(Problem.UNAUTHENTICATED, "The notification's token or signature is missing or wrong.")


def decode(body: jsontext.Buffer, webhook: Dialect, nesting: int, lost: list[str]) -> tuple[Event, Pair]:
    """A 0.3 notification is a bare Task and a 1.0 one is wrapped, so the body tells its own dialect."""
    try:
        value = jsontext.parse(body, nesting, mend=True, keep_leaves=True)
        pair = pair_of(webhook, DIALECTS["0.3" if type(value) is dict and "status" in value else "1.0"])
        return pair.upstream.decode_event(value, Reading(False, pair.keeps_unknown_fields, lost)), pair
    except (jsontext.BadJson, Unreadable) as error:
        raise GatewayError(Problem.INVALID_REQUEST, f"The notification {error}.") from None


def encode(
    event: Event, dialect: Dialect, webhook: Json, delivery_id: str, lost: list[str]
) -> tuple[dict[str, str], bytes]:
    """The headers and body of the post, with the caller's own secrets. A signing key is used, but never sent."""
    body = jsontext.write(dialect.encode_event(event, lost))
    headers = {"Content-Type": A2A_JSON if dialect is V1_0 else JSON, "X-A2A-Delivery-Id": delivery_id}
    if "token" in webhook:
        headers |= dict.fromkeys(_TOKENS, str(webhook["token"]))
        headers[_SIGNATURE] = _sign(webhook["token"], body)
    if credentials := webhook.get("authentication", {}).get("credentials"):
        if modes.signs(webhook):
            headers[_SIGNATURE] = _sign(credentials, body)
        else:
            headers["Authorization"] = f"{(webhook['authentication']['schemes'] or ['Bearer'])[0]} {credentials}"
    return headers, body
