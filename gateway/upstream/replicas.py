"""The servers behind one agent, and which of them takes a new conversation."""

import asyncio
import hashlib
import socket
from collections.abc import Collection
from dataclasses import dataclass
from time import monotonic

from yarl import URL

from gateway.flights import Flights

REST_SECONDS = 5
_DNS_SECONDS = 5
_DNS_RETRY_SECONDS = 0.5


@dataclass(slots=True, eq=False)
class Replica:
    """`tag` names it in records, alike in every process; it is empty for an agent's only server."""

    origin: str
    tag: bytes = b""
    host: str | None = None  # the name to present, when `origin` is a bare address
    busy: int = 0
    rests_until: float = 0

    def fail(self) -> None:
        self.rests_until = monotonic() + REST_SECONDS


def _tagged(origin: str, host: str | None = None) -> Replica:
    return Replica(origin, hashlib.sha256(origin.encode()).digest()[:4], host)


class Replicas:
    def __init__(self, url: URL, setting: list[str] | str | None) -> None:
        self._url = url
        self._from_dns = setting == "dns"
        self._resolved = float("-inf")
        self._lookups: Flights[None] = Flights()
        self._turn = 0
        self.only = None if setting else Replica(str(url.origin()))
        self.all = [self.only] if self.only else [*map(_tagged, setting)] if isinstance(setting, list) else []

    @property
    def healthy(self) -> bool:
        """False once each replica has failed and not answered since."""
        return not self.all or any(not it.rests_until for it in self.all)

    async def pick(self, tried: Collection[Replica] = ()) -> Replica | None:
        """The least busy of the healthy ones, by turns; one that is resting only if all are."""
        await self._refresh(urgent=not self.all)
        self._turn = (self._turn + 1) % (len(self.all) or 1)
        now = monotonic()
        candidates = [it for it in self.all[self._turn :] + self.all[: self._turn] if it not in tried]
        return min(candidates, key=lambda it: (it.rests_until > now, it.busy), default=None)

    async def find(self, tag: bytes) -> Replica | None:
        # Another process may have met a replica that this one has not.
        await self._refresh(urgent=all(it.tag != tag for it in self.all))
        return next((it for it in self.all if it.tag == tag), None)

    async def _refresh(self, *, urgent: bool) -> None:
        if self._from_dns and urgent:
            await self._lookups.join(None, self._resolve)
        elif self._from_dns and monotonic() > self._resolved + _DNS_SECONDS:
            self._lookups.start(None, self._resolve)

    async def _resolve(self) -> None:
        await asyncio.sleep(max(0, self._resolved + _DNS_RETRY_SECONDS - monotonic()))
        url = self._url
        try:
            async with asyncio.timeout(_DNS_SECONDS):
                found = await asyncio.get_running_loop().getaddrinfo(url.raw_host, url.port, type=socket.SOCK_STREAM)
        except OSError:
            return  # the last answer stands through an outage of DNS
        finally:
            self._resolved = monotonic()
        known = {it.origin: it for it in self.all}
        origins = sorted({str(url.origin().with_host(str(entry[4][0]))) for entry in found})
        self.all = [known.get(origin) or _tagged(origin, url.raw_host) for origin in origins]
