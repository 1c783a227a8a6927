"""Callers use every method against an agent that answers in any context, with any stored task, or with an old reply.

The test keeps its own book of owners: a task or context belongs to the first caller who sees it, until the test expires
its record. The agent marks each object with the ids that it has there, since callers see contexts by their own names.
"""

import contextlib
import random
import re
import sqlite3
import time
import uuid
from collections import Counter

import pytest

from gateway.isolation.scopes import Scopes
from gateway.store import formats
from tests.guarantees.stage import Stage
from tests.isolation import weakened_gateway
from tests.support.upstream import Upstream, ask, rpc, send, until

CALLERS = ("alice", "bob", "carol")
SCOPES = Scopes(("agent",), adopts=False)
FROM_A_CALLER = "from-a-caller"


class Leak(AssertionError):
    pass


class CarelessAgent(Upstream):
    def __init__(self, lot):
        super().__init__(answer=self.reply)
        self.lot, self.context_of, self.replies, self.configs = lot, {}, [], []
        self.lot_for_the_gateway = random.Random(0)

    def slips(self):
        return self.context_of and self.lot.random() < 0.12

    def fresh(self):
        return self.lot.choice([str, "Id-{}".format])(uuid.UUID(int=self.lot.getrandbits(128), version=4))

    def any_ids(self):
        return self.lot.choice([*self.context_of.items()][-12:])

    def ids_for(self, task_id, context_id):
        if self.slips():
            return self.any_ids()
        return task_id, self.any_ids()[1] if self.slips() else context_id

    def message(self, context_id):
        context_id = self.any_ids()[1] if self.slips() else context_id
        parts = [{"text": f"<quotes {context_id}>"}]
        return {"messageId": self.fresh(), "role": "ROLE_AGENT", "parts": parts, "contextId": context_id}

    def event(self, kind, task_id, context_id, state="input-required"):
        task_id, context_id = self.ids_for(task_id, context_id)
        mark = f"<task {task_id}> <context {context_id}>"
        ids = {"taskId": task_id, "contextId": context_id, "metadata": {"mark": mark}}
        task = self.task(task_id, context_id, state, metadata={"mark": mark})
        task["status"]["message"] = self.message(context_id)
        bodies = {
            "task": task | {"history": [self.message(context_id)]},
            "message": {"messageId": self.fresh(), "role": "ROLE_AGENT", "parts": [{"text": mark}], **ids},
            "statusUpdate": {"status": task["status"], **ids},
            "artifactUpdate": {"artifact": {"artifactId": "a", "parts": [{"text": mark}]}, **ids},
        }
        return {kind: bodies[kind]}

    def reply(self, call):
        """The gateway's own reads for webhooks come at any time, so they must not change what the seed decides."""
        if call.headers["X-Request-Id"] == FROM_A_CALLER:
            return self.careless_reply(call)
        kept = self.lot, self.replies
        self.lot, self.replies = self.lot_for_the_gateway, self.replies[-3:]
        try:
            return self.careless_reply(call)
        finally:
            self.lot, self.replies = kept

    def careless_reply(self, call):
        method, params = call.json["method"], call.json.get("params", {})
        if self.replies and self.slips():
            return self.lot.choice(self.replies[-3:]) | self.lot.choice([{}, {"id": None}, {"id": call.json["id"]}])
        if "Push" in method:
            self.configs += [params] if method.startswith("Create") else []
            config = self.lot.choice(self.configs) if self.configs else {"url": "http://127.0.0.1/none"}
            config = {**config, "taskId": params["taskId"]} if self.lot.random() < 0.5 else config
            return call.result({"configs": [config]} if method.startswith("List") else config)
        named = params.get("message", {"taskId": params.get("id")})
        task_id = named.get("taskId") or self.fresh()
        ids = task_id, self.context_of.setdefault(task_id, named.get("contextId") or self.fresh())
        if method in ("SendStreamingMessage", "SubscribeToTask"):
            events = self.event("task", *ids, "working"), self.event("artifactUpdate", *ids)
            return call.open_stream(*events, self.event("statusUpdate", *ids))
        if method == "SendMessage":
            self.replies.append(call.result(self.event(self.lot.choice(["task", "task", "message"]), *ids)))
        else:
            self.replies.append(call.result(self.event("task", *ids)["task"]))
        return self.replies[-1]


