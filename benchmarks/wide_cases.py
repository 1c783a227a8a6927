"""The workloads of the wide benchmark. Each prepares one call at a given size; its docstring names it in the tables."""

import asyncio
import base64
import functools
import itertools
import json
import random
import re
import signal
from urllib.parse import urlsplit

from benchmarks import wide_backlog, wide_cards, wide_repeats, wire
from benchmarks.callers import Caller, callers
from benchmarks.lab import Lab
from benchmarks.wide_calls import (
    VERSION_1_0,
    Call,
    Reply,
    has_task_0_3,
    http,
    is_completed_0_3,
    is_task_1_0,
    params_1_0,
    refusal,
    rpc,
    send,
)
from benchmarks.wide_setting import NAMES, Case, Setting, numbered_agents
from benchmarks.wide_upstream import SKILLS, WEBHOOK_TOKEN
from benchmarks.wire import Json


async def plain(at: Setting) -> Call:
    """Send, 0.3 caller to 1.0 agent"""
    return at.send()


async def downward(at: Setting) -> Call:
    """Send, 1.0 caller to 0.3 agent"""
    return at.send_1_0("v03")


async def same_1_0(at: Setting) -> Call:
    """Send, 1.0 to 1.0"""
    return at.send_1_0("v1")


async def same_0_3(at: Setting) -> Call:
    """Send, 0.3 to 0.3"""
    return at.send("v03")


async def rest_caller(at: Setting) -> Call:
    """Send, 1.0 REST caller to 0.3 agent"""
    return Call(
        lambda caller: http(caller, "POST /agents/v03/message:send", at.lab.token, params_1_0(), VERSION_1_0),
        lambda reply: is_task_1_0(json.loads(reply.body)),
    )


async def rest_upstream(at: Setting) -> Call:
    """Send, 0.3 caller to 1.0 REST agent"""
    return at.send("rest")


async def sqlite(at: Setting) -> Call:
    """Send, SQLite in place of Redis"""
    return at.send()


async def new_token(at: Setting) -> Call:
    """Send, a new token on every call"""
    return at.send(tokens=at.new_tokens())


async def on_behalf_of(at: Setting) -> Call:
    """Send, on behalf of a user"""
    return at.send("guarded")


async def exchange(at: Setting) -> Call:
    """Send, on behalf of a user, with a new token and an exchange on every call"""
    return at.send("guarded", at.new_tokens())


async def card(at: Setting) -> Call:
    """Card of ten skills"""

    def is_right(reply: Reply) -> bool:
        shown = json.loads(reply.body)
        return bool(
            shown["skills"] == SKILLS and shown["url"].startswith(f"http://127.0.0.1:{at.target.process.port}/")
        )

    return Call(lambda caller: http(caller, "GET /agents/v1/.well-known/agent-card.json", ""), is_right)


async def no_token(at: Setting) -> Call:
    """401, no token"""
    return refusal(lambda caller: send(caller, "v1", ""), 401)


async def forged_token(at: Setting) -> Call:
    """401, another forged signature on every call"""
    signed, noise = at.lab.token.rpartition(".")[0], random.Random(next(NAMES))

    def forged() -> str:
        # The leading zero keeps it below the modulus, so that it is refused only after the arithmetic.
        return f"{signed}.{base64.urlsafe_b64encode(bytes(1) + noise.randbytes(255)).decode().rstrip('=')}"

    return refusal(lambda caller: send(caller, "v1", forged()), 401)


async def over_limit(at: Setting) -> Call:
    """429, over the caller's limit"""
    call = at.send("limited", itertools.repeat(at.new_caller()))
    await at.once(call)
    return refusal(call.ask, 429)


