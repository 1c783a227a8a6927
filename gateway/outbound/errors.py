"""How a request fails. No error's text holds a path, a header or a body, so each may be logged."""

from gateway.protocol.errors import Fault


class HttpError(Exception):
    pass


class ConnectFailed(HttpError):
    """No byte of the request has left. `reason` is the text without the server's name."""

    def __init__(self, server: str, reason: str, fault: Fault, remedy: str = "") -> None:
        super().__init__(f"cannot connect to {server}: {reason}")
        self.reason, self.fault, self.remedy = reason, fault, remedy


class ConnectionLost(HttpError):
    """The request may have arrived, and its reply is missing or incomplete."""


class NotHttp(HttpError):
    """The server answered, but not with the status line and headers of HTTP/1."""
