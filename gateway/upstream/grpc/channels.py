"""The connections to one gRPC server. A call starts only on one that is ready, so a failed connect has sent nothing."""

import asyncio
import contextlib
import ssl
from pathlib import Path

import grpc
from yarl import URL

from gateway.config.agent import Agent
from gateway.flights import Flights
from gateway.outbound.pool import GREATEST_AGE
from gateway.protocol.errors import Fault
from gateway.upstream.errors import NotConnected
from gateway.upstream.transport import LINGER_SECONDS

# Proxies allow about this many streams on a connection, and gRPC would queue further calls without a word.
_CALLS_AT_ONCE = 100
_OPTIONS: dict[str, int | str] = {
    "grpc.enable_retries": 0,
    "grpc.service_config_disable_resolution": 1,
    # A shared connection would bring its back-off along, and hide an agent that has come up.
    "grpc.use_local_subchannel_pool": 1,
    # Servers punish more frequent pings. The timeout also ends a connection whose writes are not acknowledged.
    "grpc.keepalive_time_ms": 360_000,
    "grpc.keepalive_timeout_ms": 20_000,
    # The window would grow with a fast link, and let in events that a slow caller has not asked for yet.
    "grpc.http2.bdp_probe": 0,
    "grpc.enable_channelz": 0,
    "grpc.primary_user_agent": "a2a-gateway",
}
_READY, _FAILED = grpc.ChannelConnectivity.READY, grpc.ChannelConnectivity.TRANSIENT_FAILURE
# gRPC explains a failed connect only in free text. These phrases are used only to classify it for the operator.
_FAULTS: dict[str, Fault] = {
    "wrong_version_number": "not_tls",
    "certificate_verify_failed": "certificate",
    "verification": "certificate",
    "handshake": "tls",
    "resolving": "no_address",
    "dns": "no_address",
    "proxy": "proxy",
}
_REMEDIES: dict[Fault, str] = {
    "certificate": "Renew the server's certificate, use a host that it names, or trust its CA with `tls.ca_file`.",
    "connection_refused": "Check that the agent serves gRPC there. With `card.url` set, `url` is its gRPC address.",
}


class Channel:
    """`calls` counts the calls that use it.

    It takes calls until it is `GREATEST_AGE` old, so that a busy agent's calls follow DNS, and closes itself after the
    last of them. Garbage collection would not close it.
    """

    def __init__(self, channel: grpc.aio.Channel, among: list["Channel"]) -> None:
        self.grpc, self._among = channel, among
        self.calls = 0
        self.connecting: Flights[None] = Flights()
        among.append(self)
        self._keeper = asyncio.create_task(self._keep())

    async def _keep(self) -> None:
        try:
            await asyncio.sleep(GREATEST_AGE)
            self.retire()
            if self.calls:
                await asyncio.Future()  # until `release` cancels it
        finally:
            self.retire()
            await self.grpc.close(LINGER_SECONDS)

    def retire(self) -> None:
        """It gets no new calls. Those that it has may still finish, as after a server's GOAWAY."""
        if self in self._among:
            self._among.remove(self)

    def release(self) -> None:
        self.calls -= 1
        if not self.calls and self not in self._among:
            self._keeper.cancel()


class Server:
    """`name` is the host to present when `origin` has a bare address."""

    def __init__(self, config: Agent, origin: URL, name: str | None, message_bytes: int) -> None:
        self._config, self._secure = config, origin.scheme == "https"
        self._address = f"{origin.host_subcomponent}:{origin.port}"
        self._options = _OPTIONS | {"grpc.max_receive_message_length": message_bytes}
        if config.proxy_url:
            self._options["grpc.http_proxy"] = config.proxy_url.get_secret_value()
        else:
            self._options["grpc.enable_http_proxy"] = 0  # as over HTTP, the environment names no proxy
        if name:
            self._options["grpc.default_authority"] = f"{name}:{origin.port}"
        self._credentials: grpc.ChannelCredentials | None = None
        self._channels: list[Channel] = []

    async def take(self) -> Channel:
        """A channel that is ready, with this call counted. Raises `NotConnected`."""
        if self._secure and self._credentials is None:
            self._credentials = await asyncio.to_thread(_credentials, self._config)
        channel = next((it for it in self._channels if it.calls < _CALLS_AT_ONCE), None) or self._open()
        channel.calls += 1
        try:
            if channel.grpc.get_state() is not _READY:
                await channel.connecting.join(None, lambda: self._connect(channel))
        except BaseException as error:
            channel.release()
            if isinstance(error, NotConnected):
                raise error.copy() from None
            raise
        return channel

    def _open(self) -> Channel:
        target, options = f"dns:///{self._address}", list(self._options.items())
        if self._credentials:
            return Channel(grpc.aio.secure_channel(target, self._credentials, options), self._channels)
        return Channel(grpc.aio.insecure_channel(target, options), self._channels)

    async def _connect(self, channel: Channel) -> None:
        why = ""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._config.timeouts.connect):
                while (state := channel.grpc.get_state(try_to_connect=True)) not in (_READY, _FAILED):
                    await channel.grpc.wait_for_state_change(state)
                if state is _READY:
                    return
                why = await _why_not(channel.grpc)
        channel.retire()
        fault: Fault = next((it for words, it in _FAULTS.items() if words in why.lower()), "connection_refused")
        cause = f"gRPC to {self._address}: {why or 'no answer within `timeouts.connect`'}"
        raise NotConnected(cause, fault if why else "connect_timeout", _REMEDIES.get(fault, ""))


async def _why_not(channel: grpc.aio.Channel) -> str:
    """Why the channel cannot connect. gRPC reports that only to a call, so this makes a harmless one."""
    try:
        check: grpc.aio.UnaryUnaryMultiCallable[bytes, bytes] = channel.unary_unary("/grpc.health.v1.Health/Check")
        await check(b"")
    except grpc.aio.AioRpcError as error:
        return (error.details() or "")[:300]
    return "the first try failed"


def _credentials(config: Agent) -> grpc.ChannelCredentials:
    """The TLS credentials.

    Without `tls.ca_file` the system's CAs are used, as over HTTP, instead of gRPC's own list.
    """
    tls = config.tls
    authorities = (tls and tls.ca_file) or ssl.get_default_verify_paths().cafile
    chain = tls.cert_file if tls else None
    key = (tls.key_file or chain) if tls else None
    try:
        return grpc.ssl_channel_credentials(
            *(Path(it).read_bytes() if it else None for it in (authorities, key, chain))
        )
    except OSError as error:
        raise NotConnected(str(error), "tls", "Restore the files of the agent's `tls`.") from None
