"""Three SDK agents that each keep their tasks in memory, behind two gateway processes that share Redis."""

import asyncio
import collections
import contextlib

import pytest

from tests.interop import views
from tests.interop.agents import SdkAgent
from tests.interop.callers import PYTHON_V10
from tests.interop.wire import Wire, api_key, send_v0_3, send_v1_0

KEYS = [api_key(name) for name in ("alice", "bob", "carol")]
ENTRIES = {"isolated": True, "shared": False}


class Conversation:
    """Each call goes through the other gateway. Conversations differ in caller, version and isolation."""

    def __init__(self, number, http, gateways):
        self.number = number
        self._speaks_1_0 = number % 2
        entry, (key, _) = list(ENTRIES)[number // 2 % 2], KEYS[number % 3]
        version = "1.0" if self._speaks_1_0 else None
        self._wires = collections.deque(Wire(http, f"{it.url}/agents/{entry}", key, version) for it in gateways)
        self._wires.rotate(number // 4)

    def _call(self, method, params):
        self._wires.rotate()
        return self._wires[0].call(method, params)

    def try_send(self, text, **fields):
        if self._speaks_1_0:
            return self._call("SendMessage", send_v1_0(text, **fields))
        return self._call("message/send", send_v0_3(text, **fields))

    def try_poll(self):
        return self._call("GetTask" if self._speaks_1_0 else "tasks/get", {"id": self.task_id})

    async def send(self, text, **fields):
        result = (await self.try_send(text, **fields)).result
        return views.read_v1_0(result) if self._speaks_1_0 else views.read_v0_3(result)

    async def poll(self):
        result = (await self.try_poll()).result
        return views.read_v1_0({"task": result}) if self._speaks_1_0 else views.read_v0_3(result)

    async def hold(self):
        """A question, its answer, and a second task in the same context, with polls between."""
        asked = await self.send("ask")
        self.task_id, self.context_id = asked.task_id, asked.context_id
        assert (await self.poll()).state == "input-required"
        answered = await self.send(f"city {self.number}", taskId=self.task_id)
        self.port = answered.artifacts[0]["metadata"]["port"]
        assert (await self.poll()).text == f"Done: city {self.number}"
        later = await self.send("do more", contextId=self.context_id)
        assert later.artifacts[0]["metadata"] == {"port": self.port, "turn": 3}


async def for_each(conversations, action):
    """Twelve at a time: enough to keep every replica busy."""
    slots = asyncio.Semaphore(12)

    async def run(conversation):
        async with slots:
            await action(conversation)

    await asyncio.gather(*map(run, conversations))


@pytest.fixture
async def replicas(tmp_path):
    with contextlib.ExitStack() as stack:
        agents = [SdkAgent(PYTHON_V10, tmp_path) for _ in range(3)]
        yield await asyncio.gather(*(asyncio.to_thread(stack.enter_context, agent) for agent in agents))


async def test_conversations_stay_with_their_replica_and_fail_only_with_it(replicas, redis_server, start_gateway, http):
    config = {
        "redis": {"url": redis_server.url, "timeout": 20},
        "auth": {"api_keys": [entry for _, entry in KEYS]},
        "defaults": {"url": f"{replicas[0].url}/a2a", "replicas": [it.url for it in replicas], "scopes": []},
        "agents": {
            name: {"isolation": isolated, "card": {"url": f"{replicas[0].url}/.well-known/agent-card.json"}}
            for name, isolated in ENTRIES.items()
        },
    }
    gateways = await asyncio.gather(start_gateway(config), start_gateway(config))
    conversations = [Conversation(number, http, gateways) for number in range(300)]
    await for_each(conversations, Conversation.hold)
    shares = collections.Counter(conversation.port for conversation in conversations)
    assert all(shares[replica.port] >= 30 for replica in replicas), shares

    # The one that `url` names, so that nothing can lean on it.
    gone, *survivors = replicas
    gone.kill()

    async def check(conversation):
        if conversation.port != gone.port:
            assert (await conversation.poll()).state == "completed"
            return
        for reply in (
            await conversation.try_poll(),
            await conversation.try_send("do", contextId=conversation.context_id),
        ):
            assert reply.status in (502, 503) and "replica" in reply.error["message"], reply

    await for_each(conversations, check)
    fresh = [Conversation(number, http, gateways) for number in range(300, 324)]
    await for_each(fresh, Conversation.hold)
    assert {conversation.port for conversation in fresh} == {replica.port for replica in survivors}
