"""Each framework's streams, through a relay that cuts them."""

import asyncio
import random
from urllib.parse import urlsplit

import pytest

from tests.real.frameworks.calls import answer_in, answer_to, say, state_of, unwrapped
from tests.real.frameworks.environments import FRAMEWORKS
from tests.support.relay import Relay
from tests.support.upstream import ask

STREAMS = 24


# Agno cannot get a task by its id alone, so its streams cannot be resumed. FastA2A 0.6 does not stream.
@pytest.mark.parametrize("agent", sorted(set(FRAMEWORKS) - {"agno", "fasta2a-0.6"}))
async def test_a_cut_stream_gives_the_whole_answer(agent, frameworks, start_gateway, http):
    async def converse(version):
        reply = await ask(http, gateway.url, say(version, "one", stream=True))
        assert [it for it in reply.events if "error" in it] == []
        results = [it["result"] for it in reply.events]
        # LangGraph's stored task has the answer as a message, and a last status with words of its own.
        answer = answer_in(*results).removesuffix("Task completed successfully")
        return answer, state_of(unwrapped(results[-1]))

    url = urlsplit(frameworks[agent])
    async with Relay(url.port, random.Random(0)) as relay:
        gateway = await start_gateway({"agents": {"a": {"url": relay.url + url.path}}})
        got = await asyncio.gather(*map(converse, ["0.3", "1.0"] * (STREAMS // 2)))
    assert set(got) == {(answer_to("one"), "completed")}
    assert relay.cuts
