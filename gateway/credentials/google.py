"""A Google access token or ID token for the gateway's own account, through google-auth."""

import time
from collections.abc import Mapping
from datetime import UTC
from functools import partial
from typing import Any

from gateway.config.credentials import Google
from gateway.credentials.grants import DEFAULT_SECONDS, Issued
from gateway.credentials.refusals import own_fault, unreachable, without_secrets
from gateway.credentials.vendor import LOAD_SECONDS, VendorCredential


class GoogleToken(VendorCredential[Mapping[str, str]]):
    def __init__(self, config: Google, proxy: str | None) -> None:
        super().__init__()
        self._config = config
        self._proxy = proxy

    async def headers(self, token: str) -> Mapping[str, str]:
        return await self._granted()

    def _load(self) -> Issued[Mapping[str, str]]:
        from google.auth.exceptions import GoogleAuthError, TransportError
        from google.auth.transport.requests import Request

        transport = Request()
        # Only https, as the metadata server speaks plain HTTP and must be asked directly.
        request = partial(transport, timeout=LOAD_SECONDS, proxies={"https": self._proxy} if self._proxy else None)
        try:
            account = self._account(request)
            account.refresh(request)
        except (GoogleAuthError, OSError, ValueError) as error:
            cause = f"google-auth could not get a token ({without_secrets(str(error))})"
            if isinstance(error, TransportError) or getattr(error, "retryable", False):
                raise unreachable(cause, "check that the gateway may connect to Google's token service") from None
            remedy = "attach a service account to the gateway, or check `key_file` or GOOGLE_APPLICATION_CREDENTIALS"
            raise own_fault(cause, remedy) from None
        finally:
            transport.session.close()
        headers: dict[str, str] = {}
        account.apply(headers)
        seconds = account.expiry.replace(tzinfo=UTC).timestamp() - time.time() if account.expiry else DEFAULT_SECONDS
        return Issued({name.title(): value for name, value in headers.items()}, seconds)

    def _account(self, request: Any) -> Any:
        import google.auth
        from google.oauth2 import id_token, service_account

        config = self._config
        library: Any = service_account
        if config.key_file and config.audience:
            return library.IDTokenCredentials.from_service_account_file(
                config.key_file, target_audience=config.audience
            )
        if config.key_file:
            return library.Credentials.from_service_account_file(config.key_file, scopes=config.scope.split())
        if config.audience:
            return id_token.fetch_id_token_credentials(config.audience, request)  # type: ignore[no-untyped-call]
        return google.auth.default(config.scope.split(), request)[0]
