"""A stand-in for one qRaptor agent, written from qRaptor's public documentation, quirks included.

Where that is silent these are guesses: a webhook is posted the Task, and a stream with a repeated `messageId`
replays the stored task. Unlike the real service it posts to loopback webhooks, and it does not serve 0.2.

A question with "slowly" in it pauses after its first delta until `proceed` is set; one with "refund" needs approval.
"""

import asyncio
import base64
import hmac
import json
import uuid

import aiohttp
from aiohttp import web

from tests.vendors.standin import RpcError, StandIn

KEY = "qr_stand_in_key"
AGENT_ID = "5f0c2a77-revenue"
_FINISHED = ("completed", "canceled")
_FILE_TYPES = ("image/", "audio/", "video/", "text/", "application/pdf", "application/json")


def answer_to(question):
    return f"Revenue for «{question}» was £48,210."


class Run:
    """One task, with every event that it has had: qRaptor keeps them for replay."""

    def __init__(self, context_id):
        self.id, self.context_id = str(uuid.uuid4()), context_id or str(uuid.uuid4())
        self.status, self.text, self.history = {"state": "submitted"}, "", []
        self.events, self.webhooks = [], {}
        self.changed = asyncio.Condition()

    def task(self, history_length=0):
        artifact = self.artifact(self.text)
        return {
            "id": self.id,
            "contextId": self.context_id,
            "kind": "task",
            "status": self.status,
            "artifacts": [artifact] if self.text else [],
            "history": self.history[-history_length:] if history_length else [],
        }

    def artifact(self, text):
        return {"artifactId": f"answer-{self.id}", "name": "agent_response", "parts": [{"kind": "text", "text": text}]}

    def status_event(self):
        return {"kind": "status-update", "status": self.status, "final": self.status["state"] != "working"}

    async def emit(self, event):
        async with self.changed:
            self.events.append(event)
            self.changed.notify_all()

    async def follow(self, start):
        """Events from `start` to the next final one. Only the first of a task's events names its context."""
        while True:
            async with self.changed:
                await self.changed.wait_for(lambda start=start: len(self.events) > start)
            event = self.events[start]
            yield {"taskId": self.id, **({"contextId": self.context_id} if start == 0 else {}), **event}
            if event.get("final"):
                return
            start += 1


