"""Opening the way to the upstream for a call that was granted."""

from __future__ import annotations

import hashlib
import os
from time import monotonic
from typing import TYPE_CHECKING

from gateway.core.requests import Access, Grant, Request
from gateway.protocol.dialects import EXTENSIONS_HEADERS
from gateway.upstream.errors import TOO_SLOW
from gateway.upstream.link import Link, Sender

if TYPE_CHECKING:
    from gateway.agents.agent import Agent
    from gateway.bounds.leases import Scope
    from gateway.upstream.endpoints import Endpoint

_TAG_BYTES = 4


def reply_deadline(request: Request, agent: Agent) -> Scope:
    return request.lease.deadline(agent.config.timeouts.reply, TOO_SLOW)


async def discover(request: Request, access: Access) -> Endpoint:
    agent, principal = access.agent, access.principal
    request.report.waiting_since = monotonic()
    with reply_deadline(request, agent):
        return await agent.discovery.endpoint(access.agent_id, agent.cards.viewer(principal.owner, principal.token))


def open_link(request: Request, access: Access, grant: Grant, endpoint: Endpoint) -> Link:
    """Nothing is sent yet. Use the link inside `reply_deadline`."""
    agent, principal, report = access.agent, access.principal, request.report
    report.waiting_since = 0
    given = set(map(str.lower, request.headers))
    headers = {name: value for name in agent.forwarded & given if (value := _plain(request, name))}
    headers["x-request-id"] = report.request_id
    if report.traceparent:
        headers["traceparent"] = report.traceparent
    extensions = "" if given.isdisjoint(EXTENSIONS_HEADERS) else _plain(request, *sorted(EXTENSIONS_HEADERS))

    tag = grant.placement.tag
    if not tag and agent.config.session_header:
        # The records keep a session as they keep a replica. Two first sends in one context must agree on it.
        tag = hashlib.sha256(grant.context_id.encode()).digest() if grant.context_id else os.urandom(_TAG_BYTES)
        tag = tag[:_TAG_BYTES]
    elif not grant.placement.known and agent.config.replicas and not grant.task_id:
        tag = agent.upstream.replicas.home.tag  # the context is from before the agent had replicas
    salt = principal.owner if agent.isolated else b""
    sender = Sender(
        request.envelope,
        principal.token,
        headers | principal.headers,
        extensions,
        salt,
        request.lease,
        report,
        request.reply_headers,
    )
    return Link(agent.destination, access.agent_id, endpoint, sender, tag)


def _plain(request: Request, *names: str) -> str:
    """The caller's values of these headers, but those that are not printable ASCII."""
    values = dict.fromkeys(value for name in names for value in request.headers.getall(name, ()))
    return ", ".join(value for value in values if value.isascii() and value.isprintable())
