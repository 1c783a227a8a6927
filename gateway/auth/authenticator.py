"""Turns a request's headers into a principal.

An accepted token is cached until it expires, its key is withdrawn, or its issuer must be asked about it again.
Refused tokens are not cached, so invalid tokens cannot push valid ones out.
"""

import asyncio
import json
import re
import time
from typing import Any

from msgspec.structs import replace
from multidict import CIMultiDictProxy

from gateway.auth.deny import DenyList
from gateway.auth.identity import owner_of
from gateway.auth.introspection import Introspector
from gateway.auth.issuers import ENTRA_CLOUDS, Trust, trusts_of
from gateway.auth.jwks import Key, KeySet, KeySource, Route, unpublished_key
from gateway.auth.keys import KEY_PREFIX, digest_key, key_principal, unknown_key
from gateway.auth.principal import ANONYMOUS, Principal
from gateway.auth.refusals import Refusal, invalid_token, quoted, wrong_audience
from gateway.auth.tokens import Claims, Jwt, parse_jwt, valid_until
from gateway.auth.verdicts import Verdicts
from gateway.config.auth import API_KEY_ISSUER, Auth, Issuer
from gateway.outbound.client import Client
from gateway.outbound.fetching import Fetcher, FetchError
from gateway.protocol.errors import GatewayError, Problem

_SENDABLE = re.compile(r"[!-~]+")


