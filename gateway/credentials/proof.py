"""How the gateway proves to a token endpoint that it is the client. Files are read anew each time, off the loop."""

import asyncio
import hashlib
import time
import uuid
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import jwt
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from jwt.utils import base64url_encode

from gateway.config.credentials import Certificate, OAuthClient
from gateway.credentials.refusals import ENTRA_TOKEN_PATH, own_fault
from gateway.outbound.fetching import client_secret_proof

_ASSERTION_TYPE = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
_ASSERTION_SECONDS = 300
_KEYCLOAK_PATH = "/protocol/openid-connect/token"


@dataclass(frozen=True, slots=True, repr=False)
class Proof:
    """`secret` is removed from the endpoint's error text before that is logged."""

    secret: str
    form: dict[str, str]
    headers: dict[str, str]


async def prove(config: OAuthClient) -> Proof:
    if config.client_secret is None:
        assertion = await asyncio.to_thread(_assertion, config)
        form = {"client_id": config.client_id, "client_assertion_type": _ASSERTION_TYPE, "client_assertion": assertion}
        return Proof(assertion, form, {})
    form, headers = client_secret_proof(config.client_id, config.client_secret, config.client_auth)
    return Proof(config.client_secret.get_secret_value(), form, headers)


def _assertion(config: OAuthClient) -> str:
    try:
        if config.certificate:
            return _sign(config, config.certificate)
        assert config.assertion_file
        return config.assertion_file.read_text("ascii", errors="replace").strip()
    except OSError as error:
        raise own_fault(f"cannot read {error.filename} ({error.strerror})", "restore it or correct the path") from None


def _sign(config: OAuthClient, files: Certificate) -> str:
    """A client assertion (RFC 7523). Entra ID finds the certificate by `x5t`; Keycloak, by its key's digest."""
    try:
        key, algorithm, thumbprint, key_digest = _load(files.cert_file.read_bytes(), files.key_file.read_bytes())
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise own_fault(
            f"{files.cert_file} and {files.key_file} are unusable",
            "give a PEM certificate and its own RSA or P-256 key, without a password",
        ) from None
    now = int(time.time())
    claims = {
        "aud": config.token_url,
        "iss": config.client_id,
        "sub": config.client_id,
        "jti": str(uuid.uuid4()),
        "iat": now,
        "nbf": now,
        "exp": now + _ASSERTION_SECONDS,
    }
    # Issuers refuse an unknown `kid`. So one is derived only for Entra ID and Keycloak, whose rules are known.
    path = urlsplit(config.token_url).path
    derived = thumbprint if ENTRA_TOKEN_PATH.fullmatch(path) else key_digest if path.endswith(_KEYCLOAK_PATH) else None
    named = {"kid": key_id} if (key_id := files.key_id or derived) else {}
    return jwt.encode(claims, key, algorithm, {"x5t": thumbprint, **named})


@lru_cache(maxsize=16)
def _load(cert_pem: bytes, key_pem: bytes) -> tuple[Any, str, str, str]:
    """Cached by content, since checking an RSA key takes tens of milliseconds."""
    certificate = x509.load_pem_x509_certificate(cert_pem)
    key = serialization.load_pem_private_key(key_pem, password=None)
    if key.public_key() != certificate.public_key():
        raise ValueError("the key is another certificate's")
    thumbprint = base64url_encode(certificate.fingerprint(hashes.SHA1())).decode()
    public = key.public_key().public_bytes(serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo)
    key_digest = base64url_encode(hashlib.sha256(public).digest()).decode()
    if isinstance(key, rsa.RSAPrivateKey):
        return key, "RS256", thumbprint, key_digest
    if isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1):
        return key, "ES256", thumbprint, key_digest
    raise ValueError("the key is of another type")
