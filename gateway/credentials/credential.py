"""The interface of a credential, and the two kinds that need no token endpoint."""

from abc import ABC, abstractmethod
from collections.abc import Mapping

from gateway.protocol.errors import GatewayError, Problem


class Credential(ABC):
    """`personal` means that the credential stands for the caller, and not for the gateway."""

    personal = False
    signs = False  # each request must pass through `sign`

    @abstractmethod
    async def headers(self, token: str) -> Mapping[str, str]:
        """The headers for one request. `token` is the caller's bearer token: "" for an API key, or for none."""

    async def sign(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> Mapping[str, str]:
        """More headers, for a credential that covers the request itself."""
        return {}

    def forget(self, token: str) -> None:  # noqa: B027
        """Drop what is cached for `token`, because the upstream answered 401 to it."""

    def prepare(self) -> None:  # noqa: B027
        """Start fetching in the background, so that the first call need not wait."""

    def retire(self) -> None:  # noqa: B027
        """Stop fetching in the background. Called when no agent uses this credential any more."""

    async def check(self) -> None:  # noqa: B027
        """Raises a `GatewayError` with the cause and the remedy. Sends nothing to the upstream."""


class Fixed(Credential):
    def __init__(self, headers: Mapping[str, str]) -> None:
        self._headers = headers

    async def headers(self, token: str) -> Mapping[str, str]:
        return self._headers


class CallersToken(Credential):
    personal = True

    async def headers(self, token: str) -> Mapping[str, str]:
        return {"Authorization": f"Bearer {require_token(token)}"}


def require_token(token: str) -> str:
    if not token:
        raise GatewayError(
            Problem.UNAUTHENTICATED,
            "This agent acts as its caller, so it needs the caller's own token; an API key cannot stand in. "
            "Send `Authorization: Bearer TOKEN`.",
            cause="the agent's credentials need the caller's token, and there is none",
            challenge={},
        )
    return token