class Authenticator:
    def __init__(self, config: Auth, http: Client, previous: "Authenticator | None" = None) -> None:
        """`previous` is from before a reload. Its keys are reused, and so is its cache if the rules are the same."""
        self.config = config
        self._api_keys = {key.sha256: key_principal(key) for key in config.api_keys}
        self._key_names = {key.name for key in config.api_keys}
        self._denied = DenyList(config)
        self.verdicts = Verdicts()
        self.trusts: dict[str, list[Trust]] = {}
        self.key_sets: dict[KeySource, KeySet] = {}
        self._routes: dict[KeySource, Route] = {}
        self._sets_by_name: dict[str, set[KeySet]] = {}
        self._introspector: Introspector | None = None
        held = previous.key_sets if previous else {}
        for entry in config.issuers:
            if entry.introspection and entry.issuer:
                fetcher = _fetcher(entry, http, "`introspection.url`")
                self._introspector = Introspector(entry.introspection, entry.issuer, fetcher)
            for trust in trusts_of(entry):
                if trust.source not in self.key_sets:
                    self.key_sets[trust.source] = held.get(trust.source) or KeySet(trust.source)
                    self._routes[trust.source] = Route(_fetcher(entry, http, "the URL"), entry.token)
                self.trusts.setdefault(trust.issuer, []).append(trust)
                self._sets_by_name.setdefault(trust.name, set()).add(self.key_sets[trust.source])
        if previous and _rules(previous.config) == _rules(config):
            self.trusts, self.verdicts = previous.trusts, previous.verdicts
        self.authorization_servers = list(dict.fromkeys(trusts[0].server for trusts in self.trusts.values()))

    async def authenticate(self, headers: CIMultiDictProxy[str]) -> Principal:
        """Raises a 401, a 403 for `auth.deny`, or a 503 if the issuer is needed and cannot be reached.

        A bearer token wins over `X-API-Key`.
        """
        scheme, _, bearer = headers.get("Authorization", "").partition(" ")
        bearer = bearer.strip(" \t") if scheme.lower() == "bearer" else ""
        if self.config.anonymous:
            return replace(ANONYMOUS, token=bearer) if bearer and _SENDABLE.fullmatch(bearer) else ANONYMOUS
        principal = self.verdicts.find(bearer) or await self._identify(bearer, headers.get("X-API-Key", ""))
        return self._denied.check(principal)

    def confirm(self, principal: Principal) -> Principal:
        """Check the caller of an open call against the current configuration and keys.

        Returns its current principal, or raises the refusal that a new call would get. Expiry is not checked, and
        the token is not introspected again.
        """
        if self.config.anonymous:
            return replace(ANONYMOUS, token=principal.token)
        match principal.basis:
            case str(digest):
                if digest not in self._api_keys:
                    raise unknown_key()
                principal = self._api_keys[digest]
            case (Trust() as trust, Key() | None as key):
                if trust not in self.trusts.get(trust.issuer, ()):
                    claims = principal.claims
                    trust = self._trust_for(claims, introspected=key is None)
                    principal = trust.principal(claims, key, principal.token, principal.introspected)
                if key and self.key_sets[trust.source].withdrew(key):
                    raise unpublished_key(key.jwk.get("kid"))
            case _:
                raise self._no_credentials()
        return self._denied.check(principal)

    def confirm_stored(self, principal: Principal, *, name_is_cut: bool = False) -> Principal:
        """Raises a 403 if a webhook's caller, of whom only the stored names are known, has lost its access.

        An API key's principal is returned with the key's current scopes. A token's scopes cannot be looked up.
        """
        if self.config.anonymous:
            return principal
        caller, client = principal.caller, principal.client
        issuers = [*self._sets_by_name, *([API_KEY_ISSUER] if caller in self._key_names else [])]
        issuer = next((name for name in issuers if owner_of(name, caller) == principal.owner), None)
        # The owner's digest cannot be computed from a shortened name, so a missing match proves nothing there.
        if issuer is None and not name_is_cut:
            message, cause = "The caller may no longer use this gateway.", "the caller's API key or issuer was removed"
            raise Refusal(Problem.FORBIDDEN, message, "auth", cause)
        self._denied.check(Principal(caller, client, issuer or "", principal.owner))
        if issuer != API_KEY_ISSUER:
            return principal
        keys = (it for it in self._api_keys.values() if it.caller == caller)
        return replace(principal, scopes=frozenset(scope for key in keys for scope in key.scopes))

    async def refresh(self) -> None:
        """Fetch the key sets that are due, and try a failing introspection again. Failures show in `health`."""
        retried = [self._introspector.check()] if self._introspector and self._introspector.problem else []
        await asyncio.gather(
            *(keys.fetch(self._routes[source]) for source, keys in self.key_sets.items() if keys.due), *retried
        )

    def health(self) -> dict[str, bool]:
        """By issuer or Entra tenant id: whether its tokens can be checked, judging by the last try."""
        return {
            name: not self._problem(name) and all(keys.loaded for keys in self._needed_keys(name))
            for name in self._sets_by_name
        }

    async def check(self) -> dict[str, FetchError | None]:
        """Try every issuer now. By issuer or tenant id: what is wrong, if anything."""
        asked = [self._introspector.check()] if self._introspector else []
        await asyncio.gather(*(keys.fetch(self._routes[source]) for source, keys in self.key_sets.items()), *asked)
        return {name: self._problem(name) for name in self._sets_by_name}

    def _problem(self, name: str) -> FetchError | None:
        problems = [keys.problem for keys in self._needed_keys(name)]
        if self._introspector and self._introspector.issuer == name:
            problems.append(self._introspector.problem)
        return next(filter(None, problems), None)

    def _needed_keys(self, name: str) -> list[KeySet]:
        """An issuer of opaque tokens need not publish any."""
        optional = self._introspector is not None and self._introspector.issuer == name
        return [keys for keys in self._sets_by_name[name] if keys.loaded or not optional]

    async def _identify(self, bearer: str, api_key: str) -> Principal:
        if not (bearer or api_key):
            raise self._no_credentials()
        if principal := self._api_keys.get(digest_key(bearer or api_key)):
            return principal
        # A removed or mistyped key is still a secret, so it is not shown to an issuer.
        if not (bearer and self.trusts) or bearer.startswith(KEY_PREFIX):
            raise unknown_key()
        if token := parse_jwt(bearer):
            return await self._verify(token, bearer)
        if self._introspector and _SENDABLE.fullmatch(bearer):
            return await self._introspect(self._introspector, bearer)
        raise invalid_token(
            "The bearer token is neither a well-formed JWT nor a known API key. Send it whole, without quotes.",
            f"the token ({len(bearer)} characters) is no JWT and no known API key; an opaque one needs `introspection`",
        )

    async def _verify(self, token: Jwt, text: str) -> Principal:
        """The checks that need no request come first, and only a correctly signed JWT is introspected."""
        expires = valid_until(token.claims, time.time())
        trust = self._trust_for_jwt(token.claims)
        key = await self.key_sets[trust.source].signer(token, self._routes[trust.source])
        if self._introspector and trust.config.introspection:
            return await self._introspect(self._introspector, text, token.claims, key)
        principal = trust.principal(token.claims, key, text)
        self.verdicts.add(principal, expires, trust, key)
        return principal

    async def _introspect(
        self, introspector: Introspector, text: str, signed: Claims | None = None, key: Key | None = None
    ) -> Principal:
        """For a JWT, `signed` are its claims and `key` has verified them."""
        ask_again = time.time() + introspector.config.cache_seconds
        claims = await introspector.claims(text, signed)
        now = time.time()
        # An answer need not have an `exp`. The default only has to outlast `ask_again`.
        expires = valid_until({"exp": max(ask_again, now) + 1} | claims, now)
        trust = self._trust_for(claims, introspected=True)
        principal = trust.principal(claims, key, text, json.dumps(claims).encode())
        self.verdicts.add(principal, min(expires, ask_again), trust, key)
        return principal

    def _trust_for_jwt(self, claims: Claims) -> Trust:
        """A JWT with no audience, such as Keycloak's lightweight token, may get one from introspection."""
        if self._introspector and self._introspector.issuer == claims.get("iss"):
            trusts = self.trusts[self._introspector.issuer]
            if not any(trust.audiences(claims) for trust in trusts):
                return next(trust for trust in trusts if trust.config.introspection)
        return self._trust_for(claims, introspected=False)

    def _trust_for(self, claims: Claims, *, introspected: bool) -> Trust:
        """The first entry with the token's issuer and one of its audiences."""
        issuer = claims.get("iss")
        if not isinstance(issuer, str):
            raise invalid_token("The token has no iss claim. Get one that names its issuer.", "the token has no `iss`")
        # An introspection answer counts only for the entries that have `introspection`.
        trusts = [trust for trust in self.trusts.get(issuer, ()) if trust.config.introspection or not introspected]
        if not trusts:
            raise invalid_token(
                "The token's issuer is not one that this gateway accepts. "
                "Get a token from an authorization server in the resource metadata.",
                f"no entry in `auth.issuers` has the issuer {quoted(issuer)}{_cloud_hint(issuer)}",
                "auth.issuers",
            )
        for trust in trusts:
            if not trust.audiences(claims).isdisjoint(trust.config.audience):
                return trust
        accepted = (audience for trust in trusts for audience in trust.config.audience)
        raise wrong_audience(trusts[0].audiences(claims), accepted, "auth.issuers.audience")

    def _no_credentials(self) -> GatewayError:
        keys = ", or an API key in `X-API-Key`" if self._api_keys else ""
        message = (
            f"This call needs a token. Send `Authorization: Bearer TOKEN`{keys}."
            if self.trusts
            else "This call needs an API key. Send it as `Authorization: Bearer KEY` or in `X-API-Key`."
        )
        return GatewayError(Problem.UNAUTHENTICATED, message, cause="no credentials", challenge={})


def _fetcher(entry: Issuer, http: Client, setting: str) -> Fetcher:
    proxy = entry.proxy_url.get_secret_value() if entry.proxy_url else None
    return Fetcher(http, setting, proxy, entry.tls.context if entry.tls else None)


def _rules(config: Auth) -> list[dict[str, Any]]:
    """The settings that cached tokens depend on. `tls`, `proxy_url` and `token` only say how to reach the issuer."""
    return [entry.model_dump(exclude={"tls", "proxy_url", "token"}) for entry in config.issuers]


def _cloud_hint(issuer: str) -> str:
    cloud = next((name for name, origins in ENTRA_CLOUDS.items() if issuer.startswith(origins)), "public")
    return "" if cloud == "public" else f", which needs `entra_cloud: {cloud}`"
