"""One request to an OAuth token endpoint: client credentials, Entra ID's on-behalf-of, or RFC 8693."""

import math
import re
import time
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import jwt

from gateway.config.credentials import ClientCredentials, OAuthClient, OnBehalfOf
from gateway.credentials.proof import ProofError, prove
from gateway.credentials.refusals import own_fault, refusal, unreachable
from gateway.fetching import FetchError, fetch_json
from gateway.protocol.errors import GatewayError, Problem

FETCH_SECONDS = 10.0
# For a token that does not say how long it lasts.
DEFAULT_SECONDS = 300.0
MAX_SECONDS = 86400.0
_ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
_SENDABLE = re.compile(r"[!-~]{1,65536}")


@dataclass(frozen=True, slots=True)
class Issued:
    """`seconds` is the token's life from when it was asked for; `caller_expires` is the traded token's `exp`."""

    token: str = field(repr=False)
    seconds: float
    caller_expires: float


class TokenEndpoint:
    def __init__(self, config: OAuthClient, session: aiohttp.ClientSession, proxy: str | None) -> None:
        self.personal = not isinstance(config, ClientCredentials)
        self._config = config
        self._session = session
        self._proxy = proxy

    async def request(self, token: str) -> Issued:
        """Trade the caller's `token`, or get the gateway's own. Raises `GatewayError`."""
        return await self._post(self._grant(token), token)

    async def check(self) -> str:
        """Prove what needs no user: that the endpoint answers, and knows the client by its secret."""
        config = self._config
        if isinstance(config, OnBehalfOf):
            # Any application may get a token for itself from Entra ID.
            form = {"grant_type": "client_credentials", "scope": f"{config.client_id}/.default"}
        else:
            form = self._grant("no-user")
        try:
            await self._post(form, "")
        except GatewayError as error:
            # A refusal of the made-up user comes after the client has been accepted.
            if error.problem not in (Problem.UNAUTHENTICATED, Problem.FORBIDDEN):
                return error.cause
        return ""

    def _grant(self, token: str) -> dict[str, str]:
        config = self._config
        if isinstance(config, ClientCredentials):
            grant = {"grant_type": "client_credentials"}
        elif isinstance(config, OnBehalfOf):
            grant = {
                "grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer",
                "assertion": token,
                "requested_token_use": "on_behalf_of",
            }
        else:
            grant = {
                "grant_type": "urn:ietf:params:oauth:grant-type:token-exchange",
                "subject_token": token,
                "subject_token_type": _ACCESS_TOKEN,
                "requested_token_type": _ACCESS_TOKEN,
            }
        return grant | config.model_dump(include={"scope", "audience", "resource"}, exclude_none=True)

    async def _post(self, form: dict[str, str], token: str) -> Issued:
        url = self._config.token_url
        try:
            proof = await prove(self._config)
            reply = await fetch_json(
                self._session, url, FETCH_SECONDS, form=form | proof.form, headers=proof.headers, proxy=self._proxy
            )
        except ProofError as error:
            raise own_fault(str(error)) from None
        except FetchError as error:
            raise unreachable(f"{error}; check `token_url`, and that the gateway may connect to it") from None
        caller, document = _claims(token), reply.document
        if reply.status != 200 or "error" in document:
            raise refusal(self._config, reply, caller, (proof.secret, token))
        issued, kind = document.get("access_token"), document.get("token_type", "bearer")
        if not (isinstance(issued, str) and _SENDABLE.fullmatch(issued) and str(kind).lower() == "bearer"):
            raise own_fault(f"{url} answered without a bearer `access_token`; check `token_url`")
        seconds = min(_number(document.get("expires_in")), _number(_claims(issued).get("exp")) - time.time())
        seconds = DEFAULT_SECONDS if seconds == math.inf else min(seconds, MAX_SECONDS)
        return Issued(issued, seconds, _number(caller.get("exp")))


def _claims(token: str) -> dict[str, Any]:
    """Unverified, so they serve only to shorten a cached token's life and to explain a refusal."""
    try:
        return jwt.decode(token, options={"verify_signature": False})
    except jwt.PyJWTError:
        return {}


def _number(value: Any) -> float:
    """Infinity for what is not a number. Entra ID's v1 endpoint sends `expires_in` as a string."""
    try:
        number = float(value)
    except (TypeError, ValueError, OverflowError):
        return math.inf
    return number if math.isfinite(number) else math.inf
