"""Which way an agent's notifications take to a webhook, and what the gateway can do with a webhook's secrets."""

import re

from gateway.config.credentials import NoCredentials
from gateway.protocol.model import Json
from gateway.store.contract import Store
from gateway.upstream.link import Destination

# The credentials of these schemes are a key or a password from which a proof is made, and are never sent themselves.
_SIGNING = re.compile(r"hmac|sig|sha-?\d|hs\d{3}|jws|digest|hawk|negotiate|ntlm|^mac$", re.IGNORECASE)


def signs(webhook: Json) -> bool:
    return any(map(_SIGNING.search, webhook.get("authentication", {}).get("schemes", ())))


def needs_the_agent(webhook: Json) -> bool:
    """Whether the webhook expects a proof that only its agent knows how to make.

    That is a signature, or a scheme without credentials, for which the agent shows a token of its own.
    """
    authentication = webhook.get("authentication", {})
    return signs(webhook) or bool(any(authentication.get("schemes", ())) and not authentication.get("credentials"))


def prefers_direct(store: Store, agent: Destination, webhook: Json, *, relays: bool) -> bool:
    """Whether the agent should post to this webhook itself, if it can.

    An agent may echo its credential in a notification, and only the gateway can hide that. So `auto` keeps such an
    agent's notifications with the gateway whenever there is a way.
    """
    upstream = agent.upstream
    if upstream.config.push != "auto":
        return not relays
    if upstream.credential_patterns or not isinstance(upstream.config.credentials, NoCredentials):
        return not (relays or can_follow(store, agent))
    return not relays or needs_the_agent(webhook)


def can_check(store: Store, agent: Destination) -> bool:
    """Whether the gateway can ask the agent for a task while its caller is away. No caller's token is stored."""
    return store.sealer is not None and not agent.credential.personal


def can_follow(store: Store, agent: Destination) -> bool:
    return agent.upstream.config.push in ("auto", "follow") and can_check(store, agent)
