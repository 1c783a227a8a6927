"""An upstream's card and endpoint, as one caller may see them."""

import hashlib

from gateway.credentials.credential import Credential
from gateway.protocol.model import Json
from gateway.upstream.discovery import Discovery, Guarded, Viewer
from gateway.upstream.endpoints import Endpoint, choose_endpoint
from gateway.upstream.summaries import Summary


class Cards:
    def __init__(self, discovery: Discovery, credential: Credential) -> None:
        self._discovery, self._credential = discovery, credential

    def viewer(self, owner: bytes, token: str) -> Viewer:
        credential = self._credential
        key = (owner, hashlib.sha256(token.encode(errors="replace")).digest()) if credential.personal else "gateway"
        return Viewer(
            key,
            credential.personal,
            lambda: credential.headers(token),
            lambda: credential.forget(token),
            credential.sign if credential.signs else None,
        )

    async def public(self, agent_id: str) -> Json | None:
        """None if the upstream shows it only to those with credentials."""
        try:
            return await self._discovery.card(agent_id, None)
        except Guarded:
            return None

    @property
    def shared_viewer(self) -> Viewer | None:
        """The gateway's own credentials. None if the agent can be reached only as a caller."""
        return None if self._credential.personal else self.viewer(b"", "")

    def summary(self, agent_id: str, owner: bytes = b"", token: str = "") -> Summary | None:
        """The summary of a card that is held, and that this caller would get by asking for it. It fetches nothing."""
        # A search asks this of every agent, so the usual case, a card that anyone may read, takes one look-up.
        public = self._discovery.summary(agent_id, None)
        if public or not self._discovery.guarded(agent_id):
            return public
        return self._discovery.summary(agent_id, self.viewer(owner, token))

    def needs_reading(self, agent_id: str) -> bool:
        """Whether the card that all callers share is missing or old."""
        viewer = self.shared_viewer if self._discovery.guarded(agent_id) else None
        return self._discovery.summary_due(agent_id, viewer)

    async def read_for_summary(self, agent_id: str) -> None:
        await self._discovery.read_unasked(agent_id, self.shared_viewer)

    def endpoint_of(self, agent_id: str, card: Json) -> Endpoint:
        return self._discovery.known_endpoint(agent_id) or choose_endpoint(self._discovery.upstream, agent_id, card)
