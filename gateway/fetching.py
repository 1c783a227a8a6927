"""Fetches one small JSON document from an identity provider: bounded in size and time, and never redirected."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import aiohttp
import msgspec

MAX_BYTES = 1 << 20


class FetchError(Exception):
    """Says what went wrong, for the operator. It may name a host, and never holds what was sent."""


@dataclass(frozen=True, slots=True)
class Fetched:
    """`document` is empty unless the body is a JSON object."""

    status: int
    document: dict[str, Any] = field(repr=False)
    retry_after: int | None


async def fetch_json(
    session: aiohttp.ClientSession,
    url: str,
    seconds: float,
    *,
    form: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
    proxy: str | None = None,
) -> Fetched:
    """GET `url`, or POST `form` to it. Any status is an answer; no answer is a `FetchError`."""
    # A connection of its own, because aiohttp fails a POST on a pooled one that the server has just closed.
    once = {} if form is None else {"Connection": "close"}
    body = bytearray()
    try:
        async with session.request(
            "GET" if form is None else "POST",
            url,
            data=form,
            headers={"Accept": "application/json", **once, **(headers or {})},
            proxy=proxy,
            allow_redirects=False,
            auto_decompress=True,
            timeout=aiohttp.ClientTimeout(total=seconds),
        ) as response:
            async for chunk in response.content.iter_any():
                body += chunk
                if len(body) > MAX_BYTES:
                    raise FetchError(f"{url} sent more than {MAX_BYTES} bytes")
    except TimeoutError:
        raise FetchError(f"{url} did not answer within {seconds:g} s") from None
    except aiohttp.ClientResponseError as error:
        # Its text holds a URL, which for a proxy's refusal includes the proxy's password.
        raise FetchError(f"{url} cannot be reached ({type(error).__name__}, HTTP {error.status})") from None
    except (aiohttp.ClientError, UnicodeError) as error:
        detail = str(error) if isinstance(error, OSError) else type(error).__name__
        raise FetchError(f"{url} cannot be reached ({detail})") from None
    try:
        document = msgspec.json.decode(body, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        document = {}
    wait = response.headers.get("Retry-After", "")
    return Fetched(response.status, document, int(wait) if wait.isdecimal() and len(wait) < 10 else None)
