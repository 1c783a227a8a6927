"""Browser callers. A page may call only from a listed origin, so none can use an open gateway behind a user's back."""

import re
from collections.abc import Iterable

from aiohttp import web

from gateway.protocol.errors import GatewayError, Problem

_EXPOSED = (
    "WWW-Authenticate, Retry-After, X-Request-Id, A2A-Extensions, X-A2A-Extensions, ETag, Sunset, Link, "
    "Idempotent-Replayed"
)
_PLAIN = re.compile(r"[ -~]{1,4096}")


def admit_origin(
    request: web.BaseRequest, headers: dict[str, str], origin: str, origins: list[str], returned: Iterable[str]
) -> bool:
    """Give every reply to this request its CORS headers, and say whether it is a preflight.

    `returned` names the headers that the agent may add to the reply.
    """
    headers["Vary"] = "Origin"
    if origin not in origins and "*" not in origins:
        raise GatewayError(Problem.FORBIDDEN, "Calls from this web origin are not allowed. List it in `cors.origins`.")
    headers["Access-Control-Allow-Origin"] = origin if origin in origins else "*"
    headers["Access-Control-Expose-Headers"] = ", ".join((_EXPOSED, *returned))
    if request.method != "OPTIONS":
        return False
    headers["Access-Control-Allow-Methods"] = "GET, POST, DELETE"
    headers["Access-Control-Max-Age"] = "7200"
    if _PLAIN.fullmatch(asked := request.headers.get("Access-Control-Request-Headers", "")):
        headers["Access-Control-Allow-Headers"] = asked
    return True