class QRaptor(StandIn):
    def __init__(self):
        super().__init__()
        self.blocking_budget = 120
        self.credits = 1000
        self.rate_limited = False
        self.push_enabled = False
        self.proceed = asyncio.Event()
        self.runs, self._by_message_id = {}, {}

    def routes(self):
        base = f"/agents/{AGENT_ID}"
        return [
            web.get(f"{base}/.well-known/agent-card.json", self._card),
            web.post(f"{base}/a2a", self._post),
            web.post(f"{base}/a2a/v0.3", self._post),
        ]

    async def _card(self, _):
        return web.json_response(
            {
                "protocolVersion": "0.3.0",
                "name": "Sales desk",
                "description": "Knows the sales figures",
                "url": f"{self.url}/agents/{AGENT_ID}/a2a/v0.3",
                "preferredTransport": "JSONRPC",
                "version": "3",
                "capabilities": {
                    "streaming": True,
                    "pushNotifications": self.push_enabled,
                    "stateTransitionHistory": True,
                },
                "defaultInputModes": ["text/plain", "application/json"],
                "defaultOutputModes": ["text/plain", "text/markdown"],
                "securitySchemes": {"apiKey": {"type": "http", "scheme": "bearer"}},
                "security": [{"apiKey": []}],
                "skills": [{"id": "figures", "name": "Figures", "description": "By period", "tags": ["sales"]}],
                "provider": {"organization": "qRaptor", "url": "https://qraptor.ai"},
            }
        )

    async def _post(self, request):
        return await self.answer(request, self._dispatch)

    async def _dispatch(self, call):
        if call.headers.get("Authorization") != f"Bearer {KEY}":
            raise RpcError(-32600, "Missing or expired API key", status=401)
        if self.rate_limited:
            raise RpcError(-32603, "Too many requests for this agent", status=429, headers={"Retry-After": "17"})
        method, params = call.method, call.params
        if method == "message/send":
            return await self._send(params)
        if method == "message/stream":
            run, start = self._start(params)
            return run.follow(start)
        if method.startswith("tasks/pushNotificationConfig/"):
            return self._configure_push(method.rpartition("/")[2], params)
        if method == "tasks/get":
            return self._find(params["id"]).task(params.get("historyLength", 0))
        if method == "tasks/resubscribe":
            run = self._find(params["id"])
            return run.follow(0 if run.status["state"] == "working" else len(run.events) - 1)
        if method == "tasks/cancel":
            run = self._find(params["id"])
            if run.status["state"] in _FINISHED:
                raise RpcError(-32002, "The task has finished")
            await self._move(run, "canceled")
            return run.task()
        raise RpcError(-32601, "Method not found")

    def _find(self, task_id):
        """Whoever holds the key gets any task."""
        if task_id not in self.runs:
            raise RpcError(-32001, "Task not found")
        return self.runs[task_id]

    def _start(self, params):
        """The run for a message, and the index of its first event."""
        message = params["message"]
        if stored := self._by_message_id.get(message["messageId"]):
            return stored
        if message["role"] != "user" or not all("kind" in part or "type" in part for part in message["parts"]):
            raise RpcError(-32602, "Not an A2A 0.3 message")
        for file in (part["file"] for part in message["parts"] if "file" in part):
            if not file.get("mimeType", "").startswith(_FILE_TYPES):
                raise RpcError(-32005, "Unsupported file type")
            if len(base64.b64decode(file.get("bytes", ""), validate=True)) > 20 << 20:
                raise RpcError(-32602, "A file is over 20 MB")
        if self.credits < 1:
            raise RpcError(-32603, "Not enough credits", {"code": "INSUFFICIENT_CREDITS"})
        run = self._find(message["taskId"]) if "taskId" in message else Run(message.get("contextId"))
        if config := params.get("configuration", {}).get("pushNotificationConfig"):
            self._add_webhook(run, config)
        self.credits -= 1
        self.runs[run.id] = run
        self._by_message_id[message["messageId"]] = run, len(run.events)
        run.history.append({key: value for key, value in message.items() if key != "kind"})
        run.status = {"state": "working"}
        self.detach(self._work(run, "".join(part.get("text") or part.get("content", "") for part in message["parts"])))
        return run, len(run.events)

    async def _send(self, params):
        run, _ = self._start(params)
        configuration = params.get("configuration", {})
        try:
            async with asyncio.timeout(self.blocking_budget if configuration.get("blocking", True) else 0), run.changed:
                await run.changed.wait_for(lambda: run.status["state"] != "working")
        except TimeoutError:
            return {"id": run.id, "status": {"state": "working"}, "artifacts": []}
        return run.task(configuration.get("historyLength", 0))

    async def _work(self, run, question):
        await run.emit(run.status_event())
        if "refund" in question:
            prompt = {"role": "agent", "messageId": str(uuid.uuid4()), "parts": [{"kind": "text", "text": "Approve?"}]}
            await self._move(run, "input-required", message=prompt)
            return
        answer = answer_to(question)
        for index, delta in enumerate((answer[:8], answer[8:-8], answer[-8:])):
            if index == 1 and "slowly" in question:
                await self.proceed.wait()
            if run.status["state"] == "canceled":
                return
            run.text += delta
            await run.emit({"kind": "artifact-update", "artifact": run.artifact(delta), "append": True})
        await self._move(run, "completed")

    async def _move(self, run, state, **more):
        run.status = {"state": state, "timestamp": "2026-08-01T10:15:31Z", **more}
        await run.emit(run.status_event())
        for config in run.webhooks.values():
            self.detach(self._notify(config, json.dumps(run.task()).encode()))

    def _add_webhook(self, run, config):
        if not self.push_enabled:
            raise RpcError(-32003, "Push notifications are off for this agent")
        if not config.get("token"):
            raise RpcError(-32602, "A webhook needs a token")
        config = {"id": str(uuid.uuid4()), **config}
        run.webhooks[config["id"]] = config
        return config

    def _configure_push(self, verb, params):
        if not self.push_enabled:
            raise RpcError(-32003, "Push notifications are off for this agent")
        run = self._find(params["taskId" if verb == "set" else "id"])

        def shown(config):
            return {"taskId": run.id, "pushNotificationConfig": {"id": config["id"], "url": config["url"]}}

        if verb == "set":
            return shown(self._add_webhook(run, params["pushNotificationConfig"]))
        if verb == "list":
            return [shown(config) for config in run.webhooks.values()]
        name = params.get("pushNotificationConfigId") or next(iter(run.webhooks), None)
        if name not in run.webhooks:
            raise RpcError(-32001, "No such webhook")
        if verb == "get":
            return shown(run.webhooks[name])
        del run.webhooks[name]
        return None

    async def _notify(self, config, body):
        """The signature is the only proof: no header carries the token."""
        signature = hmac.new(config["token"].encode(), body, "sha256").hexdigest()
        headers = {"Content-Type": "application/json", "X-A2A-Signature": signature}
        async with aiohttp.ClientSession() as http:
            for delay in (0, 0.05, 0.1, 0.2):
                await asyncio.sleep(delay)
                try:
                    async with http.post(config["url"], data=body, headers=headers, allow_redirects=False) as reply:
                        if reply.status < 500 and reply.status != 429:
                            return
                except aiohttp.ClientError:
                    continue
