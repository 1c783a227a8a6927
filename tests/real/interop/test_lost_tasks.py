"""The released 1.0 server lists a task with the message that began it, so a repeat can find a task that was lost."""

import asyncio

import pytest

from tests.guarantees.stage import keyed
from tests.interop.agents import SdkAgent
from tests.interop.callers import PYTHON_V10
from tests.support.relay import Relay
from tests.support.upstream import ask, rpc, send, until


@pytest.mark.parametrize("fields", [{}, {"messageId": "1", "contextId": "default"}], ids=["random ids", "chosen ids"])
async def test_a_repeat_finds_the_task_of_a_send_that_broke_off(tmp_path, start_gateway, http, fields):
    with SdkAgent(PYTHON_V10, tmp_path) as agent:
        async with Relay(agent.port) as relay:
            entry = {"url": f"{relay.url}/a2a", "version": "1.0", "scopes": []}
            url = (await start_gateway({"auth": keyed("ann"), "agents": {"a": entry}})).url
            body = send("1.0", parts=[{"text": "wait"}, {"data": {"count": 1}}], **fields)
            headers = {"X-API-Key": "key-ann", "Idempotency-Key": "once"}

            async def tasks():
                return (await ask(http, f"{agent.url}/a2a", rpc("ListTasks", {}))).result["tasks"]

            first = asyncio.ensure_future(ask(http, url, body, headers))
            [task] = await until(tasks)
            relay.down()
            assert (await first).status == 502
            await relay.up()
            repeat = asyncio.ensure_future(ask(http, url, body, headers))
            await until(lambda: b"GetTask" in relay.sent or repeat.done())
            agent.release(task["id"])
            found = (await repeat).result["task"]
            assert (found["id"], found["status"]["state"], len(await tasks())) == (
                task["id"],
                "TASK_STATE_COMPLETED",
                1,
            )
