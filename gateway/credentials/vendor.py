"""A credential that a cloud vendor's library finds. Those libraries block, so they are imported and run in a thread."""

import asyncio
from abc import abstractmethod
from typing import TypeVar

from gateway.credentials.grants import GrantedCredential, Issued
from gateway.credentials.refusals import unreachable
from gateway.flights import Flights

LOAD_SECONDS = 10.0

T = TypeVar("T")


class VendorCredential(GrantedCredential[T]):
    def __init__(self) -> None:
        super().__init__()
        self._loads: Flights[Issued[T]] = Flights()

    @abstractmethod
    def _load(self) -> Issued[T]:
        """Runs in a thread. Raises `GatewayError`."""

    async def check(self) -> None:
        await self._request("")

    async def _request(self, token: str) -> Issued[T]:
        """A thread cannot be cancelled. If one hangs, later requests wait for it, so that threads do not pile up."""
        try:
            async with asyncio.timeout(LOAD_SECONDS):
                return await self._loads.join(None, lambda: asyncio.to_thread(self._load))
        except TimeoutError:
            cause = f"the vendor's library found no credentials within {LOAD_SECONDS:g} s"
            raise unreachable(cause, "check that the gateway may connect to the vendor's token service") from None
