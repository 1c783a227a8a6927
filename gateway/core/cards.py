"""An agent's card, as one reader is to see it."""

from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

from msgspec import Raw

from gateway.agents.agent import Agent
from gateway.auth.principal import ANONYMOUS, Principal
from gateway.config.schema import Grpc
from gateway.config.values import Address
from gateway.core.admission import spend
from gateway.core.requests import Access, Request
from gateway.core.signing import Signer
from gateway.protocol import cards, jsontext
from gateway.protocol.bindings import grpc as grpc_binding
from gateway.protocol.dialects import V1_0
from gateway.protocol.errors import GatewayError
from gateway.protocol.model import Json
from gateway.store.contract import Store


async def fetch(
    store: Store, request: Request, agent: Agent, authenticate: Callable[[Request], Awaitable[Principal]]
) -> tuple[Json, bool]:
    """The card, and whether it is public: the upstream serves it without credentials, or `card.public` says so."""
    agent_id, setting = request.agent_id, agent.config.card.public
    reader: Principal | None = None  # once it is known and has paid for this read

    async def admit_reader(*, reads_as_anyone: bool) -> Principal:
        principal = await authenticate(request)
        agent.policy.authorise(principal)
        viewer = None if reads_as_anyone else agent.cards.viewer(principal.owner, principal.token)
        if not agent.discovery.cached(agent_id, viewer):
            await spend(store, request, Access(principal, agent, agent_id), agent.limits.of(principal))
        return principal

    if setting is not False:
        if not agent.discovery.cached(agent_id, None):
            try:
                anyone = Access(ANONYMOUS, agent, agent_id)
                await spend(store, request, anyone, agent.limits.apart(ANONYMOUS, "cards"))
            except GatewayError:  # readers without a token have used that up, which must not shut out those with one
                if "Authorization" not in request.headers and cards.API_KEY_HEADER not in request.headers:
                    raise
                reader = await admit_reader(reads_as_anyone=True)
        if card := await agent.cards.public(agent_id):
            return card, True
    public = setting is True and not agent.credential.personal
    reader = ANONYMOUS if public else reader or await admit_reader(reads_as_anyone=False)
    return await agent.discovery.card(agent_id, agent.cards.viewer(reader.owner, reader.token)), public


def present(
    request: Request, agent: Agent, card: Json, grpc: Grpc | None, default_id: str | None, *, push: bool
) -> Json:
    """The card in the model, as reached through the gateway, which may have `push` though the agent has none."""
    card = card | {"capabilities": card["capabilities"] | {"pushNotifications": push}}
    base = request.inbound.base_url(request.agent_id)
    address = grpc and (grpc.public_url or str(Address(urlsplit(base).hostname or "", grpc.listen.port)))
    interfaces = cards.grpc_interfaces(address, request.agent_id, default_id) if address else []
    return cards.present(card, base, push=push, hidden_origins=agent.upstream.origins, grpc=interfaces)


def encode(request: Request, agent: Agent, card: Json) -> Json:
    """A dialect whose sunset has passed is no longer offered."""
    ended = {version for version, sunset in agent.sunsets.items() if sunset.passed}
    dialect = request.envelope.dialect
    # Clients that are excepted fetch the card too, often without a token, and can read only their own dialect's.
    if dialect.version in ended and not agent.sunsets[dialect.version].config.except_clients:
        dialect = V1_0
    encoded = dialect.encode_card(card, agent.security)
    encoded["supportedInterfaces"] = [it for it in card["supportedInterfaces"] if it["protocolVersion"] not in ended]
    return encoded


async def encode_extended(request: Request, agent: Agent, card: Json, signer: Signer | None) -> bytes:
    """The whole reply to a call for the extended card."""
    envelope, work = request.envelope, request.lease.memory.work
    encoded = encode(request, agent, card)
    if signer:
        over_grpc_0_3 = envelope.binding == grpc_binding.NAME and not envelope.dialect.major
        unsigned = await work(jsontext.write, encoded)
        encoded["signatures"] = Raw(await signer.signatures(unsigned, over_grpc_0_3=over_grpc_0_3))
    return await work(envelope.result, encoded)
