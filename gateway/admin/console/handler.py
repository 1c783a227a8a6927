"""The console's URLs, and who may use them.

With `admin.token`, the data needs it. Without one the console is served only from a loopback listener, and only under
a loopback name: a web page can point its own name at 127.0.0.1, but cannot change the `Host` that its browser sends.
"""

import asyncio
import math
import re
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from aiohttp import web

from gateway.admin.console import cards, clients, overview, translation
from gateway.admin.console.guesses import Guesses, TooManyGuesses
from gateway.admin.console.recent import Recent
from gateway.admin.console.unapplied import Unapplied
from gateway.config.values import Address, is_loopback
from gateway.core.handling import Core
from gateway.flights import Flights
from gateway.inbound.http.addresses import Addresses
from gateway.protocol import jsontext
from gateway.protocol.bindings.binding import JSON
from gateway.protocol.dialects import DIALECTS
from gateway.store.contract import StoreDown
from gateway.telemetry.call import CallReport

_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".svg": "image/svg+xml", ".css": "text/css", ".js": "text/javascript"}
_FILES = {f"/{file.name}".removesuffix("/index.html"): file for file in _STATIC.iterdir() if file.suffix in _TYPES}
_DOCUMENTS = ("/api/overview", "/api/failures", "/api/usage", "/api/cards")
_METHODS = {**dict.fromkeys((*_FILES, *_DOCUMENTS), ("GET", "HEAD")), "/api/translate": ("POST",)}
_PASS = "Console-Pass"
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
}
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([^:]+))(?::[0-9]+)?")
_UPLOAD_SECONDS = 10
_MAX_TRANSLATIONS = 8
# A document is cached for this many times the time it took to build, so that viewers do not slow down calls.
_CACHE_FACTOR = 20
_MAX_CACHE_SECONDS = 3

OpenCalls = Callable[[], Iterable[CallReport]]


class _Refusal(Exception):
    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        super().__init__(message)
        self.status, self.headers = status, headers or {}


class Console:
    """`core` gives the configuration in force. `listen` is the address in use, which no reload changes."""

    def __init__(self, core: Callable[[], Core], listen: Address, recent: Recent, unapplied: Unapplied) -> None:
        self._core = core
        self._local = is_loopback(listen.host)
        self._recent = recent
        self._unapplied = unapplied
        self._guesses = Guesses("")
        self._started = time.time()
        self._documents: dict[str, bytes] = {}
        self._making: Flights[bytes] = Flights()
        self._translator = ThreadPoolExecutor(1, "console")  # its thread starts with the first text
        self._translations = 0

    def serves(self, path: str) -> bool:
        return path in _METHODS

    async def handle(self, request: web.BaseRequest, path: str, open_calls: OpenCalls) -> web.Response:
        core = self._core()
        try:
            headers = _HEADERS | self._admit(request, path, core)
            if (method := request.method) not in (methods := _METHODS[path]):
                raise _Refusal(405, f"This URL takes {' or '.join(methods)}.", {"Allow": ", ".join(methods)})
            if path in _FILES:
                body, content_type = await asyncio.to_thread(_FILES[path].read_bytes), _TYPES[_FILES[path].suffix]
            elif method == "POST":
                body, content_type = await self._translate(request), JSON
            else:
                body, content_type = await self._cached(path, core, open_calls), JSON
        except _Refusal as refusal:
            response = web.Response(text=f"{refusal}\n", status=refusal.status, headers=_HEADERS | refusal.headers)
            if request.body_exists:  # it may be unread, or unreadable
                response.force_close()
            return response
        return web.Response(body=body, content_type=content_type, charset="utf-8", headers=headers)

    def _admit(self, request: web.BaseRequest, path: str, core: Core) -> dict[str, str]:
        """Check that the request may use the console, and return the headers to add to its reply."""
        admin = core.config.admin
        if admin is None or not (admin.token or self._local):
            raise _Refusal(404, "The console is off. Set `admin.token`, or put `admin.listen` on loopback.")
        if admin.token is None:
            host = _HOST.fullmatch(request.headers.get("Host", "").lower())
            if not (host and is_loopback(host[1] or host[2])):
                raise _Refusal(403, "Open the console as localhost or 127.0.0.1. Any other name needs `admin.token`.")
            return {}
        if path in _FILES:
            return {}
        if self._guesses.token != (token := admin.token.get_secret_value()):
            self._guesses = Guesses(token)
        scheme, _, guess = request.headers.get("Authorization", "").partition(" ")
        source = Addresses(core.config).caller(request), request.headers.get(_PASS, "")
        try:
            if scheme.lower() == "bearer" and self._guesses.is_right(guess.strip(), *source, time.monotonic()):
                return {_PASS: self._guesses.browser_pass}
        except TooManyGuesses as error:
            wait = str(math.ceil(error.wait))
            raise _Refusal(429, f"Too many wrong tokens. Try again in {wait} s.", {"Retry-After": wait}) from None
        raise _Refusal(401, "Send `admin.token` as a bearer token.", {"WWW-Authenticate": "Bearer"})

    async def _document(self, path: str, core: Core, open_calls: OpenCalls) -> bytes:
        if path == "/api/overview":
            return await overview.document(core, self._recent, self._unapplied, open_calls(), self._started)
        if path == "/api/failures":
            return await self._recent.failures.document(open_calls())
        if path == "/api/cards":
            return await cards.document(core)
        try:
            return await clients.document(core)
        except StoreDown:
            raise _Refusal(503, "The store is down, so the usage records cannot be read.") from None

    async def _cached(self, path: str, core: Core, open_calls: OpenCalls) -> bytes:
        async def make_and_keep() -> bytes:
            began = time.monotonic()
            document = self._documents[path] = await self._document(path, core, open_calls)
            seconds = min(_CACHE_FACTOR * (time.monotonic() - began), _MAX_CACHE_SECONDS)
            asyncio.get_running_loop().call_later(seconds, self._documents.pop, path, None)
            return document

        return self._documents.get(path) or await self._making.join(path, make_and_keep)

    async def _translate(self, request: web.BaseRequest) -> bytes:
        # A page on another origin cannot send this type without a preflight, which is never granted.
        if request.content_type != JSON:
            raise _Refusal(415, f"Send the text as {JSON}.")
        if (source := request.query.get("from", "")) and source not in DIALECTS:
            raise _Refusal(400, f"`from` must be one of: {', '.join(DIALECTS)}.")
        if self._translations >= _MAX_TRANSLATIONS:
            raise _Refusal(503, "Too many texts are being translated. Try again.", {"Retry-After": "1"})
        self._translations += 1
        try:
            text = await _read(request)
            return await asyncio.wrap_future(self._translator.submit(_translated, text, source))
        finally:
            self._translations -= 1


async def _read(request: web.BaseRequest) -> bytes:
    text = bytearray()
    try:
        async with asyncio.timeout(_UPLOAD_SECONDS):
            while chunk := await request.content.readany():
                text += chunk
                if len(text) > translation.MAX_BYTES:
                    raise _Refusal(413, f"The text is over the limit of {translation.MAX_BYTES >> 10} KiB.")
    except TimeoutError:
        raise _Refusal(408, "The text did not arrive in time.") from None
    except web.RequestPayloadError:
        raise _Refusal(400, "The request's body cannot be read.") from None
    return bytes(text)


def _translated(text: bytes, source: str) -> bytes:
    try:
        return jsontext.write(translation.translate(text, DIALECTS.get(source)))
    except translation.Untranslatable as error:
        return jsontext.write({"problem": str(error), "line": error.line, "column": error.column})
