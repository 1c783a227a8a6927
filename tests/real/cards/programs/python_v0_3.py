"""`verify URL GRPC_ADDRESS KEY` checks a gateway's cards with the 0.3 SDK. `sign PEM` signs the card on stdin."""

import asyncio
import json
import sys
from pathlib import Path

import grpc
import httpx
import jwt
from a2a.client import A2ACardResolver
from a2a.client.transports.grpc import GrpcTransport
from a2a.client.transports.jsonrpc import JsonRpcTransport
from a2a.client.transports.rest import RestTransport
from a2a.types import AgentCard
from a2a.utils.signing import InvalidSignaturesError, create_agent_card_signer, create_signature_verifier


async def verify(url, grpc_address, key):
    verifier = create_signature_verifier(lambda kid, jku: jwt.PyJWKSet.from_dict(httpx.get(jku).json())[kid], ["ES256"])
    names = {}
    async with httpx.AsyncClient(headers={"X-API-Key": key}) as http:
        card = await A2ACardResolver(http, url).get_agent_card(signature_verifier=verifier)
        names["public"] = card.name

        class WithKey(grpc.aio.UnaryUnaryClientInterceptor):
            async def intercept_unary_unary(self, proceed, details, request):
                return await proceed(details._replace(metadata=grpc.aio.Metadata(("x-api-key", key))), request)

        async with grpc.aio.insecure_channel(grpc_address, interceptors=[WithKey()]) as channel:
            transports = {
                "jsonrpc": JsonRpcTransport(http, card),
                "rest": RestTransport(http, card),
                "grpc": GrpcTransport(channel, card),
            }
            for name, transport in transports.items():
                names[name] = (await transport.get_card(signature_verifier=verifier)).name
    try:
        verifier(card.model_copy(update={"url": "https://elsewhere.example"}))
    except InvalidSignaturesError:
        names["changed"] = "refused"
    return names


def sign(pem):
    signer = create_agent_card_signer(Path(pem).read_text(), {"alg": "ES256", "kid": "k", "typ": "JOSE"})
    return signer(AgentCard.model_validate_json(sys.stdin.read())).model_dump(mode="json", exclude_none=True)


print(json.dumps(sign(sys.argv[2]) if sys.argv[1] == "sign" else asyncio.run(verify(*sys.argv[2:]))))
