"""The servers behind one agent, and which of them takes a new conversation."""

import asyncio
import hashlib
import random
import socket
from collections.abc import Collection
from dataclasses import dataclass, field
from time import monotonic

from yarl import URL

from gateway.config.replicas import WeightedOrigin, weights_of
from gateway.flights import Flights

REST_SECONDS = 5
_DNS_SECONDS = 5
_DNS_RETRY_SECONDS = 0.5


@dataclass(slots=True)
class Condition:
    """A server's load and health. Configurations share it, since the old one's calls still count after a reload."""

    busy: int = 0
    rests_until: float = 0
    picked: float = 0  # when it last got a new conversation, so that idle replicas take turns


@dataclass(slots=True, eq=False)
class Replica:
    """`tag` names it in records, and is the same in every process. It is empty for an agent's only server."""

    origin: str
    tag: bytes = b""
    host: str | None = None  # the name to present, when `origin` is a bare address
    weight: float = 1
    condition: Condition = field(default_factory=Condition)

    def fail(self) -> None:
        self.condition.rests_until = monotonic() + REST_SECONDS


def _tag(origin: str) -> bytes:
    return hashlib.sha256(origin.encode()).digest()[:4]


class Replicas:
    """`home` is the server at the agent's `url`, even if it is not listed.

    It holds the conversations that began before `replicas` was set.
    """

    def __init__(
        self, url: URL, setting: list[str | WeightedOrigin] | str | None, previous: "Replicas | None" = None
    ) -> None:
        self._url = url
        self.from_dns: bool = setting == "dns"
        self.resolved_at = float("-inf")
        self._lookups: Flights[None] = Flights()
        own = str(url.origin())
        weights = weights_of(setting) if isinstance(setting, list) else {}
        known = {it.origin: it.condition for it in (previous.home, *previous.all)} if previous else {}
        by_origin = {
            origin: Replica(origin, _tag(origin), None, weight, known.get(origin) or Condition())
            for origin, weight in ({own: 0} | weights).items()
        }
        self.home: Replica = by_origin[own]
        self.only = None if setting else Replica(own, condition=self.home.condition)
        self.all: list[Replica] = [self.only] if self.only else [by_origin[origin] for origin in weights]
        if previous and self.from_dns and previous.from_dns and previous.home.origin == own:
            self.all, self.resolved_at = previous.all, previous.resolved_at

    @property
    def healthy(self) -> bool:
        """False once each replica that takes new conversations has failed and not answered since."""
        return not self.all or any(it.weight and not it.condition.rests_until for it in self.all)

    async def pick(self, tried: Collection[Replica] = ()) -> Replica | None:
        """Draw a weight at random, and take the least busy replica that has it.

        Replicas that failed recently are used only if there is no other.
        """
        await self._refresh(urgent=not self.all)
        candidates = [it for it in self.all if it.weight and it not in tried]
        if not candidates:
            return None
        now = monotonic()
        candidates = [it for it in candidates if it.condition.rests_until <= now] or candidates
        # Drawn by lot: a fixed order could fall into step with a caller that alternates sends and other calls.
        weights = [it.weight for it in candidates]
        (drawn,) = random.choices(weights, weights)
        chosen = min(
            (it for it in candidates if it.weight == drawn), key=lambda it: (it.condition.busy, it.condition.picked)
        )
        chosen.condition.picked = now
        return chosen

    async def find(self, tag: bytes) -> Replica | None:
        if tag == self.home.tag:
            return self.home
        # Another process may have met a replica that this one has not.
        await self._refresh(urgent=all(it.tag != tag for it in self.all))
        return next((it for it in self.all if it.tag == tag), None)

    async def _refresh(self, *, urgent: bool) -> None:
        if self.from_dns and urgent:
            await self._lookups.join(None, self._resolve)
        elif self.from_dns and monotonic() > self.resolved_at + _DNS_SECONDS:
            self._lookups.start(None, self._resolve)

    async def _resolve(self) -> None:
        await asyncio.sleep(max(0, self.resolved_at + _DNS_RETRY_SECONDS - monotonic()))
        url = self._url
        try:
            async with asyncio.timeout(_DNS_SECONDS):
                found = await asyncio.get_running_loop().getaddrinfo(url.raw_host, url.port, type=socket.SOCK_STREAM)
        except OSError:
            return  # the last answer stands through an outage of DNS
        finally:
            self.resolved_at = monotonic()
        known = {it.origin: it for it in self.all}
        origins = sorted({str(url.origin().with_host(str(entry[4][0]))) for entry in found})
        self.all = [known.get(origin) or Replica(origin, _tag(origin), url.raw_host) for origin in origins]
