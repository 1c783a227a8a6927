"""The console's document about agents' cards. It is large and seldom changes, so it is not part of the overview.

A card is the public one, or the one that the gateway's own credentials get. It is never one that a user's token got.
"""

import asyncio

from msgspec import Raw

from gateway.admin.console.overview import in_turns
from gateway.config.agent import WILDCARD
from gateway.core.handling import Core
from gateway.protocol import jsontext


async def document(core: Core) -> bytes:
    """Missing cards are fetched in the background, at the pace that `GET /agents` fetches them."""
    await core.agents.catalog.wait_for_cards()
    cards = [
        {"id": agent.name, "description": summary.description, "skills": Raw(summary.skills)}
        async for agent in in_turns(core.agents.by_name.values())
        if agent.name != WILDCARD and (summary := agent.cards.summary(agent.name))
    ]
    return await asyncio.to_thread(jsontext.write, {"cards": cards})
