"""How the gateway proves to a token endpoint that it is the client. Files are read anew each time, off the loop."""

import asyncio
import base64
import time
import uuid
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any
from urllib.parse import quote_plus

import jwt
from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, rsa

from gateway.config.credentials import Certificate, OAuthClient

_ASSERTION_TYPE = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
_ASSERTION_SECONDS = 300


class ProofError(Exception):
    """Says which file is unusable, for the operator."""


@dataclass(frozen=True, slots=True, repr=False)
class Proof:
    """`secret` is what a log must not repeat, should the endpoint quote it."""

    secret: str
    form: dict[str, str] = field(default_factory=dict)
    headers: dict[str, str] = field(default_factory=dict)


async def prove(config: OAuthClient) -> Proof:
    if config.client_secret is None:
        assertion = await asyncio.to_thread(_assertion, config)
        form = {"client_id": config.client_id, "client_assertion_type": _ASSERTION_TYPE, "client_assertion": assertion}
        return Proof(assertion, form)
    secret = config.client_secret.get_secret_value()
    if config.client_auth == "post":
        return Proof(secret, {"client_id": config.client_id, "client_secret": secret})
    # RFC 6749 2.3.1: both halves are form-encoded first.
    pair = f"{quote_plus(config.client_id)}:{quote_plus(secret)}"
    return Proof(secret, headers={"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"})


def _assertion(config: OAuthClient) -> str:
    try:
        if config.certificate:
            return _sign(config, config.certificate)
        assert config.assertion_file
        return config.assertion_file.read_text("ascii", errors="replace").strip()
    except OSError as error:
        raise ProofError(f"cannot read {error.filename} ({error.strerror}); restore it or correct the path") from None


def _sign(config: OAuthClient, files: Certificate) -> str:
    """A client assertion (RFC 7523). Entra ID finds the certificate by `x5t`."""
    try:
        key, algorithm, thumbprint = _load(files.cert_file.read_bytes(), files.key_file.read_bytes())
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise ProofError(
            f"{files.cert_file} and {files.key_file} are unusable; "
            "give a PEM certificate and its own RSA or P-256 key, without a password"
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
    return jwt.encode(claims, key, algorithm, {"x5t": thumbprint})


@lru_cache(maxsize=16)
def _load(cert_pem: bytes, key_pem: bytes) -> tuple[Any, str, str]:
    """Cached by content, since checking an RSA key takes tens of milliseconds."""
    certificate = x509.load_pem_x509_certificate(cert_pem)
    key = serialization.load_pem_private_key(key_pem, password=None)
    if key.public_key() != certificate.public_key():
        raise ValueError("the key is another certificate's")
    thumbprint = base64.urlsafe_b64encode(certificate.fingerprint(hashes.SHA1())).rstrip(b"=").decode()
    if isinstance(key, rsa.RSAPrivateKey):
        return key, "RS256", thumbprint
    if isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP256R1):
        return key, "ES256", thumbprint
    raise ValueError("the key is of another type")
