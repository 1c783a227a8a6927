"""Lets a reload go on when a secret outside the agents is missing, so that revocations and other changes apply.

A secret is missing if its file is unusable or its variable is not set. The setting that holds it keeps the value of
the last load. A new issuer or API key has no such value, so it is left out.
"""

import copy
from typing import Any

from gateway.config.auth import Issuer
from gateway.config.document import Location, value_at
from gateway.config.schema import Config

_ISSUER_SECRETS = ("introspection", "proxy_url", "tls", "token")
_LEFT_OUT = object()


def names_a_file(raw: dict[str, Any], location: Location) -> bool:
    """Whether the value at `location` is read from files: `{file: PATH}`, a key such as `ca_file`, or `tls`."""
    value, key = value_at(raw, location), str(location[-1]) if location else ""
    if isinstance(value, dict):
        return list(value) == ["file"] or key == "tls"
    return isinstance(value, str) and key.endswith("_file")


def setting_of(location: Location) -> Location | None:
    """The setting around `location` that can keep its last value, if there is one."""
    match location:
        case ("auth", "issuers", int(), key, *_) if key in _ISSUER_SECRETS:
            return location[:4]
        case ("auth", "api_keys", int(), "sha256"):
            return location[:3]
        case (key, *_) if key in Config.model_fields and key not in ("auth", "agents", "agents_dir", "defaults"):
            return location[:1]
    return None


def with_last_values(raw: dict[str, Any], settings: set[Location], last: Config) -> dict[str, Any]:
    """A copy of `raw` in which each of `settings` has its validated value from `last`, so no file is read for it."""
    changed = copy.deepcopy(raw)
    for setting in settings:
        match setting:
            case ("auth", "issuers", int(index), str(key)):
                entries = changed["auth"]["issuers"]
                entry = _last_entry(raw["auth"]["issuers"][index], key, last)
                entries[index] = entries[index] | {key: getattr(entry, key)} if entry else _LEFT_OUT
            case ("auth", "api_keys", int(index)):
                changed["auth"]["api_keys"][index] = _LEFT_OUT
            case (str(key),):
                changed[key] = getattr(last, key)
    for key in {str(setting[1]) for setting in settings if setting[0] == "auth"}:
        changed["auth"][key] = [entry for entry in changed["auth"][key] if entry is not _LEFT_OUT]
    return changed


def _last_entry(written: dict[str, Any], secret: str, last: Config) -> Issuer | None:
    """The last load's entry for the same issuer or tenant: the one with the same audience, or one that has `secret`."""

    def listed(key: str) -> list[Any]:
        value = written.get(key)
        return value if isinstance(value, list) else [value]

    tenants = [str(tenant).lower() for tenant in listed("entra_tenants")]
    same = [
        entry
        for entry in last.auth.issuers
        if (entry.issuer == written.get("issuer") if entry.issuer else not set(entry.entra_tenants).isdisjoint(tenants))
    ]
    same_audience = [entry for entry in same if entry.audience == listed("audience")]
    return next(iter(same_audience or [entry for entry in same if getattr(entry, secret)]), None)
