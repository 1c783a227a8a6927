"""Streams of agents on the released Python SDKs, through many cuts and a long outage."""

import asyncio
import random

import pytest

from tests.interop.agents import SdkAgent
from tests.interop.callers import PYTHON_V03, PYTHON_V10
from tests.interop.chat import SENTENCE, Chat, entry
from tests.support.relay import Relay

STREAMS, AT_ONCE = 500, 100


@pytest.fixture(params=[PYTHON_V03, PYTHON_V10], ids=str)
def agent(request, tmp_path):
    with SdkAgent(request.param, tmp_path) as agent:
        yield agent


async def test_500_streams_with_random_cuts_never_show_wrong_text(agent, start_gateway, http):
    """A chat only ever adds to what it has printed, so text that is right at the end was right at every moment."""
    room = asyncio.Semaphore(AT_ONCE)

    async def converse(seed):
        rng = random.Random(seed)
        chat = Chat(http, gateway.url, rng.choice(["0.3", "1.0"]))
        text = rng.choice([SENTENCE, SENTENCE, "ha " * 13])
        words = " ".join(word + rng.choice(["", " ~"]) for word in text.split())
        async with room:
            await chat.send(f"{rng.choice(['chunks', 'chunks', 'pieces'])} {words}")
            await chat.read()
        got = chat.printed, chat.state, chat.error
        return None if got == (text, "completed", None) else (words, *got)

    async with Relay(agent.port, random.Random(0)) as relay:
        gateway = await start_gateway({"agents": {"a": entry(agent, relay.url)}})
        wrong = [it for it in await asyncio.gather(*map(converse, range(STREAMS))) if it]
    assert not wrong, f"{len(wrong)} streams were wrong: {wrong[:5]}"
    assert relay.cuts > STREAMS and relay.sent.count(b'"messageId"') == STREAMS


async def test_callers_that_subscribe_again_at_any_moment_get_the_right_text(agent, start_gateway, http):
    async def converse(seed):
        rng = random.Random(seed)
        chat, text = Chat(http, gateway.url, rng.choice(["0.3", "1.0"])), rng.choice([SENTENCE, "ha " * 13])
        words = " ".join(word + rng.choice(["", " ~"]) for word in text.split())
        await chat.send(f"{rng.choice(['chunks', 'pieces'])} {words} |")
        await chat.read(rng.randint(1, 6))
        await chat.subscribe_again()
        await chat.read(1)
        await asyncio.to_thread(agent.release, f"{chat.task_id}-1")
        await chat.read()
        assert (chat.printed, chat.state, chat.error) == (text, "completed", None)

    gateway = await start_gateway({"agents": {"a": entry(agent)}})
    for start in range(0, 200, 20):
        await asyncio.gather(*map(converse, range(start, start + 20)))


@pytest.mark.parametrize("agent", [PYTHON_V10], ids=str, indirect=True)
async def test_streams_hold_while_the_agent_is_unreachable_for_30_seconds(agent, start_gateway, http):
    async with Relay(agent.port) as relay:
        gateway = await start_gateway({"agents": {"a": entry(agent, relay.url)}})
        chats = [Chat(http, gateway.url, version) for version in ["0.3", "1.0"] * 10]
        for chat in chats:
            await chat.send("chunks " + SENTENCE.replace("mat", "| mat"))
            await chat.read(5)
        relay.down()
        for chat in chats:
            await asyncio.to_thread(agent.release, f"{chat.task_id}-1")
        await asyncio.sleep(30)
        await relay.up()
        await asyncio.gather(*(chat.read() for chat in chats))
    assert {(chat.printed, chat.state) for chat in chats} == {(SENTENCE, "completed")}