async def push(at: Setting) -> Call:
    """Push relay: a 1.0 status update, to a 0.3 webhook as the fetched task"""
    message = {"messageId": f"n-{next(NAMES)}", "role": "user", "parts": [{"kind": "text", "text": "notify me"}]}
    webhook = {"url": f"{at.lab.origin}/webhook", "token": WEBHOOK_TOKEN}
    params = wire.encode({"message": message, "configuration": {"pushNotificationConfig": webhook}})
    register = Call(lambda caller: rpc(caller, "v1", at.lab.token, b"message/send", params), has_task_0_3)
    task = (await at.once(register)).result()
    async with callers(at.mock, 1) as (agent,):
        relay = json.loads((await http(agent, "GET /relay/me", "")).body)
    update = {"taskId": task["id"], "contextId": task["contextId"], "status": {"state": "TASK_STATE_COMPLETED"}}
    line, body = f"POST {urlsplit(relay['url']).path}", wire.encode({"statusUpdate": update})
    return Call(lambda caller: http(caller, line, relay["token"], body), lambda reply: not reply.body, 202)


async def many_callers(at: Setting) -> Call:
    """Send, callers taking turns"""
    call = at.send(tokens=itertools.cycle([at.new_caller() for _ in range(at.size)]))
    await at.repeat(call, at.size)
    return call


async def many_agents(at: Setting) -> Call:
    """Send, to each agent in turn"""
    names = itertools.cycle(f"agent-{n}" for n in range(at.size))
    call = Call(lambda caller: send(caller, name := next(names), at.lab.token, f"agent {name}"), has_task_0_3)
    await at.repeat(call, at.size)
    return call


async def list_tasks(at: Setting) -> Call:
    """`ListTasks`, one page"""
    token = at.new_caller()
    own = {(await at.once(at.send(tokens=iter([token])))).result()["id"] for _ in range(at.size)}
    params = wire.encode({"pageSize": at.size})

    def is_right(reply: Reply) -> bool:
        listed = [(task["id"], task["status"]["state"]) for task in reply.result()["tasks"]]
        return sorted(listed) == [(task_id, "TASK_STATE_COMPLETED") for task_id in sorted(own)]

    return Call(lambda caller: rpc(caller, "v1", token, b"ListTasks", params, VERSION_1_0), is_right)


async def history(at: Setting) -> Call:
    """`GetTask` with a long history"""
    params = wire.encode({"id": (await at.once(at.send())).result()["id"], "historyLength": at.size})
    parts = [[{"kind": "text", "text": wire.event_text(n) * 4}] for n in range(at.size)]
    expected = [{"kind": "message", "messageId": f"m-{n}", "role": "user", "parts": it} for n, it in enumerate(parts)]
    return Call(
        lambda caller: rpc(caller, "v1", at.lab.token, b"tasks/get", params),
        lambda reply: is_completed_0_3(task := reply.result()) and task["history"] == expected,
    )


async def data(at: Setting) -> Call:
    """A data part, sent and returned"""
    part = {"kind": "data", "data": wire.table(at.size)}
    encoded = b"," + wire.encode(part)
    return Call(
        lambda caller: send(caller, "v1", at.lab.token, f"table {at.size}", encoded),
        lambda reply: is_completed_0_3(task := reply.result()) and task["artifacts"][0]["parts"] == [part],
    )


async def large_event(at: Setting) -> Call:
    """One large streamed event"""

    def is_right(reply: Reply) -> bool:
        first, update, last = reply.events()
        whole = update["artifact"]["parts"] == [{"kind": "text", "text": wire.prose(at.size)}]
        return bool(first["kind"] == "task" and whole and is_completed_0_3(last, "status-update") and last["final"])

    ask = functools.partial(send, agent="v1", token=at.lab.token, words=f"prose {at.size}", method=b"message/stream")
    return Call(ask, is_right)


async def derived_id(at: Setting) -> Call:
    """Send, in a new context that the caller names"""

    async def ask(caller: Caller) -> Reply:
        name = f"session-{next(NAMES)}"
        parts = [{"kind": "text", "text": f"context {name}"}]
        params = wire.encode({"message": {"messageId": name, "contextId": name, "role": "user", "parts": parts}})
        return await rpc(caller, "v1", at.lab.token, b"message/send", params)

    return Call(ask, lambda reply: has_task_0_3(reply) and reply.result()["contextId"].startswith("session-"))


