"""Streams of agents on the released SDKs, whose snapshots and events need not agree."""

import asyncio

import pytest

from tests.interop.callers import PYTHON_V03, PYTHON_V10
from tests.interop.chat import SENTENCE, Chat, entry
from tests.support.relay import Relay
from tests.support.upstream import ask, rpc, until

STOPPING = "the cat sat on | the mat and the dog sat on the | rug"
both_sdks = pytest.mark.parametrize("kind", [PYTHON_V03, PYTHON_V10], ids=str)
both_callers = pytest.mark.parametrize("version", ["0.3", "1.0"])


@pytest.fixture
def agent(agents, kind):
    return agents[kind]


@pytest.fixture
async def relay(agent):
    async with Relay(agent.port) as relay:
        yield relay


@pytest.fixture
async def chat(agent, relay, version, start_gateway, http):
    return Chat(http, (await start_gateway({"agents": {"a": entry(agent, relay.url)}})).url, version)


async def release(agent, chat, stop):
    await asyncio.to_thread(agent.release, f"{chat.task_id}-{stop}")


async def cut_in_the_middle(agent, relay, chat, how):
    await chat.send(f"{how} {STOPPING}")
    await chat.read(4)
    relay.down()
    await release(agent, chat, 1)
    await relay.up()


@both_sdks
@both_callers
@pytest.mark.parametrize("how", ["pieces", "chunks"])
async def test_words_that_repeat_all_arrive_after_a_cut(agent, relay, chat, how):
    await cut_in_the_middle(agent, relay, chat, how)
    await asyncio.wait_for(chat.read(12), 30)
    await release(agent, chat, 2)
    await chat.read()
    assert (chat.printed, chat.state, chat.error) == (SENTENCE, "completed", None)


@both_callers
@pytest.mark.parametrize("kind", [PYTHON_V03], ids=str)
async def test_a_cut_is_an_error_if_the_agent_does_not_store_its_chunks(agent, relay, chat):
    await cut_in_the_middle(agent, relay, chat, "appends")
    await release(agent, chat, 2)
    await chat.read()
    assert (chat.printed, chat.state) == ("the cat sat on ", "working")
    assert "Text may be missing" in chat.error["message"] and chat.task_id in chat.error["message"]


@both_callers
@pytest.mark.parametrize("kind", [PYTHON_V03], ids=str)
async def test_an_answer_that_follows_the_last_status_arrives(chat):
    await chat.send("late")
    await chat.read()
    assert (chat.printed, chat.state, chat.error) == ("the answer", "completed", None)


@both_sdks
@both_callers
@pytest.mark.parametrize("how", ["pieces", "chunks"])
async def test_a_caller_that_subscribes_again_gets_the_task_so_far_and_then_the_rest(agent, chat, how, http):
    await chat.send(f"{how} {STOPPING}")
    await chat.read(4)
    await chat.subscribe_again()
    await release(agent, chat, 1)
    await asyncio.wait_for(chat.read(12), 30)
    await release(agent, chat, 2)
    await chat.read()
    assert (chat.printed, chat.state, chat.error) == (SENTENCE, "completed", None)

    get = rpc("tasks/get" if agent.version == "0.3" else "GetTask", {"id": chat.task_id})
    task = (await ask(http, entry(agent)["url"], get)).result
    stored = task["artifacts"] if how == "chunks" else task["history"][1:]
    assert "".join(part["text"] for it in stored for part in it["parts"]) == SENTENCE


@both_sdks
@pytest.mark.parametrize("version", ["0.3"])
async def test_a_0_3_caller_that_comes_back_after_the_end_gets_all_of_the_text(agent, chat, http):
    await chat.send(f"chunks {STOPPING}")
    await chat.read(4)
    for stop in (1, 2):
        await release(agent, chat, stop)
    get = rpc("tasks/get" if agent.version == "0.3" else "GetTask", {"id": chat.task_id})

    async def finished():
        return "completed" in (await ask(http, entry(agent)["url"], get)).text.lower()

    await until(finished)
    await chat.subscribe_again()
    await chat.read()
    assert (chat.printed, chat.state) == (SENTENCE, "completed")
