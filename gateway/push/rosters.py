"""Which registrations a task has, by the ids of their configurations.

An agent that is followed knows no webhook, so this is how a caller reads and deletes those. A roster is stored like an
outbox that is never due, and is sealed with `store_key`.
"""

import hashlib
import os

from msgspec import msgpack

from gateway.protocol.errors import GatewayError, Problem
from gateway.push.registrations import Registration
from gateway.store import formats
from gateway.store.contract import Store
from gateway.store.outboxes import Row

MAX_WEBHOOKS = 32


class Roster:
    """`agent` is the name under which the agent's tasks are recorded. The store must have a sealer."""

    def __init__(self, store: Store, agent: str, task_id: str) -> None:
        assert store.sealer
        self._store, self._sealer = store, store.sealer
        self._key = hashlib.sha256(formats.encode_text(f"roster:{len(agent)}:{agent}{task_id}")).digest()

    async def _read(self) -> tuple[dict[str, Registration], bytes]:
        row = await self._store.outboxes.read(self._key)
        opened = row and self._sealer.open(row.value, self._key)
        secrets = msgpack.decode(opened, type=dict[str, str]) if opened else {}
        loaded = {name: await Registration.load(self._store, f"/push/{secret}") for name, secret in secrets.items()}
        return {name: it for name, it in loaded.items() if it}, row.version if row else b""

    async def registrations(self) -> dict[str, Registration]:
        """Those that have not ended, oldest first."""
        return (await self._read())[0]

    async def require_room(self, config_id: str) -> None:
        followed = {name for name, it in (await self.registrations()).items() if it.details.followed}
        if len(followed - {config_id}) >= MAX_WEBHOOKS:
            raise GatewayError(Problem.INVALID_PARAMS, f"The task has {MAX_WEBHOOKS} webhooks. Delete one first.")

    async def put(self, config_id: str, registration: Registration) -> dict[str, Registration]:
        """Returns those that it replaces, by id: the one with this id, and the oldest if there are too many."""
        while True:
            before, version = await self._read()
            others = [(name, it.secret) for name, it in before.items() if name != config_id]
            secrets = dict([*others, (config_id, registration.secret)][-MAX_WEBHOOKS:])
            value = self._sealer.seal(msgpack.encode(secrets), self._key)
            row = Row(self._key, bytes(8), os.urandom(8), value, formats.today() + registration.details.keep_days)
            if await self._store.outboxes.write(row, version):
                return {name: it for name, it in before.items() if it.secret not in secrets.values()}
