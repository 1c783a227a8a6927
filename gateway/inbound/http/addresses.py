"""The caller's address, and ours as the caller knows it. Forwarding headers count only from `trusted_proxies`."""

import functools
import ipaddress
import re
from collections.abc import Iterable, Mapping
from urllib.parse import quote, urlsplit

from aiohttp import web
from multidict import MultiMapping

from gateway.config.schema import Config
from gateway.inbound.http.routes import METADATA_PATH

_HOST = re.compile(r"(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]+)(:[0-9]{1,5})?")
_PREFIX = re.compile(r"(/[A-Za-z0-9_~-][A-Za-z0-9._~-]*)+")
_PORT = re.compile(r"(?<=\]):\d+$|^([^:]+):\d+$")
_DEFAULT_PORTS = {"http": "80", "https": "443"}


class Addresses:
    def __init__(self, config: Config) -> None:
        self._config = config
        self._trusts = functools.lru_cache(1024)(functools.partial(_is_trusted, config))

    def caller(self, request: web.BaseRequest) -> str:
        peer = request.remote or ""
        return self.nearest(peer, request.headers, request.forwarded) if self._config.trusted_proxies else peer

    def nearest(self, address: str, headers: MultiMapping[str], forwarded: Iterable[Mapping[str, str]] = ()) -> str:
        """The nearest hop that is not a trusted proxy. Addresses further away could be forged."""
        if self._trusts(address):
            hops = _values(headers, "X-Forwarded-For") or [hop.get("for", "") for hop in forwarded]
            while hops and self._trusts(address):
                address = _PORT.sub(r"\1", hops.pop()).strip("[]")
        return address

    def root(self, request: web.BaseRequest) -> str:
        if self._config.public_url:
            return self._config.public_url
        scheme, host, prefix = request.scheme, request.headers.get("Host", ""), ""
        if self._trusts(request.remote or ""):
            # The last value is the trusted proxy's own; those before it may be the caller's.
            standard = request.forwarded[-1] if request.forwarded else {}
            said = _last(request, "X-Forwarded-Proto") or standard.get("proto", "")
            scheme = said.lower() if said.lower() in _DEFAULT_PORTS else scheme
            host = _last(request, "X-Forwarded-Host") or standard.get("host") or host
            port = _last(request, "X-Forwarded-Port")
            if port not in ("", _DEFAULT_PORTS[scheme]) and (bare := _HOST.fullmatch(host)) and not bare[2]:
                host = f"{host}:{port}"
            prefix = _last(request, "X-Forwarded-Prefix").rstrip("/")
        host = host if _HOST.fullmatch(host) else str(self._config.listen)
        return f"{scheme}://{host}{prefix if _PREFIX.fullmatch(prefix) else ''}"

    def base(self, request: web.BaseRequest, agent_id: str) -> str:
        return _under(self.root(request), agent_id)

    def base_for_grpc(self, agent_id: str) -> str:
        """gRPC does not say which host its caller asked for, so only the configuration can."""
        config = self._config
        named = config.grpc and config.grpc.public_url and urlsplit(f"//{config.grpc.public_url.split('//')[-1]}")
        address = config.listen._replace(host=named.hostname or "") if named else config.listen
        return _under(config.public_url or f"{'https' if config.tls else 'http'}://{address}", agent_id)

    def metadata(self, request: web.BaseRequest, path: str) -> str:
        """Where the resource at `path` is described: RFC 9728 puts the well-known part between host and path."""
        root = urlsplit(self.root(request))
        return f"{root.scheme}://{root.netloc}{METADATA_PATH}{root.path}{path}"


def _is_trusted(config: Config, address: str) -> bool:
    """It is not a method, because caching a method would put the whole configuration in a reference cycle."""
    try:
        parsed = ipaddress.ip_address(address)
    except ValueError:
        return False
    parsed = getattr(parsed, "ipv4_mapped", None) or parsed
    return any(parsed in network for network in config.trusted_proxies)


def _under(root: str, agent_id: str) -> str:
    return f"{root}/agents/{quote(agent_id, safe='@')}"


def _values(headers: MultiMapping[str], name: str) -> list[str]:
    return [value.strip() for line in headers.getall(name, ()) for value in line.split(",")]


def _last(request: web.BaseRequest, name: str) -> str:
    return (_values(request.headers, name) or [""])[-1]
