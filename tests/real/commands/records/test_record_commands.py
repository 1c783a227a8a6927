"""The commands for records and quotas, run as docs/storage.md shows them, beside a gateway that is serving."""

import os
import pty
import subprocess
import sys

from gateway.isolation.ids import derive
from tests.support.records import documented
from tests.support.upstream import send


def on_a_terminal(*words):
    """What the command shows on its standard error."""
    screen, terminal = pty.openpty()
    with open(screen, "rb"), open(terminal, "wb"):
        command = [sys.executable, "-m", "gateway", *words]
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=terminal, check=True, timeout=200)
        return os.read(screen, 65536)


async def test_owner_names_the_caller_of_a_task_or_of_a_chosen_context(scene, start_gateway):
    await scene.start(start_gateway)
    task = await scene.send("ann", contextId="default")
    of_task, of_context = documented("See who owns a task")
    assert "belongs to 'ann' of 'api_key'" in await scene.run(of_task, TASK=task["id"])
    assert (await scene.run(f"{of_context} --json"))["context"] == task["upstream"]
    assert "No caller owns the task" in await scene.run(of_task, 1, TASK="unknown")


async def test_a_task_or_a_context_is_given_alone(scene, start_gateway):
    await scene.start(start_gateway)
    single, kept = await scene.send("ann"), await scene.send("ann")
    named = [await scene.send("ann", contextId="default") for _ in range(2)]
    give_task, give_context, _ = documented("Give records to another caller")

    assert "Nothing was changed" in await scene.run(f"{give_task} --from nightly-batch", 1, TASK=single["id"])
    assert "1 listed tasks to 'bob'" in await scene.run(give_task, TASK=single["id"])
    assert [await scene.reads(caller, single) for caller in ("ann", "bob")] == [False, True]
    assert (await scene.run(f"{give_context} --json"))["tasks"] == 2
    assert await scene.listed("ann") == {kept["id"]}
    assert await scene.listed("bob") == {task["id"] for task in (single, *named)}
    continued = await scene.send("bob", contextId="default")
    assert (continued["contextId"], continued["upstream"]) == ("default", named[0]["upstream"])
    assert "error" in (await scene.call("ann", send("1.0", contextId="default"))).json


async def test_a_task_with_no_record_can_be_given_but_not_a_forgotten_callers(scene, start_gateway):
    await scene.start(start_gateway)
    lost = scene.agent.tasks["lost"] = scene.agent.task("lost", "its-context")
    give_task = documented("Give records to another caller")[0]
    assert "No caller owns" in await scene.run(f"{give_task} --from ann", 1, TASK="lost")
    assert "had no record" in await scene.run(give_task, TASK="lost")
    assert (await scene.listed("bob"), await scene.reads("ann", lost)) == ({"lost"}, False)
    assert (await scene.send("bob", taskId="lost", contextId="its-context"))["upstream"] == "its-context"
    await scene.run("- forget --caller bob --yes")
    assert "No caller owns" in await scene.run(give_task, 1, TASK="lost")


async def test_all_of_a_caller_is_given_and_the_heir_keeps_its_own_names(scene, start_gateway):
    await scene.start(start_gateway)
    named, clashing = await scene.send("ann", contextId="é ☃"), await scene.send("ann", contextId="default")
    wild, own = await scene.send("ann", "anything"), await scene.send("bob", contextId="default")
    give_all = documented("Give records to another caller")[2]

    assert "No API key is named 'bbo'" in await scene.run(give_all.replace("bob", "bbo"), 2)
    given = await scene.run(f"{give_all} --json")
    assert (given["tasks"], given["renamed"]) == (3, {"default": clashing["upstream"]})
    assert (await scene.listed("ann"), await scene.listed("ann", "anything")) == (set(), set())
    assert await scene.listed("bob") == {named["id"], clashing["id"], own["id"]}
    assert await scene.listed("bob", "anything") == {wild["id"]}
    assert not await scene.reads("ann", named)
    for name, task in [("é ☃", named), ("default", own), (clashing["upstream"], clashing)]:
        continued = await scene.send("bob", contextId=name)
        assert (continued["contextId"], continued["upstream"]) == (name, task["upstream"])
    assert await scene.run(f"{give_all} --json") == {"records": 0, "tasks": 0, "renamed": {}}


async def test_a_person_keeps_her_tasks_when_the_issuer_changes(scene_with, start_gateway, issuer):
    scene = scene_with({})
    await scene.start(start_gateway)
    task = await scene.send("ann")
    scene.gateway.kill()
    scene.config["auth"] = issuer.auth()
    await scene.start(start_gateway)
    assert "--to-issuer must be one of" in await scene.run("- give --all --from ann --to u-1 --to-issuer typo", 2)
    await scene.run("- give --all --from ann --from-issuer api_key --to u-1")
    assert await scene.listed({"Authorization": f"Bearer {issuer.keycloak('u-1')}"}) == {task["id"]}
    other = await scene.send({"Authorization": f"Bearer {issuer.keycloak('u-2')}"})
    found = await scene.run(f"- owner --agent revenue --task {other['id']} --json")
    assert (found["caller"], found["issuer"]) == ("u-2", issuer.url)


