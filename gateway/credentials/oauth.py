"""Tokens from an OAuth token endpoint: client credentials, Entra ID's on-behalf-of, or RFC 8693."""

import math
import re
import time
from collections.abc import Mapping
from typing import Any

import jwt

from gateway.config.credentials import ClientCredentials, OAuthClient, OnBehalfOf
from gateway.credentials.credential import require_token
from gateway.credentials.grants import DEFAULT_SECONDS, GrantedCredential, Issued
from gateway.credentials.proof import prove
from gateway.credentials.refusals import own_fault, refusal, unreachable
from gateway.outbound.client import Client
from gateway.outbound.fetching import Fetcher, FetchError
from gateway.protocol.errors import GatewayError, Problem

FETCH_SECONDS = 10.0
MAX_SECONDS = 86400.0
_ACCESS_TOKEN = "urn:ietf:params:oauth:token-type:access_token"
_SENDABLE = re.compile(r"[!-~]{1,65536}")


class OAuthToken(GrantedCredential[str]):
    def __init__(self, config: OAuthClient, http: Client, proxy: str | None) -> None:
        super().__init__()
        self.personal = not isinstance(config, ClientCredentials)
        self._config = config
        self._fetcher = Fetcher(http, "`token_url`", proxy, config.tls.context if config.tls else None)

    async def headers(self, token: str) -> Mapping[str, str]:
        return {"Authorization": f"Bearer {await self._granted(require_token(token) if self.personal else '')}"}

    async def _request(self, token: str) -> Issued[str]:
        return await self._post(self._form(token), token)

    async def check(self) -> None:
        """Check what can be checked without a user: that the endpoint answers, and accepts the client's secret."""
        config = self._config
        if isinstance(config, OnBehalfOf):
            # Any application may get a token for itself from Entra ID.
            form = {"grant_type": "client_credentials", "scope": f"{config.client_id}/.default"}
        else:
            form = self._form("no-user")
        try:
            await self._post(form, "")
        except GatewayError as error:
            # A refusal of the made-up user comes after the client has been accepted.
            if error.problem not in (Problem.UNAUTHENTICATED, Problem.FORBIDDEN):
                raise

    def _form(self, token: str) -> dict[str, str]:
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

    async def _post(self, form: dict[str, str], token: str) -> Issued[str]:
        url = self._config.token_url
        proof = await prove(self._config)
        try:
            reply = await self._fetcher.fetch(url, FETCH_SECONDS, proof.headers, form | proof.form)
        except FetchError as error:
            raise unreachable(error.cause, error.remedy) from None
        caller, document = _claims(token), reply.document
        if reply.status != 200 or "error" in document:
            raise refusal(self._config, reply, caller, (proof.secret, token))
        issued, kind = document.get("access_token"), document.get("token_type", "bearer")
        if not (isinstance(issued, str) and _SENDABLE.fullmatch(issued) and str(kind).lower() == "bearer"):
            raise own_fault(f"{url} answered without a bearer `access_token`", "check `token_url`")
        seconds = min(_number(document.get("expires_in")), _number(_claims(issued).get("exp")) - time.time())
        seconds = DEFAULT_SECONDS if seconds == math.inf else min(seconds, MAX_SECONDS)
        return Issued(issued, seconds, _number(caller.get("exp")), len(issued))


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