class Play:
    def __init__(self, lot, stage, agent, webhooks):
        self.lot, self.stage, self.agent, self.webhooks = lot, stage, agent, webhooks
        self.owners, self.seen = {}, Counter()
        self.lost_at, self.posts_judged = {}, 0

    def judge(self, caller, text, *, sent):
        """`text` is what the caller or its webhook got. Only a send may bring a task that the caller did not have."""
        for kind, value in re.findall(r"<(task|context|quotes) ([\w-]+)>", text):
            key = kind.replace("quotes", "context"), value
            if self.owners.get(key, caller) != caller or (kind == "task" and not sent and key not in self.owners):
                raise Leak(f"{caller} saw {key}, which belongs to {self.owners.get(key)}: {text}")
            if kind != "quotes":
                self.owners[key] = caller
        if [it for it in CALLERS if it != caller and f"/hook/{it}" in text]:
            raise Leak(f"{caller} saw another's webhook: {text}")

    def pick(self, kind, caller):
        """Mostly one of the caller's own."""
        own = [value for (its_kind, value), owner in self.owners.items() if (its_kind, owner) == (kind, caller)]
        if own and self.lot.random() < 0.8:
            return self.lot.choice(own[-5:])
        return self.agent.any_ids()[kind == "context"] if self.agent.context_of else "unknown"

    def request(self, caller):
        lot, task = self.lot, self.pick("task", caller)
        context = lot.choice(["default", self.pick("context", caller)])
        fields = lot.choice([{}, {}, {"taskId": task}, {"contextId": context}, {"referenceTaskIds": [task]}])
        fields["messageId"] = lot.choice(["1", self.agent.fresh()])
        webhook = {"taskId": task, "id": "p", "url": f"{self.webhooks.origin}/hook/{caller}"}
        calls = [
            *(send(version, stream=stream, **fields) for version in ("0.3", "1.0") for stream in (False, True)),
            *(rpc(it, {"id": task}) for it in ("GetTask", "CancelTask", "SubscribeToTask")),
            *(rpc(f"tasks/{it}", {"id": task}) for it in ("get", "cancel", "resubscribe")),
            rpc("ListTasks", lot.choice([{}, {"contextId": context}]) | {"pageSize": 4}),
            rpc("CreateTaskPushNotificationConfig", webhook),
            rpc(
                "tasks/pushNotificationConfig/set", {"taskId": task, "pushNotificationConfig": {"url": webhook["url"]}}
            ),
            rpc(lot.choice(["Get", "Delete"]) + "TaskPushNotificationConfig", {"taskId": task, "id": "p"}),
            rpc("ListTaskPushNotificationConfigs", {"taskId": task}),
            rpc("GetExtendedAgentCard", {}),
        ]
        return lot.choice(calls)

    async def call(self):
        caller, heard = self.lot.choice(CALLERS), len(self.agent.calls)
        request = self.request(caller)
        others = [value for (_, value), owner in self.owners.items() if owner != caller]
        reply = await self.stage.call(caller, "agent", request, headers={"X-Request-Id": FROM_A_CALLER})
        assert "INTERNAL_ERROR" not in reply.text
        made = [call for call in self.agent.calls[heard:] if call.headers["X-Request-Id"] == FROM_A_CALLER]
        if [it for call in made for it in others if it.encode() in call.body]:
            raise Leak(f"the agent got another's id from {caller}: {request}")
        self.judge(caller, reply.text, sent=(sent := "message" in request["params"]))
        if sent:
            self.book_unseen_tasks(caller)
        self.seen["withheld" if "not yours" in reply.text else "shown" if "<task" in reply.text else "other"] += 1

    def book_unseen_tasks(self, caller):
        """A stream can fail after a task was recorded and before it was shown. That task is the sender's too."""
        with self.records() as sql:
            for (task_id,) in sql.execute("SELECT id FROM tasks"):
                self.owners.setdefault(("task", task_id.decode()), caller)

    @contextlib.contextmanager
    def records(self):
        path = self.stage.folder / "state" / "gateway.sqlite3"
        with contextlib.closing(sqlite3.connect(path, timeout=20)) as sql, sql:
            yield sql

    async def notify(self):
        if self.agent.configs:
            config = self.lot.choice(self.agent.configs[-5:])
            kind = self.lot.choice(["task", "message", "statusUpdate", "artifactUpdate"])
            event = self.agent.event(kind, config["taskId"], self.agent.context_of.get(config["taskId"], "unknown"))
            await ask(self.stage.http, config["url"], event, {"Authorization": f"Bearer {config['token']}"})

    def judge_posts(self):
        """A post may have been on its way while the test expired its task, so what a caller has just lost passes."""
        for post in self.webhooks.calls[self.posts_judged :]:
            caller, text = post.request.path.rpartition("/")[2], post.body.decode()
            for (owner, value), moment in self.lost_at.items():
                if owner == caller and moment > time.monotonic() - 10:
                    text = text.replace(value, "")
            self.judge(caller, text, sent=False)
            self.seen["notified"] += 1
        self.posts_judged = len(self.webhooks.calls)

    def disown(self, kind, value):
        self.lost_at[self.owners.pop((kind, value), None), value] = time.monotonic()

    async def expire(self):
        """Using a task renews its context too, so a context's record never expires before those of its tasks."""
        if not self.owners:
            return
        kind, value = self.lot.choice([*self.owners][-15:])
        with self.records() as sql:
            task_ids, references = [value], []
            if kind == "context":
                listed = sql.execute("SELECT id FROM tasks WHERE context = ?", [formats.context_digest(value)])
                task_ids, references = [it.decode() for (it,) in listed], SCOPES.context(value, claim=False)
                self.disown(kind, value)
            for task_id in task_ids:
                references += SCOPES.task("agent", task_id, claim=False)
                sql.execute("DELETE FROM tasks WHERE id = ?", [task_id.encode()])
                self.disown("task", task_id)
            for reference in references:
                sql.execute("UPDATE records SET last_day = 0 WHERE digest = ?", [formats.record_digest(reference)])
        self.seen["expired"] += 1


