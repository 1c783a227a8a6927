"""What the gateway is meant to achieve, and how a run compares. A figure that is missing never counts as met."""

from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.wire import Json
from benchmarks.yardstick import CROWD

# The work, its figure, and the most that the gateway may take as a share of each peer's.
RATIOS: list[tuple[str, str, str, dict[str, float]]] = [
    ("CPU per send", "send", "cpu_us", {"sdk": 1 / 3, "litellm": 1 / 25, "bare": 1.6}),
    ("CPU per event, burst", "stream", "cpu_us", {"sdk": 1 / 6, "litellm": 1 / 20, "bare": 2}),
    ("CPU per event, paced", "paced", "cpu_us", {"sdk": 1 / 2.5, "litellm": 1 / 5, "bare": 1.5}),
    ("Added latency", "latency", "added_p50_us", {"sdk": 0.75, "litellm": 1 / 10}),
    ("20 MB file, CPU", "big", "cpu_ms", {"sdk": 1 / 3}),
    ("20 MB file, stall of other calls", "big", "stall_ms", {"sdk": 1 / 4}),
    ("Memory per idle stream", "idle", "kib_per_stream", {"sdk": 1, "bare": 1.35}),
]
PEER_NAMES = {"nginx": "nginx", "envoy": "Envoy", "bare": "bare aiohttp", "sdk": "SDK bridge", "litellm": "LiteLLM"}
# Sends "stay quick" among open streams if their median time grows by no more than this.
_CROWDED_SLOWDOWN = 1.5


class Verdict(NamedTuple):
    what: str
    target: str
    measured: str
    outcome: str


def figure(results: Json, work: str, contender: str, key: str) -> float | None:
    value: float | None = results.get("yardstick", {}).get(work, {}).get(contender, {}).get(key)
    return value


def ratio(results: Json, work: str, contender: str, peer: str, key: str) -> float | None:
    ours, theirs = figure(results, work, contender, key), figure(results, work, peer, key)
    return None if ours is None or theirs is None or theirs <= 0 else ours / theirs


def _at_most(what: str, limit: float, value: float | None, unit: str) -> Verdict:
    def shown(number: float) -> str:
        return f"1/{1 / number:.3g}" if not unit and limit < 0.5 and 0 < number < 1 else f"{number:.3g}{unit or 'x'}"

    if value is None:
        return Verdict(what, shown(limit), "", "not measured")
    return Verdict(what, shown(limit), shown(value), "met" if value <= limit else "missed")


def verdicts(results: Json, build: str) -> Iterator[Verdict]:
    for what, work, key, limits in RATIOS:
        for peer, limit in limits.items():
            yield _at_most(f"{what}, against {PEER_NAMES[peer]}", limit, ratio(results, work, build, peer, key), "")
    yield _at_most("20 MB file, extra memory", 100, figure(results, "big", build, "extra_mib"), " MiB")
    capacity = results.get("capacity", {}).get(build, {})
    yield _at_most("Memory at rest", 80, capacity.get("resting_rss_mib"), " MiB")
    yield _at_most("From start to listening", 1, capacity.get("start_seconds"), " s")

    streams = capacity.get("streams")
    slowdown = capacity["crowded_p50_us"] / capacity["alone_p50_us"] if streams else None
    crowd = _at_most(f"A send's time among {CROWD:,} open streams, against none", _CROWDED_SLOWDOWN, slowdown, "")
    if streams and streams < CROWD:
        crowd = crowd._replace(outcome=f"{crowd.outcome} with {streams:,.0f}, all that `ulimit -n` allowed")
    yield crowd
