"""Checking the signature on an upstream's card.

The keys come only from the configuration, never from a URL or key that the card names. Of a card that passes, only what
its signature covers is used, so a field that was added after signing has no effect.
"""

import asyncio
from collections.abc import Iterator
from typing import Any

from jwt.utils import base64url_decode, base64url_encode

from gateway.auth.jwks import FETCH_SECONDS, Key, read_keys
from gateway.auth.tokens import Jwt
from gateway.config.cards import Verify
from gateway.outbound.fetching import Fetcher, FetchError
from gateway.protocol import jsontext
from gateway.protocol.card_forms import forms_of
from gateway.protocol.dialects.card_reading import decode_card
from gateway.protocol.errors import GatewayError, Problem
from gateway.protocol.model import Json

_MAX_SIGNATURES = 16
_REMEDY = "Have the agent sign its card, or correct the agent's `card.verify`."


class Verifier:
    def __init__(self, config: Verify, fetcher: Fetcher) -> None:
        self._config, self._fetcher = config, fetcher

    async def read(self, written: Any) -> Json:
        """The model's card, from a parsed one. Raises a `GatewayError` unless one of the keys has signed it."""
        if type(written) is not dict or type(written.get("signatures")) is not list or not written["signatures"]:
            raise _unverified("its card has no signature")
        keys = await self._keys()
        try:
            return await asyncio.to_thread(_read_signed_part, written, keys)
        except (ValueError, RecursionError):
            raise _unverified("what is signed is not a valid card") from None

    async def _keys(self) -> list[Key]:
        url, document = self._config.jwks_url, self._config.key_set
        if url:
            try:
                fetched = await self._fetcher.fetch(url, FETCH_SECONDS, {})
            except FetchError as error:
                raise _no_keys(error.cause, error.remedy) from None
            if fetched.status != 200:
                raise _no_keys(f"`card.verify.jwks_url` answered HTTP {fetched.status}", "Check that URL.")
            document = fetched.document
        if not (keys := read_keys(document)):
            raise _unverified("the key set of `card.verify` has no usable public key")
        return keys


def _read_signed_part(written: Json, keys: list[Key]) -> Json:
    signatures = list(_readable(written["signatures"][:_MAX_SIGNATURES]))
    for form in forms_of(jsontext.write(written)):
        payload = base64url_encode(form.payload)
        for protected, header, signature in signatures:
            signed = Jwt(protected + b"." + payload, signature, header["alg"], header.get("kid"), {})
            if any(key.signed(signed) for key in keys if key.jwk.get("kid") in (None, signed.key_id)):
                return decode_card(jsontext.decode(jsontext.write(form.card())))
    raise _unverified("no key of `card.verify` verifies its card's signature")


def _readable(signatures: list[Any]) -> Iterator[tuple[bytes, Json, bytes]]:
    """Each protected header as text and parsed, and its signature. RFC 7515 forbids ignoring what `crit` lists."""
    for entry in signatures:
        try:
            protected, signature = entry["protected"].encode(), base64url_decode(entry["signature"])
            header = jsontext.parse(base64url_decode(protected), 10)
        except (ValueError, TypeError, KeyError, AttributeError):
            continue
        if type(header) is dict and "alg" in header and "crit" not in header:
            yield protected, header, signature


def _unverified(cause: str) -> GatewayError:
    message = "The agent's card lacks a valid signature, so the gateway does not use it."
    return GatewayError(Problem.INVALID_AGENT_RESPONSE, message, cause=cause, remedy=_REMEDY)


def _no_keys(cause: str, remedy: str) -> GatewayError:
    """This counts as an outage, during which a card that was verified earlier stays in use."""
    message = "The keys that verify the agent's card cannot be fetched. Try again later."
    return GatewayError(Problem.UPSTREAM_FAILED, message, cause=cause, remedy=remedy)