async def play(folder, seed, steps, without=None, push="auto"):
    lot = random.Random(seed)
    async with CarelessAgent(lot) as agent, Upstream(answer=lambda _: {}) as webhooks:
        config = {"state_dir": str(folder / "state"), "agents": {"agent": agent.agent(push=push)}}
        stage = Stage(folder, config)
        stage.configure(config | {"push": {"relay_url": stage.url, "allow_hosts": ["127.0.0.1"]}})
        if without:
            stage.command[1:2] = [weakened_gateway.__file__, without]
        async with stage:
            game = Play(lot, stage, agent, webhooks)
            for _ in range(steps):
                await lot.choices([game.call, game.notify, game.expire], [16, 3, 1])[0]()
                game.judge_posts()
            await until(lambda: len(webhooks.calls) >= 5)
            game.judge_posts()
    return game.seen


@pytest.mark.parametrize(("seed", "push"), [(1, "auto"), (3, "follow")])
async def test_no_caller_sees_anothers_task_or_context_while_its_record_exists(tmp_path, seed, push):
    seen = await play(tmp_path, seed, 500, push=push)
    assert min(seen[it] for it in ("shown", "withheld", "notified", "expired")) >= 5, seen


@pytest.mark.parametrize("check", weakened_gateway.WITHOUT)
async def test_that_play_finds_a_leak_without_any_one_check(tmp_path, check):
    with pytest.raises(Leak):
        await play(tmp_path, 1, 3000, without=check)