async def test_a_forgotten_caller_loses_everything_and_nobody_else_does(scene, start_gateway):
    await scene.start(start_gateway)
    (task, delivers), (others, delivers_others) = await scene.with_webhook("ann"), await scene.with_webhook("bob")
    wild = await scene.send("ann", "anything", contextId="default")
    [forget] = documented("Forget a caller")
    assert "for good?" in await scene.run(forget.removesuffix(" --yes"), 1)
    assert await delivers()

    forgotten = await scene.run(f"{forget} --json")
    assert (forgotten["tasks"], forgotten["webhooks"]) == (2, 1)
    assert await scene.run(f"{forget} --json") == {"records": 0, "tasks": 0, "webhooks": 0}
    assert not (await scene.reads("ann", task) or await scene.reads("ann", wild, "anything") or await delivers())
    assert (await scene.listed("ann"), await scene.listed("ann", "anything")) == (set(), set())
    assert (await scene.listed("bob"), await delivers_others()) == ({others["id"]}, True)
    _, delivers_again = await scene.with_webhook("ann")
    assert await delivers_again()


async def test_quota_shows_what_sends_have_used(scene, start_gateway):
    quota = {"per_month": 100, "per_caller_per_month": 10, "per_client_per_month": 20}
    clients = {"nightly-batch": {"quota": {"per_client_per_month": 50}}}
    scene.config["agents"]["revenue"] |= {"quota": quota, "clients": clients}
    await scene.start(start_gateway)
    for caller in ("ann", "ann", "nightly-batch"):
        await scene.send(caller)
    of_caller, of_client = documented("See the use of quotas")
    assert [line.split()[:4] for line in (await scene.run(of_caller)).splitlines()] == [
        ["AGENT", "QUOTA", "USED", "BOUND"],
        ["revenue", "per_month", "3", "100"],
        ["revenue", "per_caller_per_month", "2", "10"],
        ["revenue", "per_client_per_month", "2", "20"],
    ]
    _, row = await scene.run(f"{of_client} --json")
    assert (row["quota"], row["used"], row["bound"], row["resets"][7:]) == (
        "per_client_per_month",
        1,
        50,
        "-01T00:00:00Z",
    )


async def test_a_store_that_is_copied_to_redis_serves_as_before(scene_with, start_gateway, redis_server):
    scene = scene_with({})
    scene.config["agents"]["revenue"]["quota"] = {"per_month": 3}
    await scene.start(start_gateway)
    named, (task, delivers) = await scene.send("ann", contextId="default"), await scene.with_webhook("ann")
    [copy] = documented("Move from SQLite to Redis")
    assert "no `redis` section" in await scene.run(copy, 2)
    scene.gateway.kill()
    scene.config["redis"] = {"url": redis_server.url, "timeout": 20}
    scene.gateway.configure(scene.config)

    assert "2 listed tasks, 1 webhooks, 1 quota counts" in await scene.run(copy)
    assert b"[####################################]" in on_a_terminal(
        "copy-store", "--config", scene.gateway.config_path
    )
    await scene.start(start_gateway)
    assert (await scene.send("ann", contextId="default"))["upstream"] == named["upstream"]
    assert (await scene.run(f"{copy} --json"))["conflicts"] == 0
    assert len(await scene.listed("ann")) == 3
    assert (await scene.reads("ann", task), await scene.reads("bob", task), await delivers()) == (True, False, True)
    assert (await scene.call("ann", send("1.0"))).status == 429


async def test_what_a_forgotten_caller_left_at_the_agent_goes_to_nobody(scene, start_gateway):
    scene.config["agents"]["revenue"]["isolation"] = {"adopt": True}
    await scene.start(start_gateway)
    task, named = await scene.send("ann", messageId="m1"), await scene.send("ann", contextId=derive(b"", "x"))
    await scene.run("- forget --caller ann --yes")

    assert [await scene.reads(caller, task) for caller in ("ann", "bob")] == [False, False]
    assert "No caller owns" in await scene.run(f"- owner --agent revenue --task {task['id']}", 1)
    assert (await scene.send("bob", messageId="m1", contextId=task["upstream"]))["upstream"] != task["upstream"]
    assert scene.agent.calls[-1].json["params"]["message"]["messageId"] != "m1"
    assert (await scene.send("ann", contextId=named["contextId"]))["contextId"] == named["contextId"]


async def test_giving_a_context_leaves_those_of_the_same_name_at_other_agents(scene, start_gateway):
    await scene.start(start_gateway)
    given, kept = await scene.send("ann", contextId="default"), await scene.send("ann", "other", contextId="default")
    result = await scene.run("- give --agent revenue --context default --from ann --to bob --json")

    assert (await scene.send("ann", "other", contextId="default"))["upstream"] == kept["upstream"]
    assert (await scene.send("bob", "other", contextId="default"))["upstream"] != kept["upstream"]
    assert (await scene.send("bob", contextId=result["renamed"]["default"]))["upstream"] == given["upstream"]
    assert "error" in (await scene.call("ann", send("1.0", contextId="default"))).json


async def test_the_commands_need_no_hooks_and_only_changes_wait_for_a_wrong_file(scene_with, start_gateway, tmp_path):
    scene = await scene_with({}).start(start_gateway)
    task = await scene.send("ann")
    scene.gateway.kill()
    (folder := tmp_path / "agents.d").mkdir()
    scene.config["agents"]["revenue"]["hooks"] = [{"use": "not_on_this_path:Hook"}]
    scene.gateway.configure(scene.config | {"agents_dir": str(folder)})
    assert "1 listed tasks" in await scene.run("- give --all --from ann --to bob")

    (folder / "sales.yaml").write_text("sales: {url: nowhere, scopes: []}")
    (key := tmp_path / "key").write_text("ann")
    for line in (f"owner --agent revenue --task {task['id']}", "quota", f"explain --agent revenue --token-file {key}"):
        assert "sales.yaml:1" in await scene.run(f"- {line}")
    assert "sales.yaml:1" in await scene.run("- forget --caller bob --yes", 2)
