"""Webhooks that the relay stands in for.

A registration is stored under a hash of the secret in its relay URL, and sealed with a key derived from that secret.
The gateway keeps no secret: only the upstream has it, so the store alone reveals nothing.
"""

import hmac
import os
import re
import secrets

import msgspec
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from gateway.protocol.model import Json
from gateway.store import format_1
from gateway.store.contract import Store

SECRET = re.compile(r"/push/(wh_[A-Za-z0-9_-]{43})(?![\w-])")
_FORMAT = b"\x01"
_NONCE_BYTES = 12


class Details(msgspec.Struct):
    """Stored as JSON, so a field may be added, with a default, but never renamed."""

    agent_id: str
    dialect: str  # the webhook's
    owner: bytes
    identity: dict[str, str]  # the headers that tell the upstream who the caller is
    webhook: Json  # the caller's `url`, `token` and `authentication`
    token: str  # the one that the upstream was given
    task_id: str  # empty until the send that it came with has a task
    keep_days: int
    caller: str = ""
    client: str = ""
    issuer: str = ""
    tenant: str = ""
    scopes: frozenset[str] = frozenset()
    audiences: frozenset[str] = frozenset()
    tag: bytes = b""  # of the replica or session, if it was known
    token_marks: tuple[bytes, ...] = ()  # to hide the tokens that the upstream was shown, in any process
    task: bytes = b""  # the task as JSON, built from the notifications so far, if it cannot be fetched
    undelivered: bytes = b""  # the digest of the last notification, if the webhook did not accept it


def _derive(secret: str, purpose: bytes) -> bytes:
    return hmac.digest(secret.encode(), purpose, "sha256")


class Registration:
    def __init__(self, store: Store, details: Details, secret: str = "") -> None:
        self.details = details
        self.secret = secret or f"wh_{secrets.token_urlsafe(32)}"
        self._store = store

    @classmethod
    async def load(cls, store: Store, url: str) -> "Registration | None":
        """The registration that a relay URL, or its path, stands for."""
        match = SECRET.search(url)
        blob = await store.get_blob(_derive(match[1], b"name")) if match else None
        if not match or not blob:
            return None
        version, nonce, sealed = blob[:1], blob[1 : 1 + _NONCE_BYTES], blob[1 + _NONCE_BYTES :]
        try:
            opened = AESGCM(_derive(match[1], b"seal")).decrypt(nonce, sealed, version)
        except (InvalidTag, ValueError):
            return None
        details = msgspec.json.decode(opened, type=Details)
        forgotten = await format_1.is_forgotten(store, _derive(match[1], b"name"), details.owner)
        return None if forgotten else cls(store, details, match[1])

    async def save(self) -> None:
        nonce = os.urandom(_NONCE_BYTES)
        sealed = AESGCM(_derive(self.secret, b"seal")).encrypt(nonce, msgspec.json.encode(self.details), _FORMAT)
        await self._store.put_blob(
            _derive(self.secret, b"name"), _FORMAT + nonce + sealed, self.details.keep_days, self.details.owner
        )

    async def bind(self, task_id: str) -> None:
        """Tie the registration to its task. It is read again first, since a notification may have updated it."""
        if stored := await self.load(self._store, f"/push/{self.secret}"):
            self.details = stored.details
        if not self.details.task_id:
            bound = Registration(self._store, msgspec.structs.replace(self.details, task_id=task_id), self.secret)
            await bound.save()
            self.details = bound.details

    async def delete(self) -> None:
        await self._store.delete_blob(_derive(self.secret, b"name"))
