"""Calls that come seconds apart, to an agent behind TLS and a slow network."""

import asyncio
import statistics
import sys
import time
from collections.abc import Mapping

import trustme

from benchmarks.callers import Target, callers
from benchmarks.contenders import Launcher, nginx_command
from benchmarks.lab import ROOT, Lab, open_lab
from benchmarks.measuring import WRONG, failed
from benchmarks.processes import CORES
from benchmarks.wire import Json
from tests.support.ports import free_port

ROUND_TRIP = 0.03
PAUSE = 5  # in rounds of the other workloads
# The first call must connect, and by the second nobody has seen how long the agent keeps a connection.
_FIRST_CALLS = 2
# These have no setting here for the agent's certificate.
_LEFT_OUT = ("envoy", "litellm")


def _move_agent_away(lab: Lab) -> None:
    authority = trustme.CA()
    authority.cert_pem.write_to_path(lab.folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(lab.folder / "front.pem")
    front, relay = free_port(), free_port()
    lab.start(nginx_command(lab, "front.conf", front), front, {}, CORES[0])
    command = [sys.executable, "-m", "benchmarks.relay", relay, front, ROUND_TRIP]
    lab.start(command, relay, {"PYTHONPATH": str(ROOT)}, CORES[0])
    lab.agent_scheme, lab.agent_port = "https", relay


async def _sends(target: Target, delay: float, count: int, pause: float) -> Json:
    times = []
    try:
        await asyncio.sleep(delay)
        async with asyncio.timeout(60 + pause * (_FIRST_CALLS + count)), callers(target, 1) as (caller,):
            for number in range(_FIRST_CALLS + count):
                await asyncio.sleep(pause if number else 0)
                start = time.perf_counter()
                await caller.send()
                times.append((time.perf_counter() - start) * 1e3)
    except WRONG as error:
        return failed(error)
    return {"p50_ms": statistics.median(times[_FIRST_CALLS:]), "each_ms": times}


def run(launchers: Mapping[str, Launcher], rounds: int, seconds: float) -> Json:
    """The contenders pause together, and each sends at a moment of its own."""
    print("measuring sparse", file=sys.stderr)
    targets, absent, pause = {}, {}, PAUSE * seconds
    with open_lab() as lab:
        _move_agent_away(lab)
        for name in [name for name in launchers if name not in _LEFT_OUT]:
            try:
                launch = launchers[name](lab, port := free_port())
                process = lab.start(launch.command, port, launch.env | {"SSL_CERT_FILE": str(lab.folder / "ca.pem")})
                targets[name] = Target(process, launch.path, launch.token, lab.redis, lab.upstream)
            except WRONG as error:
                absent[name] = failed(error)

        async def together() -> list[Json]:
            each = (_sends(it, pause * n / len(targets), rounds, pause) for n, it in enumerate(targets.values()))
            return await asyncio.gather(*each)

        return dict(zip(targets, asyncio.run(together()), strict=True)) | absent
