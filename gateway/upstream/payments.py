"""x402 payments over HTTP. The gateway carries the price, the payment and the receipt, and checks none of them."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Container, Iterable

from gateway.protocol import jsontext
from gateway.protocol.errors import GatewayError, Problem
from gateway.upstream.secrets import hide_in

# The names that start with `X-` are those of x402's first version.
REQUEST_HEADERS = ("payment-signature", "x-payment")
_PRICE, _RECEIPTS = "PAYMENT-REQUIRED", ("PAYMENT-RESPONSE", "X-PAYMENT-RESPONSE")
REPLY_HEADERS = (_PRICE, *_RECEIPTS)
_MAX_BODY_BYTES = 1 << 16


def may_have_run(request_headers: Container[str], reply_headers: Container[str]) -> bool:
    """Whether a 402 may come from a failed settlement, which follows the work.

    x402 reports that with a receipt, but some servers leave it out. So a paid request counts as turned away only if the
    reply has a price header and no receipt, which is how version 2 refuses a payment that it cannot verify.
    """
    if any(name in reply_headers for name in _RECEIPTS):
        return True
    return _PRICE not in reply_headers and any(name in request_headers for name in REQUEST_HEADERS)


def hide_in_header(value: str, hide: Callable[[bytes], jsontext.Buffer]) -> str:
    """These headers are base64. A price quotes the URL of the request, whose query may hold the gateway's key."""
    try:
        text = b64decode(value.replace("-", "+").replace("_", "/") + "==")
    except ValueError:
        return value
    return value if (shown := hide(text)) == text else b64encode(shown).decode()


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
