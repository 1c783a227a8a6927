"""Fetches one small JSON document from an identity provider: bounded in size and time, and never redirected."""

import asyncio
import base64
import contextlib
import ssl
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote_plus, urlencode

import msgspec
from pydantic import SecretStr
from yarl import URL

from gateway.outbound.client import Client
from gateway.outbound.errors import ConnectFailed, HttpError
from gateway.outbound.origins import Origin

MAX_BYTES = 1 << 20


class FetchError(Exception):
    """What went wrong and what to change, for the operator. It may name a host, and never holds what was sent."""

    def __init__(self, cause: str, remedy: str) -> None:
        super().__init__(f"{cause}; {remedy}")
        self.cause = cause
        self.remedy = remedy


@dataclass(frozen=True, slots=True)
class Fetched:
    """`document` is empty unless the body is a JSON object."""

    status: int
    document: dict[str, Any] = field(repr=False)
    retry_after: int | None


@dataclass(frozen=True, slots=True, repr=False)
class Fetcher:
    """The way to one provider. `setting` names the key that holds its URL, for a remedy."""

    http: Client
    setting: str
    proxy: str | None = None
    tls: ssl.SSLContext | None = None

    async def fetch(
        self, url: str, seconds: float, headers: Mapping[str, str], form: Mapping[str, str] | None = None
    ) -> Fetched:
        """GET `url`, or POST `form` to it. Any status is an answer; no answer is a `FetchError`."""
        remedy = f"check {self.setting}, and that the gateway may connect to it"
        method, headers, body = "GET", {"Accept": "application/json", **headers}, bytearray()
        if form is not None:
            method, headers["Content-Type"] = "POST", "application/x-www-form-urlencoded"
        parsed = URL(url)
        origin, target = Origin(str(parsed.origin()), self.tls, self.proxy), parsed.raw_path_qs
        try:
            async with asyncio.timeout(seconds) as deadline:
                sent = urlencode(form or {}).encode()
                response = await self.http.request(
                    origin, method, target, headers, sent, retry=form is None, timed_out=deadline.expired
                )
                with contextlib.closing(response):
                    while chunk := await response.read():
                        body += chunk
                        if len(body) > MAX_BYTES:
                            raise FetchError(f"{url} sent more than {MAX_BYTES} bytes", f"check {self.setting}")
        except TimeoutError:
            raise FetchError(f"{url} did not answer within {seconds:g} s", remedy) from None
        except HttpError as error:
            if isinstance(error, ConnectFailed) and error.fault == "certificate":
                raise FetchError(f"the certificate of {url} is refused ({error.reason})", error.remedy) from None
            raise FetchError(f"{url} cannot be reached ({error})", remedy) from None
        try:
            document = msgspec.json.decode(body, type=dict[str, Any])
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            document = {}
        wait = response.headers.get("Retry-After", "")
        return Fetched(response.status, document, int(wait) if wait.isdecimal() and len(wait) < 10 else None)


def client_secret_proof(client_id: str, secret: SecretStr, method: str) -> tuple[dict[str, str], dict[str, str]]:
    """The form fields and the headers that show an OAuth client's secret, by the method `post` or `basic`."""
    if method == "post":
        return {"client_id": client_id, "client_secret": secret.get_secret_value()}, {}
    # RFC 6749 2.3.1: both halves are form-encoded first.
    pair = f"{quote_plus(client_id)}:{quote_plus(secret.get_secret_value())}"
    return {}, {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}
