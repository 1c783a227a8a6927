"""Ending loops of agents, by counting the calls of a chain in the W3C `baggage` header.

OpenTelemetry copies baggage from the request that an agent receives to the requests that it makes. So the count comes
back to the gateway when that agent calls another one.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING
from urllib.parse import unquote, unquote_plus

from gateway.protocol.errors import GatewayError, Problem

if TYPE_CHECKING:
    from gateway.core.requests import Request

KEY = "a2a-hops"
# W3C Baggage ("Limits") obliges a receiver to pass on only this much. Some discard a larger header whole.
MAX_MEMBERS = 64
MAX_BYTES = 8192
_READ_BYTES = 2 * MAX_BYTES
_COUNT_DIGITS = 7  # a longer count is cut to this length, which is still above any `limits.hops`
_FIRST_HOP = 0, f"{KEY}=1"


def count_hop(request: "Request", configured: str) -> None:
    """Report the call's place in its chain and the baggage for the upstream. Refuse a call that is past the limit."""
    report, limit = request.report, request.lease.limits.hops
    report.hops, report.baggage = next_hop(request.headers.getall("baggage", ()), configured)
    if report.hops >= limit:
        raise GatewayError(
            Problem.LOOP_DETECTED,
            f"This call would make a chain of more than {limit} calls between agents (`limits.hops`). "
            "The agents probably call each other in a loop, so do not repeat it.",
            cause="limits.hops",
            fault="loop",
            remedy="Find the chain's agents by this call's trace_id. Raise `limits.hops` if the chain is intended.",
        )


def next_hop(headers: Sequence[str], configured: str = "") -> tuple[int, str]:
    """How many calls came before this one, and the one `baggage` header that counts this call too.

    The count goes first, because a receiver that shortens the header drops members from its end. Next comes
    `configured`, the `baggage` in the agent's `headers.set`. Its members replace the caller's that have the same key.
    """
    if not headers and not configured:
        return _FIRST_HOP
    given, fixed = _members(headers), _members([configured])
    hops = max((_count(member.partition("=")[2]) for key, member in given if key == KEY), default=0)
    replaced = {key for key, _ in fixed}
    merged = fixed + [(key, member) for key, member in given if key not in replaced]
    others = [member for key, member in merged if key != KEY and member.isascii() and member.isprintable()]
    onward = f"{KEY}={hops + 1}"
    for member in others[: MAX_MEMBERS - 1]:
        if len(onward) + 1 + len(member) <= MAX_BYTES:
            onward += f",{member}"
    return hops, onward


def _members(headers: Sequence[str]) -> list[tuple[str, str]]:
    """Each member after its key. Keys are decoded, because OpenTelemetry for Python reads them that way."""
    text = ",".join(headers)
    if len(text) > _READ_BYTES:
        text = text[:_READ_BYTES].rpartition(",")[0]
    members = (member.strip(" ") for member in text.replace("\t", " ").split(","))
    return [(unquote_plus(member.partition("=")[0]).strip(), member) for member in members if member.find("=") > 0]


def _count(value: str) -> int:
    """The number before the member's properties. Anything but a whole number counts as zero."""
    digits = unquote(value.partition(";")[0]).strip()
    return int(digits.lstrip("0")[:_COUNT_DIGITS] or 0) if digits.isascii() and digits.isdigit() else 0
