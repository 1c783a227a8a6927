"""A push notification's two ends: the upstream's proof and body, and the post to the caller's webhook.

There is no queue: the upstream gets the webhook's own status, so its retries work and nothing is acknowledged early.
"""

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

_TOKEN = "X-A2A-Notification-Token"
_SIGNATURE = "X-A2A-Signature"


def _sign(token: str, body: jsontext.Buffer) -> str:
    return hmac.digest(token.encode(), body, "sha256").hex()


def verify(headers: Mapping[str, str], token: str, body: jsontext.Buffer) -> None:
    """The notification needs at least one token or signature, and each one that it has must be right."""
    proofs = [
        (headers.get(_TOKEN), token),
        (headers.get("Authorization", "").rpartition(" ")[2] or None, token),
        (headers.get(_SIGNATURE, "").lower() or None, _sign(token, body)),
    ]
    shown = [hmac.compare_digest(ascii(given), ascii(right)) for given, right in proofs if given is not None]
    if not shown or not all(shown):
        raise GatewayError(Problem.UNAUTHENTICATED, "The notification's token or signature is missing or wrong.")


def decode(body: jsontext.Buffer, webhook: Dialect, nesting: int, lost: list[str]) -> tuple[Event, Pair]:
    """A 0.3 notification is a bare Task and a 1.0 one is wrapped, so the body tells its own dialect."""
    try:
        value = jsontext.parse(body, nesting, mend=True, keep_leaves=True)
        pair = pair_of(webhook, DIALECTS["0.3" if type(value) is dict and "status" in value else "1.0"])
        return pair.upstream.decode_event(value, Reading(False, pair.keeps_unknown_fields, lost)), pair
    except (jsontext.BadJson, Unreadable) as error:
        raise GatewayError(Problem.INVALID_REQUEST, f"The notification {error}.") from None


def encode(event: Event, dialect: Dialect, webhook: Json, lost: list[str]) -> tuple[dict[str, str], bytes]:
    """The headers and body of the post, with the caller's own secrets."""
    body = jsontext.write(dialect.encode_event(event, lost))
    headers = {"Content-Type": A2A_JSON if dialect is V1_0 else JSON}
    if "token" in webhook:
        headers |= {_TOKEN: webhook["token"], _SIGNATURE: _sign(webhook["token"], body)}
    if credentials := webhook.get("authentication", {}).get("credentials"):
        headers["Authorization"] = f"{(webhook['authentication']['schemes'] or ['Bearer'])[0]} {credentials}"
    return headers, body
