"""A cache of the tokens and keys that issuers grant, which renews them before they expire.

A traded token is cached under the SHA-256 of the caller's token, so it cannot reach another user. It is used only while
both tokens are valid. Concurrent calls share one request, and a refusal is cached briefly, so neither load nor a
failing upstream can flood the issuer.
"""

import asyncio
import hashlib
import logging
import math
import time
from abc import abstractmethod
from dataclasses import dataclass, field
from functools import partial
from typing import Generic, TypeVar

from cachetools import TLRUCache, TTLCache

from gateway.credentials.credential import Credential
from gateway.credentials.refusals import RETRY_SECONDS
from gateway.flights import Flights
from gateway.protocol.errors import GatewayError

CACHE_BYTES = 64 << 20
MAX_REMEMBERED = 10_000
_OVERHEAD_BYTES = 900  # of an entry in the cache
# For a token that does not say how long it lasts.
DEFAULT_SECONDS = 300.0
# A token is dropped this long before it expires, so that it is still valid when it reaches the upstream.
MARGIN_SECONDS = 30.0
RENEW_AT = 0.75
# An upstream that refuses every token gets a new one at most this often.
FORGET_SECONDS = 10.0
# The gateway's own token is renewed by a timer, until no call has wanted it for this long.
IDLE_SECONDS = 7 * 86400.0
TIMER_RETRY_SECONDS = 30.0
_OWN = b""  # the key of the gateway's own grant

_log = logging.getLogger(__name__)
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Issued(Generic[T]):
    """`seconds` is the value's lifetime, counted from the request. `caller_expires` is the caller's token's `exp`."""

    value: T = field(repr=False)
    seconds: float
    caller_expires: float = math.inf
    size: int = 0


@dataclass(frozen=True, slots=True, repr=False)
class _Grant(Generic[T]):
    value: T
    renew: float
    expires: float
    size: int


class GrantedCredential(Credential, Generic[T]):
    """A credential that an issuer grants: for each caller's token if it is `personal`, or else once for the gateway."""

    def __init__(self) -> None:
        self._flights: Flights[_Grant[T] | GatewayError] = Flights()
        self._grants: TLRUCache[bytes, _Grant[T]] = TLRUCache(
            CACHE_BYTES, lambda _, grant, now: grant.expires, time.time, lambda grant: _OVERHEAD_BYTES + grant.size
        )
        self._refusals: TLRUCache[bytes, GatewayError] = TLRUCache(
            MAX_REMEMBERED, lambda _, error, now: now + (error.retry_after or RETRY_SECONDS), time.time
        )
        self._forgotten: TTLCache[bytes, None] = TTLCache(MAX_REMEMBERED, FORGET_SECONDS, time.time)
        self._wanted = time.time()
        self._retired = self._failing = False
        self._timer: asyncio.TimerHandle | None = None

    @abstractmethod
    async def _request(self, token: str) -> Issued[T]:
        """Trade a caller's token, or, given "", get the gateway's own. Raises `GatewayError`."""

    async def _granted(self, token: str = "") -> T:
        key = _key(token)
        self._wanted = time.time()
        obtain = partial(self._obtain, key, token)
        outcome = self._grants.get(key) or self._refusals.get(key) or await self._flights.join(key, obtain)
        if isinstance(outcome, GatewayError):
            raise outcome.copy()
        if time.time() >= outcome.renew and key not in self._refusals:
            self._flights.start(key, obtain)
        return outcome.value

    def prepare(self) -> None:
        if not self.personal and self._timer is None:
            self._renew()

    def retire(self) -> None:
        """End the renewals by timer. Calls that are still open can go on using this."""
        self._retired = True
        self._renew_at(_OWN, math.inf)

    def forget(self, token: str) -> None:
        key = _key(token) if self.personal else _OWN
        if key not in self._forgotten and self._grants.pop(key, None) is not None:
            self._forgotten[key] = None

    async def _obtain(self, key: bytes, token: str) -> _Grant[T] | GatewayError:
        asked = time.time()
        try:
            issued = await self._request(token)
        except GatewayError as error:
            # A copy, because the traceback would keep the caller's token alive.
            refusal = self._refusals[key] = error.copy()
            if key == _OWN and not self._failing:
                _log.warning("Cannot get the gateway's own credentials: %s; %s", error.cause, error.remedy)
            self._failing = True
            self._renew_at(key, time.time() + max(error.retry_after or 0, TIMER_RETRY_SECONDS))
            return refusal
        except Exception:
            _log.exception("A token request failed unexpectedly")  # no call may be waiting to report it
            self._renew_at(key, time.time() + TIMER_RETRY_SECONDS)
            raise
        self._failing = False
        expires = asked + issued.seconds - min(MARGIN_SECONDS, issued.seconds / 10)
        # Renewing gains nothing when the caller's token ends first, or when this one is too brief to be used again.
        renews = expires < issued.caller_expires and issued.seconds > 1
        renew = asked + issued.seconds * RENEW_AT if renews else math.inf
        grant = self._grants[key] = _Grant(issued.value, renew, min(expires, issued.caller_expires), issued.size)
        self._renew_at(key, renew)
        return grant

    def _renew_at(self, key: bytes, when: float) -> None:
        """Only the gateway's own grant has a timer: a user's token is neither kept nor traded between its calls."""
        if key != _OWN:
            return
        if self._timer:
            self._timer.cancel()
        self._timer = None
        if when < self._wanted + IDLE_SECONDS and not self._retired:
            self._timer = asyncio.get_running_loop().call_later(when - time.time(), self._renew)

    def _renew(self) -> None:
        self._flights.start(_OWN, partial(self._obtain, _OWN, ""))


def _key(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest() if token else _OWN
