"""Serving an agent's card."""

import hashlib
from collections.abc import Awaitable, Callable

from gateway.protocol import cards, jsontext
from gateway.protocol.bindings.binding import JSON
from gateway.protocol.model import Json
from gateway.proxy import downstream
from gateway.proxy.agents import Agent
from gateway.proxy.exchange import Exchange
from gateway.proxy.link import TOO_SLOW, viewer_of
from gateway.proxy.push import PushConfigs
from gateway.upstream.discovery import CARD_SECONDS, Guarded
from gateway.upstream.endpoints import choose_endpoint


def rewrite(exchange: Exchange, agent: Agent, card: Json, base: str, *, push: bool) -> Json:
    shown = cards.present(card, base, push=push, hidden_origins=agent.upstream.origins)
    return exchange.envelope.dialect.encode_card(shown, agent.security)


async def serve_card(
    exchange: Exchange,
    agent: Agent,
    agent_id: str,
    base: str,
    push: PushConfigs,
    authenticate: Callable[[Exchange], Awaitable[None]],
) -> None:
    """A card is public if the upstream serves it without credentials, or if `card.public` says so."""
    exchange.expect(agent.config.timeouts.reply, TOO_SLOW)
    setting, card = agent.config.card.public, None
    public = setting is not False
    if public:
        try:
            card = await agent.discovery.card(agent_id, None)
        except Guarded:
            public = setting is True and not agent.credential.personal
    if not public:
        await authenticate(exchange)
        agent.policy.authorise(exchange.principal)
    card = card or await agent.discovery.card(agent_id, viewer_of(agent, exchange.principal))

    endpoint = agent.discovery.known_endpoint(agent_id) or choose_endpoint(agent.upstream, agent_id, card)
    exchange.call.upstream_dialect = endpoint.dialect.version
    carried = push.carries(exchange.envelope.dialect.major, endpoint.dialect.major)
    body = jsontext.write(rewrite(exchange, agent, card, base, push=carried))
    etag = f'"{hashlib.sha256(body).hexdigest()[:32]}"'
    vary = ["A2A-Version", "Origin"] if public else ["A2A-Version", "Origin", "Authorization", cards.API_KEY_HEADER]
    exchange.headers |= {
        "ETag": etag,
        "Vary": ", ".join(vary),
        "Cache-Control": f"{'public' if public else 'private'}, max-age={CARD_SECONDS}",
    }
    unchanged = any(f'"{it.value}"' == etag or it.value == "*" for it in exchange.request.if_none_match or ())
    await downstream.respond(exchange, 304 if unchanged else 200, b"" if unchanged else body, JSON)
