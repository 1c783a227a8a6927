"""Waiting out a short outage of the store, rather than lose a reply that the agent has already made."""

import asyncio
from collections.abc import Awaitable, Callable
from time import monotonic
from typing import TypeVar

from gateway.store.contract import StoreDown

T = TypeVar("T")

_RETRY_SECONDS = 0.1


async def retry_while_down(seconds: float, use_store: Callable[..., Awaitable[T]], *arguments: object) -> T:
    give_up = monotonic() + seconds
    while True:
        try:
            return await use_store(*arguments)
        except StoreDown:
            if monotonic() > give_up:
                raise
        await asyncio.sleep(_RETRY_SECONDS)
