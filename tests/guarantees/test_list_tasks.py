"""`ListTasks` from the gateway's records. Each test has an agent id of its own, so its lists start empty."""

import uuid

from tests.guarantees.stage import shared_loop
from tests.support.upstream import rpc, send

pytestmark = shared_loop


async def page(stage, caller, agent, **params):
    return (await stage.call(caller, agent, rpc("ListTasks", params))).result


def ids(tasks):
    return sorted(task["id"] for task in tasks)


async def test_each_caller_sees_and_counts_only_its_own_tasks_also_on_a_0_3_agent(pair):
    for agent, upstream in pair.upstreams.items():
        made = {caller: [await pair.first.new_task(caller, agent) for _ in range(2)] for caller in ("alice", "bob")}
        await pair.first.call("alice", agent, send(stream=True, taskId=made["alice"][0]["id"]))
        for caller in ("alice", "bob", "carol"):
            own, heard = made.get(caller, []), len(upstream.calls)
            listed = await page(pair.second, caller, agent)
            assert (ids(listed["tasks"]), listed["totalSize"], listed["nextPageToken"]) == (ids(own), len(own), "")
            assert ids(call.json["params"] for call in upstream.calls[heard:]) == ids(own)
            assert ids((await pair.second.call(caller, agent, None, "/tasks")).json["tasks"]) == ids(own)


async def test_pages_hold_each_task_once_and_fetch_only_their_own(pair):
    made = [await pair.first.new_task(caller, "paged") for _ in range(7) for caller in ("alice", "bob")][::2]
    pages, token = [], ""
    for stage in (pair.second, pair.first, pair.second):
        heard = len(pair.upstream.calls)
        listed = await page(stage, "alice", "paged", pageSize=3, pageToken=token)
        assert len(pair.upstream.calls) - heard == len(listed["tasks"])
        assert listed["totalSize"] == 7 + len(pages)
        pages.append(ids(listed["tasks"]))
        token = listed["nextPageToken"]
        await pair.first.new_task("alice", "paged")
    assert pages == [ids(made[4:]), ids(made[1:4]), ids(made[:1])]
    assert token == ""


async def test_anothers_page_token_or_context_shows_nothing(pair):
    made = [await pair.first.new_task("alice", "tokens") for _ in range(2)]
    token = (await page(pair.first, "alice", "tokens", pageSize=1))["nextPageToken"]
    for junk in (token, "junk", "é" * 5000):
        assert (await pair.second.call("bob", "tokens", rpc("ListTasks", {"pageToken": junk}))).error["code"] == -32602
    hers, nobodys = [await page(pair.second, "bob", "tokens", contextId=it) for it in (made[0]["contextId"], "none")]
    assert hers == nobodys == {"tasks": [], "nextPageToken": "", "pageSize": 50, "totalSize": 0}


async def test_filters_order_history_and_artifacts(pair):
    context = str(uuid.uuid4())
    made = [await pair.first.new_task("alice", "filters", contextId=it) for it in (context, context, str(uuid.uuid4()))]
    one, two, three = (task["id"] for task in made)
    for task, state, hour in ((one, "WORKING", 12), (two, "COMPLETED", 10), (three, "COMPLETED", 11)):
        pair.upstream.tasks[task] |= {
            "status": {"state": f"TASK_STATE_{state}", "timestamp": f"2026-01-31T{hour}:00:00Z"},
            "artifacts": [{"artifactId": "a", "parts": [{"text": "result"}]}],
        }
    for params, expected in (
        ({}, [one, three, two]),
        ({"contextId": context}, [one, two]),
        ({"status": "TASK_STATE_COMPLETED"}, [three, two]),
        ({"statusTimestampAfter": "2026-01-31T12:00:00+01:00"}, [one, three]),
        ({"contextId": context, "status": "TASK_STATE_FAILED"}, []),
    ):
        listed = await page(pair.second, "alice", "filters", **params)
        assert ([task["id"] for task in listed["tasks"]], listed["totalSize"]) == (expected, len(expected))
    for params, expected in (({}, {"history"}), ({"historyLength": 0, "includeArtifacts": True}, {"artifacts"})):
        listed = await page(pair.second, "alice", "filters", **params)
        assert listed["tasks"][0].keys() & {"history", "artifacts"} == expected


async def test_a_task_that_the_agent_has_forgotten_keeps_its_place_and_says_so(pair):
    made = [await pair.first.new_task("alice", "gaps") for _ in range(6)]
    for task in made[2:5]:
        del pair.upstream.tasks[task["id"]]
    first = await page(pair.second, "alice", "gaps", pageSize=2)
    second = await page(pair.second, "alice", "gaps", pageSize=2, pageToken=first["nextPageToken"])
    assert (ids(first["tasks"]), ids(second["tasks"]), first["totalSize"]) == (ids(made[4:]), ids(made[2:4]), 6)
    gone = {"a2a-gateway": {"error": {"code": -32001, "message": "The agent no longer has this task."}}}
    assert [it.get("metadata") for it in first["tasks"] + second["tasks"]].count(gone) == 3
    completed = await page(pair.second, "alice", "gaps", status="TASK_STATE_COMPLETED")
    assert ids(completed["tasks"]) == ids([*made[:2], made[5]])


async def test_a_task_that_cannot_be_read_keeps_its_place_and_fails_no_page(pair, script):
    kept, swapped, failing, his = [await pair.first.new_task(it, "odd") for it in ("alice", "alice", "alice", "bob")]
    pair.upstream.tasks[swapped["id"]] = his
    script(lambda call: call.error(-32603) if failing["id"].encode() in call.body else pair.upstream.complete(call))
    reply = await pair.second.call("alice", "odd", rpc("ListTasks", {}))
    errors = {it["id"]: it.get("metadata", {}).get("a2a-gateway", {}).get("error", {}) for it in reply.result["tasks"]}
    assert {name: it.get("code") for name, it in errors.items()} == {
        kept["id"]: None,
        swapped["id"]: -32006,
        failing["id"]: -32603,
    }
    assert his["id"] not in reply.text
    assert (await pair.second.call("alice", "odd", rpc("ListTasks", {"status": "TASK_STATE_COMPLETED"}))).error
    script(lambda call: call.error(-32603))
    assert (await pair.second.call("alice", "odd", rpc("ListTasks", {}))).error["code"] == -32603


async def test_a_filter_applies_before_paging(pair):
    made = [await pair.first.new_task("alice", "sparse") for _ in range(20)]
    failed = made[::4]
    for task in failed:
        pair.upstream.tasks[task["id"]]["status"] = {"state": "TASK_STATE_FAILED"}
    pages, token = [], ""
    for _ in range(3):
        listed = await page(pair.second, "alice", "sparse", status="TASK_STATE_FAILED", pageSize=2, pageToken=token)
        pages.append((ids(listed["tasks"]), listed["totalSize"]))
        token = listed["nextPageToken"]
    assert (pages, token) == ([(ids(failed[3:]), 5), (ids(failed[1:3]), 5), (ids(failed[:1]), 5)], "")
