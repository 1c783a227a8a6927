"""Asks an issuer whether a token is active, and what its claims are (RFC 7662).

Anyone can make up a token, so the requests are bounded. Calls with the same token share one request, at most `AT_ONCE`
requests run at a time, and an inactive token is remembered for a few seconds.
"""

import asyncio
import contextlib
import logging
import time

from cachetools import TTLCache

from gateway.auth.refusals import invalid_token, undecided
from gateway.auth.tokens import Claims
from gateway.auth.verdicts import token_digest
from gateway.config.auth import Introspection
from gateway.flights import Flights
from gateway.outbound.fetching import Fetcher, FetchError, client_secret_proof

FETCH_SECONDS = 5.0
RETRY_SECONDS = 3.0
AT_ONCE = 32
MAX_WAITING = 1000
MAX_INACTIVE = 10_000
INACTIVE_SECONDS = 10.0

_log = logging.getLogger(__name__)


class Introspector:
    def __init__(self, config: Introspection, issuer: str, fetcher: Fetcher) -> None:
        self.config = config
        self.issuer = issuer
        self.problem: FetchError | None = None
        self._fetcher = fetcher
        self._flights: Flights[Claims | None] = Flights()
        self._turns = asyncio.Semaphore(AT_ONCE)
        self._inactive: TTLCache[bytes, None] = TTLCache(MAX_INACTIVE, INACTIVE_SECONDS, time.time)
        self._warned_of_jwts = False

    async def claims(self, token: str, signed: Claims | None = None) -> Claims:
        """The claims of an active token. Raises a 401, or a 503 if the issuer gives no answer.

        `signed` are the verified claims of a JWT. The answer only adds those that they lack, so that a caller has the
        same name with and without introspection.
        """
        digest = token_digest(token)
        if digest not in self._inactive:
            if len(self._flights) >= MAX_WAITING:
                raise undecided(f"{MAX_WAITING} tokens are waiting for their issuer already", "", RETRY_SECONDS)
            try:
                answer = await self._flights.join(digest, lambda: self._ask(token))
            except FetchError as error:
                raise undecided(error.cause, error.remedy, RETRY_SECONDS) from None
            if answer is None and signed:
                self._warn_of_jwts()
                return signed
            if answer and answer["active"]:
                return {"iss": self.issuer} | _without_nulls(answer) | _without_nulls(signed or {})
            self._inactive[digest] = None
        raise invalid_token(
            "The token has expired, is revoked or is unknown to its issuer. Get a new one.",
            "introspection says that the token is not active",
            "auth.issuers.introspection",
        )

    async def check(self) -> None:
        """Ask about a made-up token. A failure is left in `problem`."""
        with contextlib.suppress(FetchError):
            await self._ask("a2a-gateway-check")

    def _warn_of_jwts(self) -> None:
        if not self._warned_of_jwts:
            _log.warning("%s does not introspect JWTs, so each works until it expires", self.config.url)
        self._warned_of_jwts = True

    async def _ask(self, token: str) -> Claims | None:
        try:
            answer = await self._post(token)
        except FetchError as error:
            if not self.problem:
                _log.warning("Cannot introspect tokens: %s", error)
            self.problem = FetchError(error.cause, error.remedy)  # a copy, as the traceback holds the token
            raise
        self.problem = None
        return answer

    async def _post(self, token: str) -> Claims | None:
        """The issuer's answer, or None if it does not introspect this type of token."""
        config = self.config
        form, headers = client_secret_proof(config.client_id, config.client_secret, config.client_auth)
        form |= {"token": token, "token_type_hint": "access_token"}
        try:
            async with asyncio.timeout(2 * FETCH_SECONDS), self._turns:
                fetched = await self._fetcher.fetch(config.url, FETCH_SECONDS, headers, form)
        except TimeoutError:
            raise FetchError(f"{config.url} answers too slowly for so many tokens", "raise `cache_seconds`") from None
        error = fetched.document.get("error") if fetched.status == 400 else None
        if error == "unsupported_token_type":
            return None
        # Some issuers answer 400 to another issuer's token, where the RFC asks for `active: false`.
        if error == "invalid_token":
            return {"active": False}
        if fetched.status != 200 or not isinstance(fetched.document.get("active"), bool):
            raise FetchError(
                f"{config.url} answered HTTP {fetched.status} and did not say whether the token is active",
                "check `url`, `client_id` and `client_secret` under `introspection`, and that it may introspect",
            )
        return fetched.document


def _without_nulls(claims: Claims) -> Claims:
    return {name: value for name, value in claims.items() if value is not None}
