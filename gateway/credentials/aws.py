"""Signs each request with AWS Signature Version 4, through botocore."""

import asyncio
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlsplit

from gateway.config.credentials import AwsSigV4
from gateway.credentials.grants import Issued
from gateway.credentials.refusals import own_fault, without_secrets
from gateway.credentials.vendor import LOAD_SECONDS, VendorCredential

# AWS replaces temporary keys at least five minutes before they expire.
KEEP_SECONDS = 240.0
# SERVICE.REGION.amazonaws.com, behind any prefix, and the like in other partitions, VPC endpoints and function URLs.
_HOST = re.compile(
    r"(?:^|\.)(?P<service>[a-z0-9-]+?)(?:-fips|-url)?\.(?P<region>[a-z]{2,4}(?:-[a-z]+)+-\d+)"
    r"\.(?:(?:vpce\.)?amazonaws\.com(?:\.cn)?|on\.aws|api\.aws)$"
)
_ADDED = ("Authorization", "X-Amz-Date", "X-Amz-Security-Token")


class AwsSigner(VendorCredential[Any]):
    signs = True

    def __init__(self, config: AwsSigV4, proxy: str | None) -> None:
        super().__init__()
        self._config = config
        self._proxy = proxy

    async def headers(self, token: str) -> Mapping[str, str]:
        return {}

    async def sign(self, method: str, url: str, headers: Mapping[str, str], body: bytes) -> Mapping[str, str]:
        keys = await self._granted()
        # In a thread, as hashing a large body would stall other calls.
        return await asyncio.to_thread(self._sign, keys, method, url, headers, body)

    def _sign(self, keys: Any, method: str, url: str, headers: Mapping[str, str], body: bytes) -> Mapping[str, str]:
        from botocore.auth import SigV4Auth  # type: ignore[import-untyped]
        from botocore.awsrequest import AWSRequest  # type: ignore[import-untyped]

        # A proxy on the way may change any other header, which would void the signature.
        signed = {name: it for name, it in headers.items() if re.fullmatch("host|content-type|x-amz-.*", name, re.I)}
        parts = urlsplit(url)
        # Given apart from the URL, the query is put in its canonical encoding, however the operator wrote it.
        request = AWSRequest(method, url, signed, body, parse_qsl(parts.query, keep_blank_values=True))
        host = urlsplit(f"//{request.headers.get('Host', parts.netloc)}").hostname
        SigV4Auth(keys, *self._service_and_region(host or "")).add_auth(request)
        return {name: request.headers[name] for name in _ADDED if name in request.headers}

    def _service_and_region(self, host: str) -> tuple[str, str]:
        named = match.groupdict() if (match := _HOST.search(host)) else {}
        service, region = self._config.service or named.get("service"), self._config.region or named.get("region")
        if not (service and region):
            raise own_fault(f"{host} names no AWS service and region", "set `service` and `region` under `credentials`")
        return service, region

    def _load(self) -> Issued[Any]:
        from botocore.config import Config  # type: ignore[import-untyped]
        from botocore.exceptions import BotoCoreError, ClientError  # type: ignore[import-untyped]
        from botocore.session import Session  # type: ignore[import-untyped]

        config = self._config
        remedy = "give the gateway an AWS role, or set `profile`, or `access_key_id` and `secret_access_key`"
        try:
            session = Session(profile=config.profile)
            # For the requests to STS, when a role is assumed.
            proxies = {"https": self._proxy} if self._proxy else None
            session.set_default_client_config(Config(proxies=proxies, connect_timeout=5, read_timeout=LOAD_SECONDS))
            if config.region:
                session.set_config_variable("region", config.region)
            if config.access_key_id and config.secret_access_key:
                token = config.session_token.get_secret_value() if config.session_token else None
                session.set_credentials(config.access_key_id, config.secret_access_key.get_secret_value(), token)
            if found := session.get_credentials():
                return Issued(found.get_frozen_credentials(), KEEP_SECONDS)
        except (BotoCoreError, ClientError, OSError, ValueError) as error:
            raise own_fault(f"botocore could not get credentials ({without_secrets(str(error))})", remedy) from None
        raise own_fault("botocore found no AWS credentials", remedy)
