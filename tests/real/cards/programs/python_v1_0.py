"""`verify URL GRPC_ADDRESS KEY` checks a gateway's cards with the 1.x SDK. `sign PEM` signs the card on stdin."""

import asyncio
import json
import sys
from pathlib import Path

import grpc
import httpx
import jwt
from a2a.client import A2ACardResolver, ClientCallContext, ClientConfig, ClientFactory
from a2a.client.card_resolver import parse_agent_card
from a2a.server.request_handlers.response_helpers import agent_card_to_dict
from a2a.types import GetExtendedAgentCardRequest
from a2a.utils.signing import InvalidSignaturesError, create_agent_card_signer, create_signature_verifier


async def verify(url, _grpc_address, key):
    verifier = create_signature_verifier(lambda kid, jku: jwt.PyJWKSet.from_dict(httpx.get(jku).json())[kid], ["ES256"])
    names = {}
    async with httpx.AsyncClient() as http:
        for name, headers in (("both dialects", {}), ("public", {"A2A-Version": "1.0"})):
            card = await A2ACardResolver(http, url).get_agent_card(None, {"headers": headers}, verifier)
            names[name] = card.name
        for name, binding in (("jsonrpc", "JSONRPC"), ("rest", "HTTP+JSON"), ("grpc", "GRPC")):
            config = ClientConfig(
                httpx_client=http, grpc_channel_factory=grpc.aio.insecure_channel, supported_protocol_bindings=[binding]
            )
            context = ClientCallContext(service_parameters={"x-api-key": key})
            extended = await (ClientFactory(config).create(card)).get_extended_agent_card(
                GetExtendedAgentCardRequest(), context=context, signature_verifier=verifier
            )
            names[name] = extended.name
    card.supported_interfaces[0].url = "https://elsewhere.example"
    try:
        verifier(card)
    except InvalidSignaturesError:
        names["changed"] = "refused"
    return names


def sign(pem):
    """The card as the SDK's server writes it, which adds 0.3's fields after signing."""
    signer = create_agent_card_signer(Path(pem).read_text(), {"alg": "ES256", "kid": "k", "typ": "JOSE"})
    return agent_card_to_dict(signer(parse_agent_card(json.load(sys.stdin))))


print(json.dumps(sign(sys.argv[2]) if sys.argv[1] == "sign" else asyncio.run(verify(*sys.argv[2:]))))
