"""Tokens from a token endpoint, cached.

An exchanged token is filed under the SHA-256 of the whole token that it was traded for, so it cannot reach another
user, and it is used only while both are valid. Concurrent calls share one request, and a refusal is remembered
briefly, so neither load nor a failing upstream can hammer the endpoint.
"""

import hashlib
import math
import time
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

from cachetools import TLRUCache, TTLCache

from gateway.credentials.credential import Credential, require_token
from gateway.credentials.endpoint import TokenEndpoint
from gateway.credentials.refusals import RETRY_SECONDS
from gateway.flights import Flights
from gateway.protocol.errors import GatewayError

CACHE_BYTES = 64 << 20
MAX_REMEMBERED = 10_000
# A token is left this early, so that it does not expire on its way; it is renewed in the background before that.
MARGIN_SECONDS = 30.0
RENEW_AT = 0.75
FORGET_SECONDS = 10.0


@dataclass(frozen=True, slots=True, repr=False)
class _Grant:
    headers: Mapping[str, str]
    renew: float
    expires: float

    def size(self) -> int:
        return 700 + len(self.headers["Authorization"])


class Granted(Credential):
    def __init__(self, endpoint: TokenEndpoint) -> None:
        self.personal = endpoint.personal
        self._endpoint = endpoint
        self._flights: Flights[_Grant | GatewayError] = Flights()
        self._grants: TLRUCache[bytes, _Grant] = TLRUCache(
            CACHE_BYTES, lambda _, grant, now: grant.expires, time.time, _Grant.size
        )
        self._refusals: TLRUCache[bytes, GatewayError] = TLRUCache(
            MAX_REMEMBERED, lambda _, error, now: now + (error.retry_after or RETRY_SECONDS), time.time
        )
        self._forgotten: TTLCache[bytes, None] = TTLCache(MAX_REMEMBERED, FORGET_SECONDS, time.time)

    async def headers(self, token: str) -> Mapping[str, str]:
        token = require_token(token) if self.personal else ""
        key = self._key(token)
        obtain = partial(self._obtain, key, token)
        outcome = self._grants.get(key) or self._refusals.get(key) or await self._flights.join(key, obtain)
        if isinstance(outcome, GatewayError):
            raise _copy(outcome)
        if time.time() >= outcome.renew and key not in self._refusals:
            self._flights.start(key, obtain)
        return outcome.headers

    def forget(self, token: str) -> None:
        key = self._key(token)
        if key not in self._forgotten and self._grants.pop(key, None) is not None:
            self._forgotten[key] = None

    async def check(self) -> str:
        return await self._endpoint.check()

    def _key(self, token: str) -> bytes:
        return hashlib.sha256(token.encode()).digest() if self.personal else b""

    async def _obtain(self, key: bytes, token: str) -> _Grant | GatewayError:
        asked = time.time()
        try:
            issued = await self._endpoint.request(token)
        except GatewayError as error:
            refusal = self._refusals[key] = _copy(error)
            return refusal
        expires = asked + issued.seconds - min(MARGIN_SECONDS, issued.seconds / 10)
        # Renewing gains nothing when the caller's token ends first, or when this one is too brief to be used again.
        renews = expires < issued.caller_expires and issued.seconds > 1
        renew = asked + issued.seconds * RENEW_AT if renews else math.inf
        grant = _Grant({"Authorization": f"Bearer {issued.token}"}, renew, min(expires, issued.caller_expires))
        self._grants[key] = grant
        return grant


def _copy(error: GatewayError) -> GatewayError:
    """Each call adds its own facts to its error, and a remembered traceback would keep the caller's token alive."""
    return GatewayError(
        error.problem,
        error.message,
        cause=error.cause,
        retry_after=error.retry_after,
        challenge=error.challenge and dict(error.challenge),
        facts=dict(error.facts),
    )
