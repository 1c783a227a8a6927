"""A reload builds, swaps and retires: no call fails, and nothing that is counted starts again."""

import asyncio
import uuid
from types import SimpleNamespace

import pytest
import yaml

from tests.guarantees.stage import Stage, facts, get_task, keyed, repeating, shared, shared_loop
from tests.support.upstream import Upstream, send, until

pytestmark = shared_loop


@shared
async def world(tmp_path_factory):
    async with Upstream() as upstream:
        config = {"agents": {"a": upstream.agent()}}
        async with Stage(tmp_path_factory.mktemp("reload"), config) as stage:
            await stage.note_rest()
            yield SimpleNamespace(stage=stage, upstream=upstream)


@pytest.fixture
def stage(world):
    return world.stage


@pytest.fixture
def upstream(world):
    world.upstream.answer = world.upstream.complete
    return world.upstream


async def test_twenty_reloads_under_load_fail_no_call_and_leave_nothing_behind(stage, upstream):
    async def converse():
        task = await stage.new_task("alice", "a")
        assert (await stage.call("alice", "a", send(stream=True, taskId=task["id"]))).result["final"]
        assert (await stage.call("bob", "a", get_task(task["id"]))).error["code"] == -32001

    async with repeating(converse) as more:
        for number in range(20):
            credentials = {"type": "bearer", "token": f"token-{number}"}
            await stage.reload({"agents": {"a": upstream.agent(credentials=credentials)}})
            await more(8)
    shown = {call.headers.get("Authorization") for call in upstream.calls}
    assert shown >= {f"Bearer token-{number}" for number in range(20)}
    await stage.at_rest()


async def test_open_streams_slots_and_counters_survive(stage, upstream):
    may_finish = asyncio.Event()

    async def answer(call):
        stream = await call.open_stream({"task": upstream.task(str(uuid.uuid4()), str(uuid.uuid4()), "working")})
        await may_finish.wait()
        await call.emit({"statusUpdate": {"status": {"state": "TASK_STATE_COMPLETED"}}})
        return stream

    counted = upstream.agent(rate_limit={"per_minute": 2, "per_caller_concurrent": 1})
    await stage.reload({"agents": {"counted": counted}})
    upstream.answer = answer
    stream = (await stage.connect("alice", "counted", send(stream=True))).send()
    await stream.reader.readuntil(b"working")
    upstream.answer = upstream.complete
    await stage.new_task("bob", "counted")

    await stage.reload({"agents": {"counted": counted | {"url": f"{upstream.url}/moved"}}})
    assert facts(await stage.call("alice", "counted", send()))["limit"] == "per_caller_concurrent"
    assert facts(await stage.call("bob", "counted", send()))["limit"] == "per_minute"
    assert await stage.metric('calls_total{agent="counted"') == 3

    await stage.reload({"agents": {"a": upstream.agent()}})
    assert (await stage.call("bob", "counted", send())).status == 404
    may_finish.set()
    assert b'"completed"' in await stream.rest()


async def test_a_revoked_key_stops_at_once_also_on_an_open_connection(stage, upstream):
    await stage.reload({"agents": {"a": upstream.agent()}})
    peer = await stage.connect("bob", "a", send(), {"Connection": None})
    assert (await peer.send().reply()).status == 200
    await stage.reload({"agents": {"a": upstream.agent()}, "auth": keyed("alice")})
    assert (await peer.send().reply()).status == 401
    await stage.new_task("alice", "a")


@pytest.mark.parametrize(
    ("text", "reason"),
    [("agents: [", "not valid YAML"), ("{}\nagnets: 1", "did you mean `agents`"), (None, "cannot be read")],
)
async def test_a_bad_file_keeps_the_last_good_configuration_and_says_why(stage, upstream, text, reason):
    await stage.reload({"agents": {"a": upstream.agent()}})
    if text is None:
        stage.config_path.unlink()
    else:
        stage.config_path.write_text(text.replace("{}", stage.config_path.read_text()))
    await until(lambda: [line for line in stage.log() if line["level"] == "error" and reason in line["message"]])
    assert await stage.metric("config_last_reload_ok") == 0
    await stage.new_task("alice", "a")


async def test_a_swapped_symlink_or_a_changed_secret_file_needs_no_signal(stage, upstream):
    """As the kubelet does it: each file is a link through `..data`, and only that link is replaced."""
    folder = stage.folder

    def publish(version, token, **agent):
        (folder / version).mkdir()
        (folder / version / "token").write_text(token)
        (folder / version / "config").write_text(yaml.safe_dump(whole | {"agents": {"a": entry | agent}}))
        (folder / "..draft").symlink_to(version)
        (folder / "..draft").replace(folder / "..data")

    async def is_shown(token, path):
        await stage.new_task("alice", "a")
        call = upstream.calls[-1]
        return (call.headers.get("Authorization"), call.request.path) == (f"Bearer {token}", path)

    await stage.reload({"agents": {"a": upstream.agent()}})
    whole = yaml.safe_load(stage.config_path.read_text())
    entry = upstream.agent(credentials={"type": "bearer", "token": {"file": "token"}})
    publish("v1", "first")
    (folder / "token").symlink_to("..data/token")
    (folder / "link").symlink_to("..data/config")
    (folder / "link").replace(stage.config_path)
    await until(lambda: is_shown("first", "/rpc"))
    publish("v2", "second")
    await until(lambda: is_shown("second", "/rpc"))
    publish("v3", "second", url=f"{upstream.url}/moved")
    await until(lambda: is_shown("second", "/rpc/moved"))
    assert await stage.metric("config_last_reload_ok") == 1
