"""The programs in docs/calling.md, on the released SDKs, with their connection cut while the agent works."""

import asyncio
import os
import re
import uuid

import pytest

from tests.guarantees.stage import keyed
from tests.interop.agents import SdkAgent
from tests.interop.callers import PYTHON_V10
from tests.interop.environments import environment
from tests.support.processes import ROOT, Gateway
from tests.support.relay import Relay
from tests.support.upstream import ask, rpc, until

BLOCKS = re.findall(r"```(?:python|js|sh)\n(.*?)```", (ROOT / "docs" / "calling.md").read_text(), re.DOTALL)
PYTHON_1, PYTHON_0_3, JS_1, JS_0_3_REQUEST, JS_STREAM, CURL = BLOCKS


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guide")
    with SdkAgent(PYTHON_V10, folder) as agent:
        config = {"auth": keyed("ann"), "agents": {"revenue": {"url": agent.url, "scopes": []}}}
        with Gateway(folder, config) as gateway:
            yield agent, gateway


def replaced(pattern, text, program):
    changed, count = re.subn(pattern, lambda _: text, program)
    assert count == 1
    return changed


def command(sdk, stream, question, folder):
    if sdk == "curl":
        return ["sh", "-c", "exec " + replaced("hello", question, CURL)]
    if sdk.startswith("python"):
        program = PYTHON_1 if sdk == "python-1.0" else PYTHON_0_3
        program = replaced("streaming=False", f"streaming={stream}", program)
        return [environment(sdk) / "bin/python", "-u", "-c", program, question]
    program = JS_1
    if sdk == "js-0.3":
        program = replaced(r"import \{ SendMessageRequest .*\n", "", program)
        program = replaced(r"const message = .*\nconst request = .*\n", JS_0_3_REQUEST, program)
    if stream:
        program = replaced(r"console\.log.*\n", JS_STREAM, program)
    (folder / "node_modules").symlink_to(environment(sdk) / "node_modules")
    (folder / "caller.mjs").write_text(program)
    return ["node", folder / "caller.mjs", question]


SDKS = ["python-1.0", "python-0.3", "js-1.0", "js-0.3"]


@pytest.mark.parametrize(("sdk", "stream"), [*((it, how) for it in SDKS for how in (False, True)), ("curl", False)])
async def test_the_program_gets_its_answer_and_the_agent_runs_once(servers, http, tmp_path, sdk, stream):
    (agent, gateway), question = servers, f"wait {uuid.uuid4()}"

    async def tasks():
        listed = (await ask(http, f"{agent.url}/a2a", rpc("ListTasks", {}))).result["tasks"]
        return [it["id"] for it in listed if question in str(it)]

    async with Relay(gateway.port) as relay:
        env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        env |= {"AGENT_URL": f"{relay.url}/agents/revenue/", "AGENT_TOKEN": "key-ann", "KEY": str(uuid.uuid4())}
        caller = await asyncio.create_subprocess_exec(*command(sdk, stream, question, tmp_path), env=env, stdout=-1)
        try:
            [task_id] = await until(tasks)
            relay.down()
            await relay.up()
            await until(lambda: relay.sent.count(question.encode()) == 2)
            agent.release(task_id)
            printed, _ = await asyncio.wait_for(caller.communicate(), 30)
        finally:
            if caller.returncode is None:
                caller.kill()
                await caller.wait()
    assert (caller.returncode, f"Done: {question}" in printed.decode(), await tasks()) == (0, True, [task_id])
