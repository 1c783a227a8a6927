"""What one entry under `auth.issuers` trusts, and how its tokens name a caller."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from gateway.auth.identity import client_key_of, identity_headers, owner_of
from gateway.auth.jwks import Key, KeySource
from gateway.auth.principal import Principal
from gateway.auth.refusals import invalid_token, quoted
from gateway.auth.tokens import Claims, find_claim, is_text, strings, values
from gateway.config.auth import Issuer

_DISCOVERY = "/.well-known/openid-configuration"
# By cloud: the origins of the `iss` in Entra's v1 and v2 tokens. The second also serves discovery for both.
ENTRA_CLOUDS = {
    "public": ("https://sts.windows.net", "https://login.microsoftonline.com"),
    "usgov": ("https://sts.windows.net", "https://login.microsoftonline.us"),
    "china": ("https://sts.chinacloudapi.cn", "https://login.partner.microsoftonline.cn"),
}
_CLIENT_CLAIMS = ("azp", "appid", "client_id", "cid")
_SCOPE_CLAIMS = ("scope", "scp", "roles", "permissions")
# How issuers mark a token that grants no access: Cognito and Hydra in `token_use`, Keycloak in `typ`.
_NOT_FOR_ACCESS = {
    "token_use": ("id", "refresh_token"),
    "typ": ("ID", "Refresh", "Offline", "Logout"),
    "token_type": ("refresh_token",),
}
# RFC 7662's members, without `sub` and `username`. An answer with only these names no user, so the client calls.
_USERLESS = frozenset({"active", "scope", "client_id", "token_type", "exp", "iat", "nbf", "aud", "iss", "jti"})


@dataclass(frozen=True, slots=True, eq=False)
class Trust:
    """One accepted `iss`. `name` is the configured issuer or tenant; `server` is where callers get tokens."""

    config: Issuer
    name: str
    issuer: str
    server: str
    source: KeySource
    tenant: str = ""

    def audiences(self, claims: Claims) -> frozenset[str]:
        # Cognito's access tokens have no `aud`: AWS says to check their `client_id` in its place.
        usual = "client_id" if "aud" not in claims and claims.get("token_use") == "access" else "aud"
        return frozenset(strings(find_claim(claims, self.config.claims.audience or usual)))

    def principal(self, claims: Claims, key: Key | None, token: str, introspected: bytes = b"") -> Principal:
        """The caller of a token that is known to be genuine. `key` verified its signature; an opaque one has none."""
        self._check_claims(claims)
        self._check_binding(claims)
        if self.tenant and key:
            self._check_tenant(claims, key)
        names = self.config.claims
        usual = "oid" if self.tenant else "client_id" if introspected and _USERLESS.issuperset(claims) else "sub"
        subject_claim = names.subject or usual
        caller = _first_name(claims, [subject_claim])
        if not caller:
            raise invalid_token(
                f"The token has no {subject_claim} claim to name its caller. "
                "Get one that has, or have the gateway's operator set claims.subject.",
                f"the token has no `{subject_claim}`",
                "auth.issuers.claims.subject",
            )
        client = _first_name(claims, [names.client] if names.client else _CLIENT_CLAIMS)
        scope_claims = _SCOPE_CLAIMS if names.scopes is None else names.scopes
        return Principal(
            caller=caller,
            client=client,
            issuer=self.issuer,
            owner=owner_of(self.name, caller),
            scopes=frozenset(scope for claim in scope_claims for scope in _scopes(find_claim(claims, claim))),
            audiences=self.audiences(claims),
            tenant=self.tenant,
            headers=identity_headers(caller, client),
            client_key=client_key_of(self.name, client, caller),
            introspected=introspected,
            basis=(self, key),
            token=token,
        )

    def _check_claims(self, claims: Claims) -> None:
        required = self.config.claims.require
        for name, wanted in required.items():
            held = find_claim(claims, name)
            if {_spelling(value) for value in values(wanted)}.isdisjoint(map(_spelling, values(held))):
                raise invalid_token(
                    f"The token's {name} claim is not one that this gateway accepts. Ask its operator which are.",
                    f"the token's `{name}` is not what `claims.require` asks for",
                    "auth.issuers.claims.require",
                )
        for name, kinds in _NOT_FOR_ACCESS.items():
            if claims.get(name) in kinds and name not in required:
                raise invalid_token(
                    "The token is an ID token or a refresh token. Send the access token.",
                    f"not an access token: its `{name}` is {quoted(claims[name])}",
                )

    def _check_binding(self, claims: Claims) -> None:
        """A token with `cnf` (RFC 7800) is valid only with proof of a key, and the gateway checks no such proof."""
        if claims.get("cnf") and not self.config.proxy_checks_token_binding:
            raise invalid_token(
                "The token is bound to a key or certificate (cnf), which this gateway cannot check. "
                "Get a plain bearer token.",
                "the token has `cnf`; if a proxy in front checks the binding, set `proxy_checks_token_binding`",
                "auth.issuers.proxy_checks_token_binding",
            )

    def _check_tenant(self, claims: Claims, key: Key) -> None:
        """Entra's tenants share key sets, so the token's tenant is checked, and the key's `issuer` if it has one."""
        key_issuer = str(key.jwk.get("issuer", self.issuer)).replace("{tenantid}", self.tenant)
        if claims.get("tid") != self.tenant or key_issuer not in (self.issuer, self.server):
            raise invalid_token(
                "The token's tid or signing key is not its issuer's. Get a new token from your tenant.",
                f"the token's `tid` is {quoted(claims.get('tid'))}, and its key is for {quoted(key_issuer)}",
                "auth.issuers.entra_tenants",
            )


def trusts_of(config: Issuer) -> list[Trust]:
    def source(base: str, issuer: str) -> KeySource:
        return KeySource(config.jwks_url) if config.jwks_url else KeySource(base.rstrip("/") + _DISCOVERY, issuer)

    if issuer := config.issuer:
        return [Trust(config, issuer, issuer, issuer, source(issuer, issuer))]
    sts, login = ENTRA_CLOUDS[config.entra_cloud]
    trusts = []
    for tenant in config.entra_tenants:
        v1, v2 = f"{sts}/{tenant}/", f"{login}/{tenant}/v2.0"
        trusts.append(Trust(config, tenant, v1, v2, source(f"{login}/{tenant}", v1), tenant))
        trusts.append(Trust(config, tenant, v2, v2, source(v2, v2), tenant))
    return trusts


def _first_name(claims: Claims, paths: Iterable[str]) -> str:
    found = (find_claim(claims, path) for path in paths)
    return next((str(claim) for claim in found if type(claim) is int or (claim and is_text(claim))), "")


def _spelling(value: Any) -> str | None:
    """Issuers write `true` or `"true"`, and `7` or `"7"`, and so do operators."""
    return str(value).lower() if isinstance(value, int) else value if isinstance(value, str) else None


def _scopes(claim: Any) -> list[str]:
    """Only a string is split: the role "not admin" in an array must not grant "admin"."""
    return [scope for scope in strings(claim.split(" ") if isinstance(claim, str) else claim) if scope]
