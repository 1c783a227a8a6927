"""What the demo shows. Every line is printed from what crossed a socket, and then checked."""

import asyncio
import json
import re
import shutil
import uuid
from itertools import product, zip_longest

import click

from gateway.demo.agents import PAUSE_SECONDS, Agent
from gateway.demo.cut import CHUNKS, CutTask
from gateway.demo.slow import ANSWER, SlowTask
from gateway.demo.spellings import V0_3, V1_0, Spelling
from gateway.demo.stage import PER_CALLER, Reply, Stage
from gateway.protocol.model import Json

_QUESTION = "hello there"
_CALLER, _CLIENT = "ada", "tour"
_LABEL = 15
_COLOURS = {"0.3": "yellow", "1.0": "cyan"}
_STRING = re.compile(r'"(?:[^"\\]|\\.)*"')
# A line breaks after a comma, or after a word where commas are far apart.
_PIECE = re.compile(r"[^,]{0,64}(?:, ?|$)|[^, ]*[, ]?")


class TourFailed(Exception):
    """The gateway did not do what the tour says."""


async def tour(stage: Stage) -> None:
    """Raises `TourFailed`."""
    click.echo(
        f"A gateway stands before two agents: `{stage.v0_3.id}` speaks only A2A 0.3, and `{stage.v1_0.id}` only 1.0."
    )
    click.echo('Below is what crossed the wire on each side of it, less each body\'s "jsonrpc" and "id".')
    scenes = [(V0_3, stage.v1_0), (V1_0, stage.v0_3)]
    for number, (streamed, (caller, agent)) in enumerate(product((False, True), scenes), 1):
        verb = "streams from" if streamed else "sends to"
        _title(f"{number}. A {caller.version} caller {verb} the {agent.spelling.version} agent")
        await _translated(stage, caller, agent, str(uuid.uuid4()), streamed)
    _title("5. A caller has no token")
    await _unauthenticated(stage)
    _title(f"6. A caller goes over its limit of {PER_CALLER} calls a minute")
    await _limited(stage)
    _title("7. A stream outlives a cut between the gateway and the agent")
    await _resumed(stage)
    _title("8. A caller times out, and its retry joins the first try")
    await _joined(stage)
    click.secho("\nAll eight went as they should.", fg="green", bold=True)


async def _translated(stage: Stage, caller: Spelling, agent: Agent, message_id: str, streamed: bool) -> None:
    request, theirs = caller.request(_QUESTION, message_id, streamed=streamed), agent.spelling
    before = agent.calls
    reply = await stage.call(agent, caller, request, stage.token(_CALLER, _CLIENT))
    _expect("the calls that reached the agent", agent.calls - before, 1, reply)
    seen = agent.last
    _show("caller sent", caller, request, seen.request)
    _show("agent got", theirs, seen.request, request)
    for answered, got in zip_longest(seen.responses, reply.responses, fillvalue=Json()):
        _show("agent answered", theirs, answered, got)
        _show("caller got", caller, got, answered)

    _expect("the agent's method", seen.request["method"], theirs.stream if streamed else theirs.send)
    _expect("the agent's message", seen.request["params"]["message"], theirs.question(_QUESTION, message_id))
    identity = [seen.headers.get(name) for name in ("X-Gateway-Caller", "Authorization")]
    _expect("the caller's name and token at the agent", identity, [_CALLER, None])
    answer = agent.answer(_QUESTION)
    results = caller.events(agent.calls, answer) if streamed else [caller.reply(agent.calls, answer)]
    _expect("what the caller got", reply.responses, [{"jsonrpc": "2.0", "id": 1, "result": it} for it in results])


async def _unauthenticated(stage: Stage) -> None:
    agent, request = stage.v1_0, V0_3.request(_QUESTION, "m5")
    before = agent.calls
    reply = await stage.call(agent, V0_3, request, "")
    _line("caller sent", f"{request['method']}, with no Authorization header")
    _line("agent got", f"{agent.calls - before} calls")
    _refusal(reply, V0_3, "WWW-Authenticate", 401)
    _expect("the calls that reached the agent", agent.calls - before, 0)


async def _limited(stage: Stage) -> None:
    agent, token = stage.v1_0, stage.token("eager", _CLIENT)
    before = agent.calls
    replies = [await stage.call(agent, V0_3, V0_3.request(_QUESTION, f"m6-{n}"), token) for n in range(PER_CALLER + 1)]
    statuses = [reply.status for reply in replies[:-1]]
    _line("caller sent", f"{V0_3.send}, {len(replies)} times")
    _line("agent got", f"{agent.calls - before} calls")
    _line("caller got", f"HTTP 200, {statuses.count(200)} times")
    _refusal(replies[-1], V0_3, "Retry-After", 429)
    _expect("the calls that reached the agent", agent.calls - before, PER_CALLER)
    _expect("the statuses within the limit", set(statuses), {200})


