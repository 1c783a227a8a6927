"""The failures of an HTTP request, as the gateway's errors."""

from gateway.outbound.errors import ConnectFailed, HttpError, NotHttp
from gateway.protocol.errors import GatewayError, Problem
from gateway.upstream.errors import Broken, NotConnected, out_of_descriptors


def transport_error(error: HttpError) -> GatewayError:
    if isinstance(error, ConnectFailed):
        if error.fault == "no_descriptors":
            return out_of_descriptors()
        return NotConnected(str(error), error.fault, error.remedy)
    if isinstance(error, NotHttp):
        return GatewayError(Problem.INVALID_AGENT_RESPONSE, "The agent's reply is not valid HTTP.", cause=str(error))
    return Broken(str(error))
