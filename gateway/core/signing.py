"""Signing the cards that the gateway serves (1.0, 8.4). Each is signed once, on a thread, and then found by hash."""

import asyncio
import hashlib

import jwt
import rfc8785
from cachetools import LRUCache
from cryptography.hazmat.primitives.asymmetric import ec
from jwt.algorithms import ECAlgorithm
from jwt.utils import base64url_encode, der_to_raw_signature

from gateway.config.cards import SigningKey
from gateway.config.schema import Config
from gateway.flights import Flights
from gateway.protocol import jsontext
from gateway.protocol.card_forms import form_over_grpc_0_3, forms_of
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.model import Json

JWKS_PATH = "/.well-known/jwks.json"
_CACHE_BYTES = 48 << 20  # room for both dialects' cards of 10,000 agents
_THUMBPRINT_MEMBERS = ("crv", "e", "kty", "n", "x", "y")


class Signer:
    """`key_set` is the JSON text of the public keys. Pass the `previous` signer at a reload, to keep its signatures."""

    def __init__(self, config: Config, previous: "Signer | None" = None) -> None:
        self._key = config.cards.signing_key[0]
        keys = [_public_jwk(key) for key in config.cards.signing_key]
        self.key_set = jsontext.write({"keys": list({key["kid"]: key for key in keys}.values())})
        header = {"alg": keys[0]["alg"], "typ": "JOSE", "kid": keys[0]["kid"], "jku": f"{config.public_url}{JWKS_PATH}"}
        self.header: bytes = base64url_encode(jsontext.write(header))
        self.cache: LRUCache[tuple[bytes, bool], bytes] = (
            previous.cache if previous and previous.header == self.header else LRUCache(_CACHE_BYTES, len)
        )
        self._signing: Flights[bytes] = Flights()

    async def signed(self, card: bytes) -> bytes:
        """The JSON text of a card, with its signatures added."""
        return b'%b,"signatures":%b}' % (card.removesuffix(b"}"), await self.signatures(card))

    async def signatures(self, card: bytes, *, over_grpc_0_3: bool = False) -> bytes:
        """The JSON text of the `signatures` of a card, which is given as it will be served."""
        key = hashlib.sha256(card).digest(), over_grpc_0_3
        if (signatures := self.cache.get(key)) is None:
            signatures = await self._signing.join(key, lambda: asyncio.to_thread(self._sign_forms, card, over_grpc_0_3))
            self.cache[key] = signatures
        return signatures

    def _sign_forms(self, card: bytes, over_grpc_0_3: bool) -> bytes:
        try:
            forms = [form_over_grpc_0_3(card)] if over_grpc_0_3 else forms_of(card)
        except (ValueError, RecursionError):
            message = "The agent's card cannot be signed: it holds a number or a nesting that RFC 8785 cannot write."
            raise GatewayError(Problem.INVALID_AGENT_RESPONSE, message, cause="its card cannot be signed") from None
        # The SDKs' own forms go first, because JavaScript's verifier logs each signature that it tries in vain.
        signatures = (self._sign(self.header + b"." + base64url_encode(form.payload)) for form in reversed(forms))
        header = self.header.decode()
        return jsontext.write([{"protected": header, "signature": base64url_encode(it).decode()} for it in signatures])

    def _sign(self, data: bytes) -> bytes:
        algorithm, private = jwt.get_algorithm_by_name(self._key.algorithm), self._key.private
        if not isinstance(algorithm, ECAlgorithm):
            return algorithm.sign(data, private)
        # PyJWT's ECDSA is randomised, which would give one card a different ETag in each process.
        deterministic = ec.ECDSA(algorithm.hash_alg(), deterministic_signing=True)
        return der_to_raw_signature(private.sign(data, deterministic), private.curve)


def _public_jwk(key: SigningKey) -> Json:
    """Its id is its thumbprint (RFC 7638), so every process names a key alike."""
    jwk = jwt.get_algorithm_by_name(key.algorithm).to_jwk(key.private.public_key(), as_dict=True)
    members = {name: jwk[name] for name in _THUMBPRINT_MEMBERS if name in jwk}
    thumbprint = base64url_encode(hashlib.sha256(rfc8785.dumps(members)).digest()).decode()
    return {**members, "kid": thumbprint, "alg": key.algorithm, "use": "sig"}