async def _resumed(stage: Stage) -> None:
    agent, task, request = stage.v1_0, CutTask(), V0_3.request(_QUESTION, "m7", streamed=True)
    agent.stand_in = task.answer
    reply = await stage.call(agent, V0_3, request, stage.token(_CALLER, _CLIENT))
    agent.stand_in = None
    _line("caller sent", request["method"])
    for seen in task.calls:
        _line("agent got", seen.request["method"])
        for answered in seen.responses:
            _show("agent answered", V1_0, answered, answered)
        if seen is task.calls[0]:
            _line("", click.style("The connection to the agent breaks. The task goes on.", fg="red"))
    for got in reply.responses:
        _show("caller got", V0_3, got, got)

    methods = [seen.request["method"] for seen in task.calls]
    _expect("the calls that reached the agent", methods, [V1_0.stream, "SubscribeToTask", "GetTask"], reply)
    results = [it.get("result", {}) for it in reply.responses]
    chunks = [(it["artifact"]["parts"][0]["text"], it.get("append", False)) for it in results if "artifact" in it]
    _expect("the chunks that the caller got", chunks, [(CHUNKS[0], False), (CHUNKS[1], True)], reply)
    _expect("the stream's last status", results[-1].get("status"), {"state": "completed"}, reply)


async def _joined(stage: Stage) -> None:
    agent, task, token = stage.v1_0, SlowTask(), stage.token(_CALLER, _CLIENT)
    request = V0_3.request(_QUESTION, str(uuid.uuid4()))
    agent.stand_in = task.answer
    first = asyncio.create_task(stage.call(agent, V0_3, request, token))
    await asyncio.wait([first, asyncio.create_task(task.started.wait())], return_when=asyncio.FIRST_COMPLETED)
    first.cancel()
    retry = asyncio.create_task(stage.call(agent, V0_3, request, token))
    await asyncio.sleep(2 * PAUSE_SECONDS)
    task.may_finish.set()
    reply = await retry
    agent.stand_in = None
    replayed = reply.headers.get("Idempotent-Replayed")

    _expect("the calls that reached the agent", len(task.calls), 1, reply)
    [seen], [got] = task.calls, reply.responses
    _line("caller sent", request["method"])
    _line("agent got", seen.request["method"])
    _line("", click.style("The caller gives up, and closes its connection. The agent works on.", fg="red"))
    _line("caller sent", f"{request['method']}, with the same message")
    _line("agent got", f"{len(task.calls) - 1} more calls")
    for answered in seen.responses:
        _show("agent answered", V1_0, answered, got)
    _line("caller got", f"HTTP {reply.status}, Idempotent-Replayed: {replayed}")
    _show("", V0_3, got, got)
    _expect("what the retry got", (replayed, got.get("result")), ("true", V0_3.reply(0, ANSWER)), reply)


def _refusal(reply: Reply, caller: Spelling, header: str, status: int) -> None:
    _line("caller got", f"HTTP {reply.status}, {header}: {reply.headers.get(header)}")
    body = reply.responses[0]
    _show("", caller, body, body)
    got = reply.status, header in reply.headers, body.get("id"), body.get("error", {}).get("code")
    _expect(f"the status, {header}, id and code", got, (status, True, 1, -31000 - status))


def _expect(what: str, got: object, wanted: object, reply: Reply | None = None) -> None:
    if got != wanted:
        said = f"\n  the gateway said: HTTP {reply.status} {reply.responses}" if reply else ""
        raise TourFailed(f"\nThe demo went wrong in {what}.\n  wanted: {wanted}\n  got:    {got}{said}")


def _title(text: str) -> None:
    click.secho(f"\n{text}", bold=True)


def _show(label: str, spelling: Spelling, body: Json, counterpart: Json) -> None:
    """Print a body. Strings that differ from its counterpart across the gateway get the dialect's colour."""
    shared = set(_STRING.findall(json.dumps(counterpart)))
    text = json.dumps({key: it for key, it in body.items() if key not in ("jsonrpc", "id")}, separators=(",", ":"))
    colour = _COLOURS[spelling.version]
    _line(label, _STRING.sub(lambda it: it[0] if it[0] in shared else click.style(it[0], fg=colour), text))


def _line(label: str, text: str) -> None:
    room = max(40, shutil.get_terminal_size((120, 24)).columns - _LABEL - 3)
    lines = [""]
    for piece in _PIECE.findall(text):
        if lines[-1] and len(click.unstyle(lines[-1] + piece)) > room:
            lines.append("")
        lines[-1] += piece
    click.echo(f"  {click.style(label.ljust(_LABEL), dim=True)} " + f"\n{'':{_LABEL + 3}}".join(map(str.rstrip, lines)))
