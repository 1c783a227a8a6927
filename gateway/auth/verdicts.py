"""A cache of the principals of accepted tokens.

The key is the token's SHA-256, and the value is the packed principal without the token. So the cache holds no token,
and an entry's size is known exactly and does not grow with the token's.
"""

import hashlib
import time

import msgspec
from cachetools import TLRUCache
from msgspec.structs import replace

from gateway.auth.issuers import Trust
from gateway.auth.jwks import Key
from gateway.auth.principal import Principal

CACHE_BYTES = 144 << 20
# The digest, the entry and the cache's own records of it.
_OVERHEAD_BYTES = 750
_decode = msgspec.msgpack.Decoder(Principal).decode


class _Verdict(msgspec.Struct, gc=False):
    packed: bytes
    expires: float
    trust: Trust
    key: Key | None


def token_digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="surrogateescape")).digest()


class Verdicts:
    def __init__(self) -> None:
        self._cache: TLRUCache[bytes, _Verdict] = TLRUCache(
            CACHE_BYTES,
            ttu=lambda _, verdict, now: verdict.expires,
            timer=time.time,
            getsizeof=lambda verdict: _OVERHEAD_BYTES + len(verdict.packed),
        )

    def find(self, token: str) -> Principal | None:
        """None if the token is not cached, its entry has expired, or its signing key is no longer trusted."""
        try:
            verdict = self._cache[token_digest(token)]
        except KeyError:
            return None
        if verdict.key and time.time() >= verdict.key.trusted_until:
            return None
        return replace(_decode(verdict.packed), basis=(verdict.trust, verdict.key), token=token)

    def add(self, principal: Principal, expires: float, trust: Trust, key: Key | None) -> None:
        # A copy, because the encoder leaves spare room in its result.
        packed = bytes(memoryview(msgspec.msgpack.encode(replace(principal, basis=None, token=""))))
        self._cache[token_digest(principal.token)] = _Verdict(packed, expires, trust, key)
