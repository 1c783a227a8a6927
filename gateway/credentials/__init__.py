"""The credentials that the gateway sends to upstreams.

Each kind that needs a library is imported when it is first built, so the interface can be used without any of them.
"""

from typing import TYPE_CHECKING

from gateway.config.credentials import AwsSigV4, Bearer, Credentials, Google, Header, NoCredentials, Passthrough
from gateway.credentials.aws import AwsSigner
from gateway.credentials.credential import CallersToken, Credential, Fixed
from gateway.credentials.google import GoogleToken

if TYPE_CHECKING:
    from gateway.outbound.client import Client

__all__ = ["Credential", "build_credential"]


def build_credential(config: Credentials, http: "Client", proxy: str | None) -> Credential:
    match config:
        case NoCredentials():
            return Fixed({})
        case Bearer():
            return Fixed({"Authorization": f"Bearer {config.token.get_secret_value().removeprefix('Bearer ')}"})
        case Header():
            return Fixed({config.name: config.value.get_secret_value()})
        case Passthrough():
            return CallersToken()
        case AwsSigV4():
            return AwsSigner(config, proxy)
        case Google():
            return GoogleToken(config, proxy)
        case _:
            from gateway.credentials.oauth import OAuthToken

            return OAuthToken(config, http, proxy)
