"""The end of a dialect on one agent (RFC 8594)."""

import time
from datetime import UTC, datetime
from email.utils import format_datetime

from gateway.config import policy
from gateway.protocol.errors import GatewayError, Problem


class Sunset:
    def __init__(self, version: str, config: policy.Sunset) -> None:
        self.config = config
        self._version = version
        moment = datetime.combine(config.date, datetime.min.time(), UTC)
        self._ends = moment.timestamp()
        self.headers = {"Sunset": format_datetime(moment, usegmt=True)}
        if config.link:
            self.headers["Link"] = f'<{config.link}>; rel="sunset"'

    @property
    def passed(self) -> bool:
        return time.time() >= self._ends

    def refusal(self, client: str) -> GatewayError | None:
        """The error for this client's sends, or None if they are still allowed."""
        date, link = self.config.date.isoformat(), self.config.link
        if not self.passed or client in self.config.except_clients:
            return None
        message = f"This agent stopped taking A2A {self._version} on {date}. Use 1.0, and send `A2A-Version: 1.0`."
        return GatewayError(
            Problem.VERSION_NOT_SUPPORTED,
            f"{message} See {link}" if link else message,
            cause=f"`sunset` of {self._version}",
            fault="sunset",
            facts={"sunset": date} | ({"link": link} if link else {}),
        )


def build_sunsets(config: policy.Sunset | None) -> dict[str, Sunset]:
    """The sunset of each dialect. Ending 0.3 also ends 0.2, or a caller could send the same messages as 0.2."""
    return {version: Sunset(version, config) for version in ("0.3", "0.2")} if config else {}
