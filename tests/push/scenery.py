"""An agent, a webhook and the configuration that the tests of push notifications share."""

import asyncio

from aiohttp import web

from tests.support.upstream import Upstream, ask, rpc, send

TOKEN = "X-A2A-Notification-Token"
STORE_KEY = "a-store-key-for-these-tests-only-0"
WEBHOOK = "taskPushNotificationConfig"


def state(name):
    return "TASK_STATE_" + name.upper().replace("-", "_")


def push_section(url, **more):
    return {"relay_url": url, "allow_hosts": ["127.0.0.1"], **more}


class Worker(Upstream):
    """A 1.0 agent whose tasks stay `working` until a test moves them. It posts only when a test tells it to."""

    def __init__(self, *, push=True, refuses=False):
        super().__init__(card={"name": "worker", "capabilities": {"pushNotifications": push, "streaming": False}})
        self.configs, self.refuses = {}, refuses

    def agent(self, **more):
        self.card["supportedInterfaces"] = [{"url": self.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]
        return {"url": self.url, **more}

    def complete(self, call):
        method, params = call.json["method"], call.json["params"]
        config = params if method.startswith("Create") else params.get("configuration", {}).get(WEBHOOK)
        if self.refuses and (config or "Push" in method):
            return call.error(-32003, "The URL is not on the administrator's list.")
        if method.startswith("Create"):
            self.configs[params["taskId"]] = params
            return call.result(params)
        if "Push" in method:
            found = self.configs.get(params["taskId"])
            return call.result({"configs": [found] if found else []} if method.startswith("List") else found or {})
        if "message" not in params:
            return super().complete(call)
        task_id = params["message"].get("taskId") or f"t{len(self.tasks) + 1}"
        context_id = params["message"].get("contextId") or self.tasks.get(task_id, {}).get("contextId", f"c-{task_id}")
        self.tasks[task_id] = self.task(task_id, context_id, "working")
        if config:
            self.configs[task_id] = config
        return call.result({"task": self.tasks[task_id]})

    def _ids(self, task_id):
        return {"taskId": task_id, "contextId": self.tasks[task_id]["contextId"]}

    def move(self, task_id, name, **more):
        """Changes the stored task, and returns the notification for that."""
        status = self.tasks[task_id]["status"] = {"state": state(name), **more}
        return {"statusUpdate": {**self._ids(task_id), "status": status}}

    def write(self, task_id, text):
        [artifact] = self.tasks[task_id].setdefault("artifacts", [{"artifactId": "a", "parts": []}])
        artifact["parts"].append({"text": text})
        chunk = {"artifactId": "a", "parts": [{"text": text}]}
        return {"artifactUpdate": {**self._ids(task_id), "artifact": chunk, "append": len(artifact["parts"]) > 1}}

    async def notify(self, http, task_id, event, *, through=None, headers=None):
        """The status of its post. `through` is another process of the gateway than the relay URL names."""
        config = self.configs[task_id]
        url = f"{through.url}/push/{config['url'].rpartition('/')[2]}" if through else config["url"]
        return (await ask(http, url, event, headers or {TOKEN: config["token"]})).status


class Hook(Upstream):
    """It answers with `status`, once `gate` is open. `accepted` has the bodies that it answered with 200."""

    def __init__(self, status=200):
        super().__init__(answer=self._answer)
        self.status, self.accepted, self.gate = status, [], asyncio.Event()
        self.gate.set()

    async def _answer(self, call):
        await self.gate.wait()
        if self.status == 200:
            self.accepted.append(call.json)
        return web.Response(status=self.status)

    @property
    def states(self):
        """In 0.3's spelling, whichever version it was told them in."""
        bodies = [it.get("task") or it.get("statusUpdate") or it for it in self.accepted]
        names = [it["status"]["state"] for it in bodies if "status" in it]
        return [it.removeprefix("TASK_STATE_").lower().replace("_", "-") for it in names]

    @property
    def texts(self):
        """What a webhook that applies each notification would hold."""
        texts = []
        for body in self.accepted:
            if update := body.get("artifactUpdate"):
                texts = texts * update.get("append", False) + [it["text"] for it in update["artifact"]["parts"]]
            elif "statusUpdate" not in body:
                texts = [part["text"] for it in body.get("task", body).get("artifacts", ()) for part in it["parts"]]
        return texts


def send_with(webhook, version="1.0", *, stream=False, **fields):
    if version == "1.0":
        return send(version, stream=stream, configuration={"returnImmediately": True, WEBHOOK: webhook}, **fields)
    return send(version, stream=stream, configuration={"blocking": False, "pushNotificationConfig": webhook}, **fields)


async def start_task(stage, agent, hook, version="1.0", *, caller="alice", headers=None, **webhook):
    """The id of a new task, with `hook` as its webhook."""
    reply = await stage.call(caller, agent, send_with({"url": hook.url, **webhook}, version), headers=headers)
    return reply.result.get("task", reply.result)["id"]


def config_call(verb, task_id, **params):
    return rpc(f"{verb}TaskPushNotificationConfig{'s' * (verb == 'List')}", {"taskId": task_id, **params})
