"""The recipe for LangGraph's server in docs/platforms.md, against that server."""

from pathlib import Path

from tests.guarantees.stage import keyed
from tests.real.frameworks import environments
from tests.real.frameworks.calls import answer_in, say, state_of
from tests.support.upstream import ask, rpc, send
from tests.vendors.test_platforms import recipes


async def test_a_caller_answers_an_interrupt_and_reads_one_tasks_history(start_gateway, http, tmp_path):
    server = environments.server("langgraph", tmp_path)
    server.command[1] = str(Path(__file__).with_name("asking_graph.py"))
    with server:
        [assistant] = (await ask(http, f"{server.url}/assistants/search", {})).json
        variables = {"LANGGRAPH_URL": server.url, "ASSISTANT_ID": assistant["assistant_id"]}
        gateway = await start_gateway({**recipes()[1], "auth": keyed("alice")}, env=variables)

        async def call(body, **headers):
            return (await ask(http, f"{gateway.url}/agents/graph", body, {"X-API-Key": "key-alice", **headers})).result

        context = {}
        for part, expected in (({"kind": "text", "text": "yes"}, "yes"), ({"kind": "data", "data": {"resume": 7}}, 7)):
            asked = await call(say("0.3", "Go", **context))
            assert state_of(asked) == "input-required"
            context = {"contextId": asked["contextId"]}
            done = await call(send(parts=[part], taskId=asked["id"], **context))
            assert (state_of(done), answer_in(done)) == ("completed", f"Approved: {expected}")

        get = rpc("tasks/get", {"id": done["id"]})
        whole, own = await call(get), await call(get, **{"LangGraph-A2A-History-Scope": "task"})
        assert 0 < len(own["history"]) < len(whole["history"])
        assert state_of(await call(rpc("tasks/resubscribe", {"id": done["id"]}))) == "completed"
