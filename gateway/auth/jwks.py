"""An issuer's signing keys.

They come only from the configured issuer, never from a URL or key that a token names. A failed fetch leaves the last
good keys in use, for up to a day. A token with an unknown key waits for a fetch that begins after it arrived, so a
newly published key works at once. Those fetches are `SPACING_SECONDS` apart, so made-up tokens cannot flood the issuer.
"""

import asyncio
import logging
import math
import time
from dataclasses import dataclass
from typing import Any

import jwt
from pydantic import SecretStr, TypeAdapter, ValidationError

from gateway.auth.refusals import Refusal, invalid_token, quoted, undecided
from gateway.auth.tokens import ALGORITHMS, Jwt
from gateway.config.values import SecureUrl
from gateway.flights import Flights
from gateway.outbound.fetching import Fetcher, FetchError

FETCH_SECONDS = 5.0
SPACING_SECONDS = 3.0
REFRESH_SECONDS = 300.0
KEEP_SECONDS = 86400.0
MAX_KEYS = 100
MAX_WAITING = 1000
MIN_RSA_BITS = 2048

_log = logging.getLogger(__name__)
_SECURE_URL: TypeAdapter[str] = TypeAdapter(SecureUrl)


@dataclass(frozen=True, slots=True)
class KeySource:
    """A key set's URL, or, with `issuer`, the discovery document that must name that issuer."""

    url: str
    issuer: str | None = None


@dataclass(frozen=True, slots=True)
class Route:
    """How to reach a key source. It belongs to one configuration, while the keys outlast a reload."""

    fetcher: Fetcher
    token: SecretStr | None

    async def document(self, url: str) -> dict[str, Any]:
        # Kubernetes serves its keys only as the first of these types.
        headers = {"Accept": "application/jwk-set+json, application/json"}
        if self.token:
            headers["Authorization"] = f"Bearer {self.token.get_secret_value().removeprefix('Bearer ')}"
        fetched = await self.fetcher.fetch(url, FETCH_SECONDS, headers)
        if fetched.status in (401, 403):
            raise FetchError(f"{url} answered HTTP {fetched.status}", "give the entry a `token` that may read it")
        if fetched.status != 200 or not fetched.document:
            raise FetchError(
                f"{url} answered HTTP {fetched.status} and not the expected JSON",
                "check `issuer` or `jwks_url` (redirects are not followed)",
            )
        return fetched.document


@dataclass(slots=True)
class Key:
    """Each fetch that lists the key extends `trusted_until`. Any other sets it to 0, which ends its cached tokens."""

    jwk: dict[str, Any]
    public: Any
    algorithms: tuple[str, ...]
    trusted_until: float = 0

    def signed(self, token: Jwt) -> bool:
        if token.algorithm not in self.algorithms:
            return False
        return jwt.get_algorithm_by_name(token.algorithm).verify(token.signed_part, self.public, token.signature)


