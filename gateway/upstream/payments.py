"""x402 payments over HTTP. The gateway carries the price, the payment and the receipt, and reads none of them."""

from collections.abc import Iterable

from gateway.protocol import jsontext
from gateway.protocol.errors import GatewayError, Problem
from gateway.upstream.secrets import hide_in

# The names that start with `X-` are those of x402's first version.
REQUEST_HEADERS = ("payment-signature", "x-payment")
REPLY_HEADERS = ("PAYMENT-REQUIRED", "PAYMENT-RESPONSE", "X-PAYMENT-RESPONSE")
_MAX_BODY_BYTES = 1 << 16


def payment_required(body: jsontext.Buffer, secrets: Iterable[str]) -> GatewayError:
    """Version 1 of x402 has the price in the body, where its clients look for it. Such a body passes as it is."""
    error = GatewayError(Problem.PAYMENT_REQUIRED, "The agent asks for payment.")
    try:
        said = jsontext.parse(body[:_MAX_BODY_BYTES], 50)
    except jsontext.BadJson:
        return error
    if type(said) is dict and said.get("x402Version") == 1:
        error.http_body = jsontext.write(hide_in(said, secrets))
    return error
