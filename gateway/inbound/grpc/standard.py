"""The standard health service and reflection. They need no token, so their calls have bounds of their own."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable
from typing import Any
from weakref import WeakValueDictionary

import grpc
from google.protobuf.message import DecodeError, Message
from grpc_health.v1 import health, health_pb2
from grpc_reflection.v1alpha import reflection, reflection_pb2

from gateway.bounds.grpc_messages import places
from gateway.inbound.grpc.exchange import Context
from gateway.inbound.grpc.peers import address_of, headers_of
from gateway.inbound.http.site import Site
from gateway.protocol.bindings.grpc import SERVICES

_MESSAGE_BYTES = 4096


class Standard:
    """`site` returns the current configuration's site."""

    def __init__(self, site: Callable[[], Site]) -> None:
        self._site, self._streams = site, 0
        self._turns: WeakValueDictionary[tuple[str, type], asyncio.Semaphore] = WeakValueDictionary()
        self.health = health.aio.HealthServicer()
        # Its stubs take an async generator for a coroutine.
        self._reflection: Any = reflection.aio.ReflectionServicer([*SERVICES.values(), health.SERVICE_NAME])

    def handlers(self) -> list[grpc.GenericRpcHandler]:
        services: dict[str, dict[str, Any]] = {
            health.SERVICE_NAME: {
                "Check": grpc.stream_unary_rpc_method_handler(self._check, response_serializer=_serialize),
                "Watch": grpc.stream_stream_rpc_method_handler(self._watch, response_serializer=_serialize),
            },
            reflection.SERVICE_NAME: {
                "ServerReflectionInfo": grpc.stream_stream_rpc_method_handler(self._reflect, None, _serialize)
            },
        }
        return [grpc.method_handlers_generic_handler(name, methods) for name, methods in services.items()]

    async def _check(self, _: object, context: Any) -> Any:
        return await self.health.Check(await self._health_request(context), context)

    async def _watch(self, _: object, context: Any) -> None:
        async with self._counted(context):
            await self.health.Watch(await self._health_request(context), context)

    async def _health_request(self, context: Context) -> Any:
        kind = health_pb2.HealthCheckRequest
        return await self._read(context, kind) or kind()

    async def _reflect(self, _: object, context: Any) -> None:
        async def requests() -> AsyncIterator[Any]:
            while (request := await self._read(context, reflection_pb2.ServerReflectionRequest)) is not None:
                yield request

        async with self._counted(context):
            async for reply in self._reflection.ServerReflectionInfo(requests(), context):
                await context.write(reply)

    @contextlib.asynccontextmanager
    async def _counted(self, context: Context) -> AsyncIterator[None]:
        """Bound the open streams of these services.

        They have their own count, so that they cannot crowd out A2A calls.
        """
        if self._streams >= self._site().limits.open_calls:
            await context.abort(
                grpc.StatusCode.UNAVAILABLE, "The gateway has too many open calls (`limits.open_calls`)."
            )
        self._streams += 1
        try:
            yield
        finally:
            self._streams -= 1

    async def _read(self, context: Context, kind: type[Message]) -> Message | None:
        site = self._site()
        key = address_of(context, site, headers_of(context)), kind
        turn = self._turns.setdefault(key, asyncio.Semaphore(places(site.limits)))
        try:
            async with asyncio.timeout(site.limits.read_seconds), turn:
                data = await context.read()
            if not isinstance(data, bytes):
                return None
            if len(data) <= _MESSAGE_BYTES:
                return kind.FromString(data)
            refusal = grpc.StatusCode.RESOURCE_EXHAUSTED, f"The message is over {_MESSAGE_BYTES} bytes."
        except TimeoutError:
            refusal = grpc.StatusCode.DEADLINE_EXCEEDED, "No message came in time (`limits.read_seconds`)."
        except DecodeError:
            refusal = grpc.StatusCode.INVALID_ARGUMENT, f"The message is not a protobuf {kind.DESCRIPTOR.name}."
        data = b""  # the error's traceback keeps this frame
        return await context.abort(*refusal)


def _serialize(message: Message) -> bytes:
    return message.SerializeToString()
