"""What an upstream is shown."""

import aiohttp

from gateway.config.credentials import Bearer, Credentials, Header, NoCredentials, Passthrough
from gateway.credentials.credential import CallersToken, Credential, Fixed
from gateway.credentials.endpoint import TokenEndpoint
from gateway.credentials.granted import Granted

__all__ = ["Credential", "build_credential"]


def build_credential(config: Credentials, session: aiohttp.ClientSession, proxy: str | None) -> Credential:
    match config:
        case NoCredentials():
            return Fixed({})
        case Bearer():
            return Fixed({"Authorization": f"Bearer {config.token.get_secret_value().removeprefix('Bearer ')}"})
        case Header():
            return Fixed({config.name: config.value.get_secret_value()})
        case Passthrough():
            return CallersToken()
        case _:
            return Granted(TokenEndpoint(config, session, proxy))
