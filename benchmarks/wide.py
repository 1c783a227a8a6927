"""Runs the wide benchmark: the gateway alone, each workload at its usual size and at ten times that, taking turns."""

import asyncio
import math
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

import yaml

from benchmarks.callers import Caller, Target, callers
from benchmarks.contenders import render
from benchmarks.lab import ROOT, Lab, open_lab
from benchmarks.measuring import WRONG, Round, Sample, failed, load, longest_wait, take_turns
from benchmarks.wide_calls import Call
from benchmarks.wide_cases import CASES
from benchmarks.wide_setting import CONNECTIONS, Case, Setting
from benchmarks.wire import Json
from tests.support.ports import free_port

MOCK = "benchmarks.wide_upstream"
SCALES = {"usual": 1, "tenfold": 10}
_COUNTED_CALLS_A_SECOND = 2500


def start_gateway(program: Path, lab: Lab, changes: Json) -> Target:
    """With the side-by-side benchmark's configuration, whose agent gives the defaults for all of these."""
    path = render(lab, "gateway.yaml", port := free_port(), admin_port=(admin_port := free_port()))
    config = yaml.safe_load(path.read_text())
    defaults = config["agents"]["bench"]
    grant = {"token_url": f"{lab.origin}/token", "client_id": "bench", "client_secret": "bench-secret", "scope": "ask"}
    config["redis"]["prefix"] = f"bench-{port}"
    config |= {
        "public_url": f"http://127.0.0.1:{port}",
        "state_dir": f"state-{port}",
        "push": {"allow_hosts": ["127.0.0.1"]},
        "agents": {
            "v1": {"url": defaults.pop("url")},
            "v03": {"url": f"{lab.origin}/v03", "version": "0.3"},
            "rest": {"url": f"{lab.origin}/rest", "binding": "rest"},
            "limited": {"url": f"{lab.origin}/v1/limited", "rate_limit": {"per_caller_per_minute": 1}},
            "guarded": {"url": f"{lab.origin}/v1/guarded", "credentials": {"type": "on_behalf_of", **grant}},
        },
        "defaults": defaults,
    }
    path.write_text(yaml.safe_dump({key: value for key, value in (config | changes).items() if value is not None}))
    # A folder with the hook alone: the repository on the path would replace the gateway that `program` installed.
    shutil.copy(ROOT / "benchmarks/wide_hook.py", lab.folder)
    process = lab.start([program, "serve", "--config", path], port, {"PYTHONPATH": str(lab.folder)})
    grpc_port = int(changes["grpc"]["listen"].rpartition(":")[2]) if "grpc" in changes else 0
    return Target(process, "", lab.token, lab.redis, lab.upstream, admin_port, grpc_port)


async def _stall(target: Target, call: Call) -> float:
    async with callers(target, 2) as (caller, prober):
        asking = asyncio.ensure_future(call.ask(caller))
        stall = await longest_wait(prober, asking)
        call.check(await asking)
    return stall


def prepare(case: Case, lab: Lab, target: Target, size: int, rounds: int, seconds: float) -> tuple[Call, Round]:
    """The case's call at `size`, and one round of it, which can be run `rounds` times."""
    connections = 1 if case.unit else size if case.of == "connections" else CONNECTIONS
    each = math.ceil(_COUNTED_CALLS_A_SECOND * seconds / connections) if case.counted else 1
    call = asyncio.run(asyncio.wait_for(case.prepare(Setting(lab, target, size, rounds * connections * each)), 600))

    async def act(caller: Caller) -> None:
        for _ in range(each):
            await call.make(caller)

    async def one_round() -> Sample:
        sample = await load(target, connections, 0 if case.counted else seconds, act, each, call.connect)
        sample["unit_us"] = sample["cpu_us"] / (size if case.unit else 1)
        if case.unit:
            sample["stall_ms"] = await _stall(target, call)
        if case.changes:
            sample["rss_mib"] = target.process.memory_kib("VmRSS") / 1024
            sample["start_seconds"] = target.process.start_seconds
        return sample

    return call, one_round


def _measure(case: Case, program: Path, lab: Lab, shared: Target, rounds: int, seconds: float) -> Json:
    entrants, own = {}, []
    try:
        for scale, factor in SCALES.items():
            size, target = case.size * factor, shared
            if case.changes:
                own.append(target := start_gateway(program, lab, case.changes(lab, size)))
            _, entrants[scale] = prepare(case, lab, target, size, rounds + 1, seconds)
        return take_turns(entrants, rounds)
    except WRONG as error:
        return dict.fromkeys(SCALES, failed(error))
    finally:
        for target in own:
            target.process.stop()


def run(names: Sequence[str], program: Path, rounds: int, seconds: float) -> Json:
    results = {}
    with open_lab(MOCK) as lab:
        shared = start_gateway(program, lab, {})
        for name in names:
            print(f"measuring {name}", file=sys.stderr)
            results[name] = _measure(CASES[name], program, lab, shared, rounds, seconds)
    return results
