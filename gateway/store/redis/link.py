"""One held connection to one Redis server, used by one task at a time.

A command is sent again only when Redis itself says that it did not run, so nothing is ever spent twice.
"""

from collections.abc import Sequence
from typing import Any, Final

import hiredis
from redis.asyncio.connection import AbstractConnection, Connection, parse_url
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import NoScriptError, ResponseError

from gateway.store.redis.commands import Command, Word

# The store has its own deadline, reads bytes and never retries, whatever the URL's query says.
_FIXED: Final[dict[str, Any]] = {
    "socket_timeout": None,
    "socket_connect_timeout": None,
    "health_check_interval": 0,
    "retry_on_timeout": False,
    "retry_on_error": [],
    "decode_responses": False,
    "protocol": 2,
    "driver_info": None,
}


def connection_options(url: str) -> dict[str, Any]:
    return {"connection_class": Connection, **parse_url(url), **_FIXED}


class Link:
    def __init__(self, options: dict[str, Any]) -> None:
        options = dict(options)
        self._connection: AbstractConnection = options.pop("connection_class")(**options)

    async def exchange(self, commands: Sequence[Command], *, asking: bool = False) -> list[Any]:
        """One reply for each command, a `ResponseError` if Redis refused it. `asking` follows a cluster's ASK."""
        replies = await self._pipeline([command.words for command in commands], asking)
        if unknown := [index for index, reply in enumerate(replies) if isinstance(reply, NoScriptError)]:
            again = [("EVAL", commands[index].source, *commands[index].words[2:]) for index in unknown]
            for index, reply in zip(unknown, await self._pipeline(again, asking), strict=True):
                replies[index] = reply
        return replies

    async def _pipeline(self, commands: Sequence[tuple[Word, ...]], asking: bool) -> list[Any]:
        connection = self._connection
        if connection.is_connected:
            try:
                stale = await connection.can_read()
            except RedisConnectionError:
                stale = True
            if stale:
                await self.close()
        if asking:
            commands = [words for command in commands for words in (("ASKING",), command)]
        # The connection's own packer walks the words in Python first, and a batch has hundreds.
        packed = [hiredis.pack_command(words) for words in commands]  # type: ignore[arg-type]
        await connection.send_packed_command(packed, check_health=False)
        replies: list[Any] = []
        for _ in commands:
            try:
                replies.append(await connection.read_response())
            except ResponseError as error:
                replies.append(error)
        return replies[1::2] if asking else replies

    async def close(self) -> None:
        """The next exchange connects again."""
        await self._connection.disconnect(nowait=True)
