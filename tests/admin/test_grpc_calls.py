"""What the console says of calls that come and go over gRPC."""

import asyncio

from tests.grpc_binding.peers import Agent, Door, send, task
from tests.support.console import keys
from tests.support.upstream import ask, until


async def test_they_count_in_their_own_dialect_and_for_or_against_their_agent(http, tmp_path):
    async def document(name, is_complete):
        async def read():
            found = (await ask(http, f"{door.admin_url}/api/{name}")).json
            return is_complete(found) and found

        return await until(read)

    with Agent("1.0") as agent:
        config = {"auth": keys("current", "older"), "agents": {"a": agent.pinned() | {"scopes": []}}}
        with Door(tmp_path, config) as door:
            agent.answer = lambda _: {"task": task(task_id="first")}
            await asyncio.to_thread(door.call, "SendMessage", send(), x_api_key="0")
            agent.answer = lambda _: {"task": task()}
            await asyncio.to_thread(door.call, "SendMessage", send(version="0.3"), version="0.3", x_api_key="1")
            await asyncio.to_thread(door.refusal, "SendMessage", send(version="0.3"), version="0.3")

            # It is a read, because a send would stay open after its caller has left.
            agent.answer = lambda call: call.ended.wait(60) and task()
            abandoned = door.open("GetTask", {"id": "first"}, x_api_key="0")
            await until(lambda: len(agent.calls) == 3)
            abandoned.cancel()

            (seen,) = (await document("overview", lambda it: it["agents"][0]["calls"] == 4))["agents"]
            usage = await document("usage", lambda it: sum(map(sum, it["days"])) == 3)
            failures = (await document("failures", lambda it: len(it["failures"]) == 2))["failures"]

    # An unknown caller's message is not read, so its call counts for the default agent.
    assert {it["reason"]: it.get("agent") for it in failures} == {"UNAUTHENTICATED": "a", "ABANDONED": "a"}
    wanted = {"v0": 1, "v1": 2, "failed": 1, "health": "degraded", "reason": "ABANDONED"}
    assert seen.items() >= (wanted | {"speaks": [["1.0", "grpc"]]}).items()
    assert {it["client"]: (it["v0"], it["v1"]) for it in usage["by_client"]} == {"current": (0, 2), "older": (1, 0)}