class KeySet:
    def __init__(self, source: KeySource) -> None:
        self.source = source
        self.problem: FetchError | None = None
        self._keys: list[Key] = []
        self._flights: Flights[None] = Flights()
        self._waiting = 0
        # On the monotonic clock: when the last finished fetch began and ended, and when a token last caused one.
        self._began = self._ended = self._demanded = -math.inf

    @property
    def loaded(self) -> bool:
        return bool(self._keys)

    @property
    def due(self) -> bool:
        return bool(self.problem) or time.monotonic() - self._ended >= REFRESH_SECONDS

    def withdrew(self, key: Key) -> bool:
        """Whether the issuer is known to publish `key` no longer. Before the first fetch, nothing is known."""
        return self.loaded and not any(held is key or held.public == key.public for held in self._keys)

    async def fetch(self, route: Route) -> None:
        """Fetch the keys now. A failure is left in `problem`."""
        await self._flights.join(None, lambda: self._fetch(route))

    async def signer(self, token: Jwt, route: Route) -> Key:
        """The key that signed `token`. Raises a 401, or a 503 if the key is unknown and cannot be fetched."""
        arrived = time.monotonic()
        while True:
            now = time.time()
            named = [
                key for key in self._keys if token.key_id in (None, key.jwk.get("kid")) and now < key.trusted_until
            ]
            for key in named:
                if key.signed(token):
                    return key
            if named and token.key_id is not None:
                raise invalid_token(
                    "The token's signature is wrong. Get a new token, and send it unchanged.",
                    f"the key {quoted(token.key_id)} does not verify the token's {token.algorithm} signature",
                )
            if self.problem and arrived < self._ended + SPACING_SECONDS:
                raise undecided(self.problem.cause, self.problem.remedy, SPACING_SECONDS)
            if self._began >= arrived:
                raise unpublished_key(token.key_id)
            # Made-up tokens must not use up the gateway's open calls. A valid one will work when it is retried.
            if self._keys and self._waiting >= MAX_WAITING:
                raise undecided(f"{MAX_WAITING} tokens with unknown keys are waiting already", "", SPACING_SECONDS)
            self._waiting += 1
            try:
                await self._flights.join(None, lambda: self._fetch_on_demand(route))
            finally:
                self._waiting -= 1

    async def _fetch_on_demand(self, route: Route) -> None:
        await asyncio.sleep(max(0, self._demanded + SPACING_SECONDS - time.monotonic()))
        # The first load does not count toward the spacing, so a key that is rotated right after it is fetched at once.
        if self._keys:
            self._demanded = time.monotonic()
        await self._fetch(route)

    async def _fetch(self, route: Route) -> None:
        began = time.monotonic()
        try:
            self._replace(await self._download(route))
        except FetchError as error:
            if not self.problem:
                _log.warning("Cannot fetch an issuer's keys: %s", error)
            self.problem = error.with_traceback(None)
        else:
            if self.problem:
                _log.info("Fetched an issuer's keys again from %s", self.source.url)
            self.problem = None
        self._began, self._ended = began, time.monotonic()

    async def _download(self, route: Route) -> list[Key]:
        url = await self._discover(route) if self.source.issuer else self.source.url
        keys = read_keys(await route.document(url))
        if not keys:
            raise FetchError(
                f"{url} lists no usable signing key",
                f"it must be a JWKS with an EC, EdDSA or RSA key, the last of {MIN_RSA_BITS} bits or more",
            )
        return keys

    async def _discover(self, route: Route) -> str:
        url = self.source.url
        document = await route.document(url)
        if document.get("issuer") != self.source.issuer:
            raise FetchError(
                f"{url} names the issuer {document.get('issuer')!r:.200}, not {self.source.issuer!r}",
                "write `issuer` exactly as the tokens' `iss`, or set `jwks_url`",
            )
        try:
            return _SECURE_URL.validate_python(document.get("jwks_uri"))
        except ValidationError:
            raise FetchError(f"{url} has no https `jwks_uri`", "set `jwks_url`") from None

    def _replace(self, fetched: list[Key]) -> None:
        """A key that is still published stays the same object, so the cached tokens that it signed stay valid."""
        keys = [next((held for held in self._keys if held.jwk == key.jwk), key) for key in fetched]
        for key in self._keys:
            key.trusted_until = 0
        for key in keys:
            key.trusted_until = time.time() + KEEP_SECONDS
        self._keys = keys


def unpublished_key(key_id: str | None) -> Refusal:
    message = "The token is signed with a key that its issuer does not publish. Get a new token."
    return invalid_token(message, f"the issuer does not publish the key {quoted(key_id)}")


def read_keys(key_set: dict[str, Any]) -> list[Key]:
    """The usable public signing keys in a JWKS."""
    listed = key_set.get("keys")
    return [key for jwk in listed[:MAX_KEYS] if (key := _read_key(jwk))] if isinstance(listed, list) else []


def _read_key(jwk: Any) -> Key | None:
    """None unless `jwk` is a public signing key. If its private part (`d`) is published, anyone could sign with it."""
    try:
        if jwk.get("use", "sig") != "sig" or "verify" not in jwk.get("key_ops", ["verify"]) or "d" in jwk:
            return None
        # Entra's keys have no `alg`, and then every algorithm of their type is allowed.
        algorithms = tuple(name for name in ALGORITHMS[jwk["kty"], jwk.get("crv")] if jwk.get("alg") in (None, name))
        public = jwt.get_algorithm_by_name(algorithms[0]).from_jwk(jwk)
    except (jwt.PyJWTError, AttributeError, LookupError, TypeError, ValueError):
        return None
    return None if jwk["kty"] == "RSA" and public.key_size < MIN_RSA_BITS else Key(jwk, public, algorithms)