async def quota(at: Setting) -> Call:
    """Send, under all six quotas"""
    tokens = itertools.repeat(at.lab.sign(azp="bench"))
    await at.once(scarce := at.send("scarce", tokens))
    await at.once(refusal(scarce.ask, 429))
    return at.send("metered", tokens)


async def hooks(at: Setting) -> Call:
    """Send, through hooks on the call and the result"""
    return Call(
        lambda caller: send(caller, "hooked", at.lab.token, f"marked {at.size}"),
        lambda reply: has_task_0_3(reply) and reply.result()["artifacts"][0]["name"].count("!") == at.size,
    )


async def resumed(at: Setting) -> Call:
    """A stream that breaks halfway, and is resumed"""

    def is_right(reply: Reply) -> bool:
        events, text = reply.events(), ""
        for event in events:
            for artifact in event.get("artifacts", [event["artifact"]] if "artifact" in event else []):
                text = (text if event.get("append") else "") + "".join(part["text"] for part in artifact["parts"])
        return text == "".join(map(wire.event_text, range(at.size))) and is_completed_0_3(events[-1], "status-update")

    return Call(lambda caller: send(caller, "v1", at.lab.token, f"cut {at.size}", method=b"message/stream"), is_right)


async def reload(at: Setting) -> Call:
    """A reload that renames one agent"""
    path = at.lab.folder / f"{at.target.process.port}-gateway.yaml"

    async def ask(caller: Caller) -> Reply:
        name = f"renamed-{next(NAMES)}"
        path.write_text(re.sub(r"\b(agent-0|renamed-\d+):", f"{name}:", path.read_text(), count=1))
        at.target.process.child.send_signal(signal.SIGHUP)
        while (reply := await send(caller, name, at.lab.token)).status == 404:
            await asyncio.sleep(0.05)
        return reply

    return Call(ask, has_task_0_3)


def _quotas(lab: Lab, connections: int) -> Json:
    figures = {
        f"{whose}per_{period}": 10**9 for whose in ("", "per_caller_", "per_client_") for period in ("day", "month")
    }
    quotas = {"metered": figures, "scarce": {"per_month": 1}}
    return {"agents": {name: {"url": f"{lab.origin}/v1/{name}", "quota": it} for name, it in quotas.items()}}


def _hooks(lab: Lab, count: int) -> Json:
    return {
        "agents": {"hooked": {"url": f"{lab.origin}/v1", "hooks": [{"use": "wide_hook:Mark"} for _ in range(count)]}}
    }


CASES = {
    case.prepare.__name__: case
    for case in (
        *map(Case, (plain, downward, same_1_0, same_0_3, rest_caller, rest_upstream)),
        Case(sqlite, changes=lambda lab, size: {"redis": None}),
        Case(new_token, counted=True),
        Case(on_behalf_of),
        Case(exchange, counted=True),
        *map(Case, (card, no_token, forged_token, over_limit, push)),
        Case(many_callers, 10_000, "callers", changes=lambda lab, size: {}),
        Case(many_agents, 1_000, "agents", changes=numbered_agents),
        Case(derived_id),
        Case(quota, changes=_quotas),
        Case(hooks, 1, "hooks", changes=_hooks),
        Case(resumed, wire.EVENTS, "events", "event"),
        Case(reload, 1_000, "agents", "agent", changes=numbered_agents),
        Case(list_tasks, 10, "tasks", "task"),
        Case(history, 1_000, "messages", "message"),
        Case(data, 100_000, "values", "value"),
        Case(large_event, 1_000, "kB", "kB"),
        *wide_repeats.CASES,
        *wide_backlog.CASES,
        *wide_cards.CASES,
    )
}
