"""The gRPC server: A2A's two services, the standard health service, and reflection."""

import asyncio
import logging

import grpc
from grpc_health.v1 import health_pb2

from gateway.config.schema import Limits
from gateway.config.tls import ServerTls
from gateway.config.values import Address
from gateway.inbound.grpc.front import Front
from gateway.inbound.grpc.standard import Standard
from gateway.protocol.bindings.grpc import SERVICES

_MAX_INT = 2**31 - 1
_CLOSING_SECONDS = 0.5


def _options(limits: Limits) -> list[tuple[str, int]]:
    options = {
        "grpc.so_reuseport": 0,  # or a second gateway would silently share the port
        "grpc.enable_channelz": 0,
        "grpc.max_receive_message_length": limits.body_bytes,
        "grpc.max_metadata_size": 2 * limits.header_bytes,
        "grpc.absolute_max_metadata_size": 2 * limits.header_bytes,
        "grpc.server_handshake_timeout_ms": 1000 * limits.idle_seconds,
        "grpc.max_connection_idle_ms": 1000 * limits.idle_seconds,
        # Pings take the place of SSE's comments, and find a caller that is gone.
        "grpc.keepalive_time_ms": 1000 * max(limits.keepalive_seconds, 1),
        "grpc.keepalive_timeout_ms": 1000 * limits.write_seconds,
        "grpc.http2.ping_timeout_ms": 1000 * limits.write_seconds,
        "grpc.http2.max_pings_without_data": 0,
        # By default a client that pings more often than every five minutes is cut off.
        "grpc.http2.min_ping_interval_without_data_ms": 1000,
        # The window would grow with a fast link, and let in messages that no call has asked for yet.
        "grpc.http2.bdp_probe": 0,
    }
    return [(name, int(min(value, _MAX_INT))) for name, value in options.items()]


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """gRPC logs an error when a caller leaves while its reply or status is being sent, which is nobody's fault."""
    return not str(record.msg).startswith("ExecuteBatchError raised in core")


class Listener:
    def __init__(self, front: Front, limits: Limits) -> None:
        logging.getLogger("grpc._cython.cygrpc").addFilter(_is_worth_logging)
        standard = Standard(front.site)
        self._server = grpc.aio.server(handlers=[front, *standard.handlers()], options=_options(limits))
        self._health = standard.health
        self._certificate: grpc.ServerCertificateConfiguration | None = None
        self._tls: ServerTls | None = None
        self._stopping: asyncio.Task[None] | None = None

    async def use_certificate(self, tls: ServerTls | None) -> None:
        """Set the certificate for new handshakes, so that a renewed one needs no restart."""
        if tls and tls is not self._tls:  # a reload keeps the last `tls` while its files are missing
            pair = await asyncio.to_thread(lambda: (tls.key_file.read_bytes(), tls.cert_file.read_bytes()))
            self._certificate = grpc.ssl_server_certificate_configuration([pair])
            self._tls = tls

    async def open(self, address: Address, tls: ServerTls | None) -> Address:
        """Returns the address in use, which differs for port 0. Raises `OSError`."""
        await self.use_certificate(tls)
        try:
            if first := self._certificate:
                credentials = grpc.dynamic_ssl_server_credentials(first, lambda: self._certificate or first)
                port = self._server.add_secure_port(str(address), credentials)
            else:
                port = self._server.add_insecure_port(str(address))
        except RuntimeError:
            raise OSError(0, "it is in use, or not this machine's") from None
        for service in SERVICES.values():
            await self._health.set(service, health_pb2.HealthCheckResponse.SERVING)
        await self._server.start()
        return Address(address.host, port)

    async def fail_health(self) -> None:
        await self._health.enter_graceful_shutdown()

    def stop_accepting(self) -> None:
        """Open calls go on until `close`."""
        self._stopping = asyncio.create_task(self._server.stop(_MAX_INT))

    async def close(self) -> None:
        await self._server.stop(_CLOSING_SECONDS)
