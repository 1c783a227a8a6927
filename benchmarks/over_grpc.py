"""The side-by-side sends and streams again, with gRPC on both sides: a 0.3 caller, and a 1.0 agent."""

import asyncio
import contextlib
import dataclasses
import functools
import sys
from collections.abc import AsyncIterator, Mapping, Sequence
from pathlib import Path

import grpc
import yaml
from a2a.compat.v0_3 import a2a_v0_3_pb2 as proto
from a2a.compat.v0_3.a2a_v0_3_pb2_grpc import A2AServiceStub

from benchmarks import wire
from benchmarks.callers import SERIALS, Target
from benchmarks.contenders import PEERS, render
from benchmarks.lab import ROOT, Lab, open_lab
from benchmarks.measuring import WRONG, Sample, failed, load, take_turns
from benchmarks.processes import CORES, Failure, venv
from benchmarks.wire import Json
from tests.support.ports import free_port


class Caller:
    """It checks every reply before it counts."""

    def __init__(self, channel: grpc.aio.Channel, token: str) -> None:
        self.stub, self._metadata = A2AServiceStub(channel), [("authorization", f"Bearer {token}")]

    def request(self, word: str) -> proto.SendMessageRequest:
        message = proto.Message(
            message_id=f"3e550000-0000-4000-8000-{next(SERIALS):012x}",
            role=proto.ROLE_USER,
            content=[proto.Part(text=f"{word} me the revenue by region")],
            metadata={"locale": "en-GB"},
        )
        return proto.SendMessageRequest(request=message, configuration=proto.SendMessageConfiguration(blocking=True))

    async def send(self) -> None:
        task = (await self.stub.SendMessage(self.request("send"), metadata=self._metadata)).task
        text, figures = task.artifacts[0].parts
        found = task.status.state, text.text, figures.data.data, task.metadata, len(task.history)
        if found != (proto.TASK_STATE_COMPLETED, wire.ANSWER, *_STRUCTS, 1):
            raise Failure(f"wrong reply: {str(task)[:300]}")

    async def stream(self, word: str) -> None:
        call = self.stub.SendStreamingMessage(self.request(word), metadata=self._metadata)
        first, *updates, last = [event async for event in call]
        texts = [event.artifact_update.artifact.parts[0].text for event in updates]
        if not first.HasField("task") or texts != [wire.event_text(n) for n in range(wire.EVENTS)]:
            raise Failure(f"wrong stream: {len(texts)} updates after {str(first)[:200]}")
        if last.status_update.status.state != proto.TASK_STATE_COMPLETED or not last.status_update.final:
            raise Failure(f"wrong last event: {str(last)[:300]}")


_STRUCTS = [proto.DataPart(data=value).data for value in (wire.FIGURES, wire.METADATA)]


@contextlib.asynccontextmanager
async def callers(target: Target, count: int) -> AsyncIterator[list[Caller]]:
    """They share a connection, as gRPC's callers do."""
    options = [("grpc.enable_http_proxy", 0)]
    async with grpc.aio.insecure_channel(f"127.0.0.1:{target.grpc_port or target.process.port}", options) as channel:
        try:
            yield [Caller(channel, target.token)] * count
        except grpc.aio.AioRpcError as error:
            raise Failure(f"{error.code().name}: {error.details()}") from None


async def grpc_send(target: Target, seconds: float) -> Sample:
    return await load(target, 32, seconds, Caller.send, 1, callers)


async def grpc_stream(target: Target, seconds: float) -> Sample:
    return await load(target, 8, seconds, lambda caller: caller.stream("burst"), wire.EVENTS, callers)


async def grpc_paced(target: Target, seconds: float) -> Sample:
    return await load(target, 8, seconds, lambda caller: caller.stream("paced"), wire.EVENTS, callers)


WORKLOADS = {work.__name__: work for work in (grpc_send, grpc_stream, grpc_paced)}


def _sdk(lab: Lab, port: int, agent: str) -> list[object]:
    python = venv("sdk-grpc", "a2a-sdk[grpc]==1.4.1", f"grpcio=={grpc.__version__}", "pyjwt[crypto]") / "python"
    return [python, PEERS / "sdk_grpc_bridge.py", port, agent, lab.origin, lab.folder / "jwks.json"]


def _bare(lab: Lab, port: int, agent: str) -> list[object]:
    return [sys.executable, PEERS / "bare_grpc.py", port, agent]


def _gateway(program: Path, lab: Lab, port: int, agent: str) -> list[object]:
    path = render(lab, "gateway.yaml", free_port(), admin_port=free_port())
    config = yaml.safe_load(path.read_text()) | {"grpc": {"listen": f"127.0.0.1:{port}"}}
    card = {"url": f"{lab.origin}/.well-known/agent-card.json"}
    config["agents"]["bench"] |= {"url": f"http://{agent}", "binding": "grpc", "card": card}
    path.write_text(yaml.safe_dump(config))
    return [program, "serve", "--config", path]


async def _warm_up(target: Target, checks_token: bool) -> None:
    if checks_token:
        try:
            await grpc_send(dataclasses.replace(target, token=target.token[:-8] + "A" * 8), 0)
        except Failure:
            pass
        else:
            raise Failure("a wrong token was accepted")
    await grpc_send(target, 0.3)


def run(works: Sequence[str], peers: Sequence[str], builds: Mapping[str, Path], rounds: int, seconds: float) -> Json:
    commands = {name: it for name, it in (("bare", _bare), ("sdk", _sdk)) if name in peers}
    commands |= {name: functools.partial(_gateway, it) for name, it in builds.items()}
    results, targets, absent = {}, {}, {}
    with open_lab() as lab:
        mock = [sys.executable, "-m", "benchmarks.grpc_upstream", agent_port := free_port()]
        upstream = lab.start(mock, agent_port, {"PYTHONPATH": str(ROOT)}, CORES[0])
        for name, command in commands.items():
            try:
                process = lab.start(command(lab, port := free_port(), f"127.0.0.1:{agent_port}"), port, {})
                target = Target(process, "", lab.token, lab.redis, upstream)
                asyncio.run(asyncio.wait_for(_warm_up(target, name != "bare"), 60))
                targets[name] = target
            except WRONG as error:
                absent[name] = failed(error)
        for work in works:
            print(f"measuring {work}", file=sys.stderr)
            entrants = {name: functools.partial(WORKLOADS[work], target, seconds) for name, target in targets.items()}
            results[work] = take_turns(entrants, rounds) | absent
    return results
