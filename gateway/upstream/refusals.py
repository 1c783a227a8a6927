"""What an upstream's HTTP refusal means for the caller."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import aiohttp

from gateway.protocol import jsontext
from gateway.protocol.errors import GatewayError, Problem

STATUSES = frozenset({401, 403, 413, 429})
_EXPLAINING_KEYS = ("error", "message", "error_description", "detail", "title")
_CHALLENGE = re.compile(r'\b(error|claims|authorization_uri)="([ !#-\[\]-~]*)"')
_SHORTEST_SECRET = 6


def read_refusal(
    reply: aiohttp.ClientResponse, body: jsontext.Buffer, secrets: Iterable[str], *, personal: bool
) -> GatewayError | None:
    """None unless the status is one of `STATUSES`. `personal` says that the upstream judged the caller's identity."""
    if reply.status not in STATUSES:
        return None
    if reply.status == 413:
        return GatewayError(Problem.TOO_LARGE, "The request is larger than the agent accepts.")
    if reply.status == 429:
        wait = _seconds(reply.headers.get("Retry-After", ""))
        return GatewayError(Problem.UPSTREAM_RATE_LIMITED, "The agent's own rate limit is reached.", retry_after=wait)
    if not personal:  # its explanation is not logged either: it may quote the message
        message = "The agent refused the gateway's own credentials. Tell the gateway's operator."
        return GatewayError(Problem.CREDENTIAL_FAILED, message, cause=f"HTTP {reply.status}; check `credentials`")
    said = explanation(body, secrets)
    problem = Problem.UNAUTHENTICATED if reply.status == 401 else Problem.FORBIDDEN
    message = f"The agent refused your identity: {said}" if said else "The agent refused your identity."
    challenge = {"error": "invalid_token"} if reply.status == 401 else {}
    challenge |= _CHALLENGE.findall(reply.headers.get("WWW-Authenticate", ""))
    return GatewayError(problem, message, challenge={**challenge, "error_description": message})


def explanation(body: jsontext.Buffer, secrets: Iterable[str]) -> str:
    """The message in an error body of any common shape, without `secrets`."""
    try:
        value = jsontext.parse(body[: 1 << 16], 20)
    except jsontext.BadJson:
        value = "" if body.lstrip()[:1] in (b"<", b"{") else body[: 1 << 16].decode(errors="replace")
    code = ""
    while type(value) is dict:
        code = f"{value['code']}: " if type(value.get("code")) is str else code
        found = [value[key] for key in _EXPLAINING_KEYS if type(value.get(key)) in (str, dict)]
        value = max(found, key=lambda it: len(it) if type(it) is str else 1 << 20, default="")
    said = code + value if type(value) is str else ""
    said = " ".join(hide(said, secrets).split())[:500].rstrip(":")
    return said if said.endswith((".", "!", "?")) or not said else f"{said}."


def hide(text: str, secrets: Iterable[str]) -> str:
    """Of a value such as `Bearer TOKEN`, the last word is the secret."""
    for value in secrets:
        if len(secret := value.rpartition(" ")[2]) >= _SHORTEST_SECRET:
            text = text.replace(secret, "[hidden]")
    return text


def _seconds(retry_after: str) -> float:
    if retry_after.isascii() and retry_after.isdecimal():
        return int(retry_after[:9])
    try:
        return (parsedate_to_datetime(retry_after) - datetime.now(UTC)).total_seconds()
    except (ValueError, TypeError, OverflowError):
        return 1
