"""aiohttp's errors, as the gateway's."""

import errno
import ssl

import aiohttp

from gateway.config.tls import certificate_remedy
from gateway.protocol.errors import Fault, GatewayError, Problem
from gateway.upstream.errors import TOO_SLOW, Broken, NotConnected, out_of_descriptors

# These are raised before a byte of the request has left.
NOT_CONNECTED = (aiohttp.ClientConnectorError, aiohttp.ConnectionTimeoutError, aiohttp.ClientHttpProxyError)
_FAULTS: dict[type[Exception], Fault] = {
    aiohttp.ClientProxyConnectionError: "proxy",
    aiohttp.ClientHttpProxyError: "proxy",
    aiohttp.ClientConnectorDNSError: "no_address",
    aiohttp.ClientConnectorSSLError: "tls",
    aiohttp.ConnectionTimeoutError: "connect_timeout",
}
_NOT_TLS = ("WRONG_VERSION_NUMBER", "RECORD_LAYER_FAILURE")  # OpenSSL's names for it, before and since 3.2


def transport_error(error: BaseException) -> GatewayError:
    # Never the error's repr, which can hold the request's headers.
    cause = f"{type(error).__name__}: {error if isinstance(error, OSError) else ''}".rstrip(": ")
    if isinstance(error, NOT_CONNECTED):
        if getattr(error, "errno", None) in (errno.EMFILE, errno.ENFILE):
            return out_of_descriptors()
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            return NotConnected(cause, "certificate", certificate_remedy(error.certificate_error))
        if isinstance(error.__cause__, ssl.SSLError) and getattr(error.__cause__, "reason", "") in _NOT_TLS:
            return NotConnected(cause, "not_tls")
        return NotConnected(cause, _FAULTS.get(type(error), "connection_refused"))
    if isinstance(error, TimeoutError):
        return GatewayError(TOO_SLOW.problem, TOO_SLOW.message, cause=cause, fault="too_slow")
    if isinstance(error, aiohttp.ClientResponseError):
        return GatewayError(Problem.INVALID_AGENT_RESPONSE, "The agent's reply is not valid HTTP.", cause=cause)
    return Broken(cause)
