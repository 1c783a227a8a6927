"""Which sends are the same. The digests are stored, so their inputs are part of format 3."""

from hashlib import sha256
from typing import TypeGuard

import msgspec
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from gateway.isolation import ids
from gateway.protocol import leaves
from gateway.protocol.model import Json

_encode = msgspec.json.Encoder(order="sorted").encode
_checksummer = AESGCM(bytes(16))
_EMPTY: tuple[object, ...] = (None, "", [], {})


class Fingerprint(msgspec.Struct, frozen=True, gc=False):
    """`content` and `message_id` are empty for a send with no key, since its `name` already covers both."""

    name: bytes  # of the record in the store
    secret: bytes  # seals the answer. It is never stored, so only a repeat of the request can open that.
    content: str = ""
    message_id: str = ""


def fingerprint(owner: bytes, agent_id: str, key: str, params: Json, may_have_leaves: bool) -> Fingerprint:
    """The content is read from the model, so it is the same in each dialect and binding.

    It has every field that the agent gets, also those that A2A does not define. It leaves out `configuration`, which
    says how to answer and holds a webhook's secret. With a key it also leaves out the `messageId`, because a program
    that builds its message again gets a new one.
    """
    message = params["message"]
    content = (
        agent_id,
        owner,
        key.encode(errors="surrogatepass") if key else message["messageId"],
        bool(key),
        [*map(_with_checksums, message["parts"])] if may_have_leaves else message["parts"],
        _fields_but(("messageId", "parts"), message),
        _fields_but(("message", "configuration"), params),
    )
    digest = sha256(_encode(content)).digest()
    stored, secret = digest[:16], digest[16:]
    if not key:
        return Fingerprint(stored, secret)
    name = sha256(_encode(content[:4])).digest()[:16]
    return Fingerprint(name, secret, stored.hex(), storable_id(owner, message["messageId"]))


def _fields_but(left_out: tuple[str, ...], fields: Json) -> Json:
    """Empty fields are left out too, because protobuf cannot tell them from absent ones."""
    return {name: value for name, value in fields.items() if name not in left_out and value not in _EMPTY}


def _with_checksums(part: Json) -> Json:
    """A part with a 128-bit checksum (GMAC) in place of each large value, which is then neither copied nor decoded.

    That is over ten times quicker than SHA-256. A caller can make a collision on purpose, but only with its own send.
    """
    return {
        name: _checksummer.encrypt(bytes(12), b"", memoryview(value)) if _is_leaf(value) else value
        for name, value in part.items()
    }


def _is_leaf(value: object) -> TypeGuard[msgspec.Raw]:
    return type(value) is msgspec.Raw and len(value) >= leaves.LARGE


def storable_id(owner: bytes, message_id: str) -> str:
    """A random UUID as it is, and any other id derived, as the agent gets it."""
    return message_id if ids.is_random_uuid(message_id) else ids.derive(owner, message_id)
