"""The callers of tokens that have been verified.

An entry is filed under the SHA-256 of the whole token and holds its principal packed, without the token. So it takes
under 1 KB however large the token is, and its size is known exactly. The latest few are also kept unpacked, so
that a busy caller's calls share one principal and one copy of the token.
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
_UNPACKED_SHARE = 128  # of `CACHE_BYTES`, one part in this many
_SCOPE_BYTES = 200  # unpacked: its string, and its place in the set
_decode = msgspec.msgpack.Decoder(Principal).decode


class _Verdict(msgspec.Struct, gc=False):
    packed: bytes
    expires: float
    trust: Trust
    key: Key | None


def _size_of(verdict: _Verdict) -> int:
    return _OVERHEAD_BYTES + len(verdict.packed)


def token_digest(token: str) -> bytes:
    return hashlib.sha256(token.encode(errors="surrogateescape")).digest()


class Verdicts:
    def __init__(self) -> None:
        self._most_unpacked = CACHE_BYTES // _UNPACKED_SHARE
        self._cache: TLRUCache[bytes, _Verdict] = TLRUCache(
            CACHE_BYTES - self._most_unpacked, lambda _, it, now: it.expires, time.time, _size_of
        )
        self._unpacked: dict[str, tuple[_Verdict, Principal]] = {}
        self._unpacked_bytes = 0

    def find(self, token: str) -> Principal | None:
        """None unless the token is remembered, has not expired, and rests on a key that is still trusted."""
        try:
            verdict, principal = self._unpacked.get(token) or self._unpack(token)
        except KeyError:
            return None
        now, key = time.time(), verdict.key
        return principal if now < verdict.expires and (key is None or now < key.trusted_until) else None

    def _unpack(self, token: str) -> tuple[_Verdict, Principal]:
        verdict = self._cache[token_digest(token)]
        principal = replace(_decode(verdict.packed), basis=(verdict.trust, verdict.key), token=token)
        self._unpacked[token] = verdict, principal
        self._unpacked_bytes += 2 * _size_of(verdict) + len(token) + _SCOPE_BYTES * len(principal.scopes)
        if self._unpacked_bytes > self._most_unpacked:
            self._unpacked, self._unpacked_bytes = {}, 0
        return verdict, principal

    def add(self, principal: Principal, expires: float, trust: Trust, key: Key | None) -> None:
        # A copy, because the encoder leaves spare room in its result.
        packed = bytes(memoryview(msgspec.msgpack.encode(replace(principal, basis=None, token=""))))
        self._cache[token_digest(principal.token)] = _Verdict(packed, expires, trust, key)
        self._unpacked.pop(principal.token, None)
