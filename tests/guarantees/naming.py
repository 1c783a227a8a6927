"""Every way to name a task, in every dialect and binding, and the proof that only its owner gets through."""

import json
import uuid
from typing import NamedTuple

from tests.support.processes import free_port
from tests.support.upstream import Upstream, rpc, send

WIRES = ("1.0", "0.3", "0.2", "1.0 REST", "0.3 REST")
NOWHERE = f"http://127.0.0.1:{free_port()}/never-called"
WEBHOOK = {"id": "p1", "url": NOWHERE}
# Tests count what the agent is asked, so the gateway must not check on a task by itself meanwhile.
PUSH = {"relay_url": NOWHERE, "allow_hosts": ["127.0.0.1"], "check_seconds": 3600}


class Obliging(Upstream):
    """It gives anyone any task, and the one push configuration that each has."""

    def complete(self, call):
        if call.json["method"] == "GetTaskPushNotificationConfig":
            return call.result(WEBHOOK | call.json["params"])
        if call.json["method"] == "tasks/pushNotificationConfig/get":
            return call.result({"taskId": call.json["params"]["id"], "pushNotificationConfig": WEBHOOK})
        return super().complete(call)


class Call(NamedTuple):
    body: object = None
    path: str = ""
    headers: dict | None = None
    method: str | None = None

    async def by(self, stage, caller, agent):
        return await stage.call(caller, agent, self.body, self.path, self.headers, method=self.method)


def sends(wire, **fields):
    """A send and a streaming send."""
    version, _, rest = wire.partition(" ")
    if not rest:
        return [Call(send(version, stream=it, **fields), headers={"A2A-Version": version}) for it in (False, True)]
    calls = []
    for verb in ("send", "stream"):
        params = send("1.0", **fields)["params"]
        if version == "0.3":
            params["message"]["content"] = params["message"].pop("parts")
        calls.append(Call(params, f"{'/v1' * (version == '0.3')}/message:{verb}"))
    return calls


def naming_task(wire, task):
    version, _, rest = wire.partition(" ")
    calls = sends(wire, taskId=task)
    if rest:
        path = f"{'/v1' * (version == '0.3')}/tasks/{task}"
        configs = f"{path}/pushNotificationConfigs"
        return [
            *calls,
            *(Call(None, it) for it in (path, f"{path}:subscribe", configs, f"{configs}/p1")),
            *(Call({}, f"{path}:{verb}") for verb in ("cancel", "subscribe")),
            Call(WEBHOOK if version == "1.0" else {"config": {"pushNotificationConfig": WEBHOOK}}, configs),
            Call(None, f"{configs}/p1", method="DELETE"),
        ]
    if version == "1.0":
        methods = dict.fromkeys(("GetTask", "CancelTask", "SubscribeToTask"), {"id": task})  # noqa: RUF024
        methods["CreateTaskPushNotificationConfig"] = {"taskId": task, **WEBHOOK}
        methods["ListTaskPushNotificationConfigs"] = {"taskId": task}
        methods |= {f"{verb}TaskPushNotificationConfig": {"taskId": task, "id": "p1"} for verb in ("Get", "Delete")}
    else:
        methods = {
            f"tasks/{it}": {"id": task} for it in ("get", "cancel", "resubscribe", "pushNotificationConfig/list")
        }
        methods["tasks/pushNotificationConfig/set"] = {"taskId": task, "pushNotificationConfig": WEBHOOK}
        for verb in ("get", "delete"):
            methods[f"tasks/pushNotificationConfig/{verb}"] = {"id": task, "pushNotificationConfigId": "p1"}
    return calls + [Call(rpc(*it), headers={"A2A-Version": version}) for it in methods.items()]


def _appearance(reply):
    """All of a reply but what differs between any two."""
    body = json.dumps({key: value for key, value in reply.json.items() if key != "id"})
    headers = {name.lower(): it for name, it in reply.headers.items()} | {
        "date": "",
        "x-request-id": "",
        "content-length": "",
    }
    return reply.status, headers, body.replace(reply.headers["X-Request-Id"], "")


def _succeeded(reply):
    return reply.status == 200 and not {"error", "code"} & reply.json.keys()


async def assert_only_alice_reaches(task, stage, agent, upstream, wires=WIRES):
    """Bob gets what he would for a task that never was, and the agent hears none of her ids. Alice is served."""
    for wire in wires:
        real, made_up = (
            [*naming_task(wire, it), *sends(wire, referenceTaskIds=[it])] for it in (task["id"], str(uuid.uuid4()))
        )
        in_context = sends(wire, contextId=task["contextId"])
        heard = len(upstream.calls)
        for call, other in zip(real, made_up, strict=True):
            reply = await call.by(stage, "bob", agent)
            assert "Task not found." in reply.text, (call, reply.text)
            looks = _appearance(reply), _appearance(await other.by(stage, "bob", agent))
            assert looks[0] == looks[1], looks
        assert len(upstream.calls) == heard
        for call in in_context:
            assert task["id"] not in (await call.by(stage, "bob", agent)).text, call
        assert len(upstream.calls) == heard + len(in_context)
        assert not [it for it in upstream.calls[heard:] if task["contextId"].encode() in it.body]

        for call in real + in_context:
            heard = len(upstream.calls)
            reply = await call.by(stage, "alice", agent)
            # The task has completed, so the gateway refuses a 1.0 subscription once it has read it from a 0.3 agent.
            finished = upstream.version == "0.3" and "The task has finished" in reply.text
            assert _succeeded(reply) or finished, (call, reply.text)
            assert len(upstream.calls) > heard
