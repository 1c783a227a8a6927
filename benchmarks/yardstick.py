"""Runs the contenders side by side, and the gateway alone for what it must hold and how soon it must listen."""

import asyncio
import functools
import gc
import resource
import statistics
import sys
from collections.abc import Mapping, Sequence

from benchmarks.callers import Target
from benchmarks.contenders import Launcher
from benchmarks.lab import Lab, open_lab
from benchmarks.measuring import WRONG, Sample, failed, take_turns
from benchmarks.wire import Json
from benchmarks.workloads import MEMORY, WORKLOADS, open_streams, send_times, warm_up
from tests.support.ports import free_port

CROWD = 10_000
# Long enough, in rounds of a second, for every open stream to be sent a keep-alive comment.
_CROWDED_ROUNDS = 16
_SPARE_FILES = 100


def _enter(lab: Lab, launcher: Launcher) -> Target:
    launch = launcher(lab, port := free_port())
    target = Target(lab.start(launch.command, port, launch.env), launch.path, launch.token, lab.redis, lab.upstream)
    asyncio.run(asyncio.wait_for(warm_up(target, launch.checks_token), 60))
    return target


def _session(works: Sequence[str], launchers: Mapping[str, Launcher], rounds: int, seconds: float) -> Json:
    """Start everything afresh, run `works`, and stop everything."""
    results, targets, absent = {}, {}, {}
    with open_lab() as lab:
        for name, launcher in launchers.items():
            try:
                targets[name] = _enter(lab, launcher)
            except WRONG as error:
                absent[name] = failed(error)
        resting = {name: target.process.memory_kib("VmRSS") / 1024 for name, target in targets.items()}
        for work in works:
            print(f"measuring {work}", file=sys.stderr)
            entrants = {name: functools.partial(WORKLOADS[work], target, seconds) for name, target in targets.items()}
            rows = take_turns(entrants, 1, warm=False) if work == "idle" else take_turns(entrants, rounds)
            for name, row in rows.items():
                if "peak_rss_mib" in row:
                    row |= {"resting_rss_mib": resting[name], "extra_mib": row["peak_rss_mib"] - resting[name]}
            results[work] = rows | absent
    return results


def side_by_side(works: Sequence[str], launchers: Mapping[str, Launcher], rounds: int, seconds: float) -> Json:
    groups = [[work for work in works if work not in MEMORY], *([work] for work in works if work in MEMORY)]
    results: Json = {}
    for group in filter(None, groups):
        results |= _session(group, launchers, rounds, seconds)
    return results


async def _crowded(target: Target, seconds: float) -> Sample:
    # A stream takes two descriptors, and the gateway inherits this process's limit.
    streams = min(CROWD, (resource.getrlimit(resource.RLIMIT_NOFILE)[0] - _SPARE_FILES) // 2)
    alone = await send_times(target, seconds)
    async with open_streams(target, streams):
        gc.freeze()  # or the load generator's own collections would be timed
        try:
            times = sorted(await send_times(target, seconds * _CROWDED_ROUNDS))
        finally:
            gc.unfreeze()
        return {
            "streams": streams,
            "crowded_rss_mib": target.process.memory_kib("VmRSS") / 1024,
            "alone_p50_us": statistics.median(alone),
            "crowded_p50_us": statistics.median(times),
            "crowded_p99_us": times[len(times) * 99 // 100],
            "crowded_max_us": times[-1],
        }


def capacity(launcher: Launcher, rounds: int, seconds: float) -> Json:
    """The time to listen and the memory after some sends, over `rounds` starts; then sends among open streams."""
    print("measuring capacity", file=sys.stderr)
    with open_lab() as lab:
        try:
            targets = [_enter(lab, launcher) for _ in range(rounds)]
        except WRONG as error:
            return failed(error)
        at_rest = {
            "start_seconds": statistics.median(target.process.start_seconds for target in targets),
            "resting_rss_mib": statistics.median(target.process.memory_kib("VmRSS") for target in targets) / 1024,
        }
        return at_rest | take_turns({"crowd": lambda: _crowded(targets[0], seconds)}, 1, warm=False)["crowd"]
