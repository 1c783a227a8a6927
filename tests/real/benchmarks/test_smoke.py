"""Every workload runs against the real gateway, at a small size, and tells a wrong reply from a right one."""

import asyncio
import functools
import sys
from pathlib import Path

import pytest

from benchmarks import contenders, over_grpc, overload, report, representation, sparse, wide, wire, workloads, yardstick
from benchmarks.callers import Target, callers
from benchmarks.lab import ROOT, open_lab
from benchmarks.measuring import WRONG, take_turns
from benchmarks.processes import Failure
from benchmarks.wide_cases import CASES
from benchmarks.wide_setting import Setting

PROGRAM = Path(sys.executable).with_name("a2a-gateway")
GATEWAY = functools.partial(contenders.gateway, PROGRAM)
SIZE = 4
# Each keeps the length, so that the framing stays right.
TAMPERINGS = [
    (b"token 0", b"token 1"),
    (b"completed", b"submitted"),
    (b"COMPLETED", b"SUBMITTED"),
    (b"-314", b"-324"),
    (b"Skill", b"Spill"),
]


def tampered(body):
    for right, wrong in TAMPERINGS:
        body = body.replace(right, wrong)
    return body


@pytest.fixture(scope="module")
def lab():
    with open_lab(wide.MOCK) as lab:
        yield lab


@pytest.fixture(scope="module")
def shared(lab):
    return wide.start_gateway(PROGRAM, lab, {})


@pytest.mark.parametrize("name", CASES)
def test_a_wide_workload_runs_and_refuses_a_wrong_reply(lab, shared, name):
    case = CASES[name]
    target = wide.start_gateway(PROGRAM, lab, case.changes(lab, SIZE)) if case.changes else shared
    call, one_round = wide.prepare(case, lab, target, SIZE, 2, 0.001)
    assert asyncio.run(one_round())["unit_us"] > 0

    reply = asyncio.run(Setting(lab, target, SIZE, 1).once(call))
    for wrong in (reply._replace(status=502), reply._replace(body=tampered(reply.body) or b"{}")):
        with pytest.raises(WRONG):
            call.check(wrong)


@pytest.mark.parametrize("act", [lambda caller: caller.send(), lambda caller: caller.stream(b"burst")])
async def test_the_side_by_side_caller_refuses_a_wrong_reply(lab, act):
    async with callers(Target(lab.upstream, "/v03", "", lab.redis, lab.upstream), 1) as (caller,):
        await act(caller)
        read = caller.reader.readexactly

        async def read_tampered(count):
            return tampered(await read(count))

        caller.reader.readexactly = read_tampered
        with pytest.raises(Failure, match="wrong"):
            await act(caller)


def test_a_contender_that_does_not_translate_gets_no_figure(lab):
    untranslated = Target(lab.upstream, "/v1", "", lab.redis, lab.upstream)
    entrants = {"copier": lambda: workloads.send(untranslated, 0)}
    assert list(take_turns(entrants, 1)["copier"]) == ["failed"]


def test_the_side_by_side_workloads_run_and_fill_the_page(monkeypatch):
    monkeypatch.setattr(workloads, "IDLE_STREAMS", 20)
    monkeypatch.setattr(yardstick, "CROWD", 20)
    monkeypatch.setattr(overload, "FLOOD", 20)
    run = {"processor": "Any", "cores": 2, "memory_gib": 1, "python": "3", "date": "", "load": 0, "rounds": 1}
    results = {
        "run": run | {"builds": ["gateway"]},
        "yardstick": yardstick.side_by_side(list(workloads.WORKLOADS), {"gateway": GATEWAY}, 1, 0.01),
        "capacity": {"gateway": yardstick.capacity(GATEWAY, 1, 0.01)},
        "overload": {"gateway": overload.run(PROGRAM, 1, 0.05)},
        "wide": wide.run(["list_tasks"], PROGRAM, 1, 0.01),
        "representation": representation.run(0.001),
    }
    assert report.failures(results) == []

    page = (ROOT / "docs/performance.md").read_text()
    assert all(f"<!-- /{name} -->" in page for name in ("hardware", "contenders", "sizing"))
    assert "ListTasks" in report.as_text(results)
    filled = report.fill_page(page, results)
    assert "Any, 2 cores" in filled
    assert report.fill_page(filled, results) == filled
    cpu = report.number(results["yardstick"]["send"]["gateway"]["cpu_us"])
    assert cpu in report.contenders(results)
    assert "Flooded" in filled


def test_the_grpc_workloads_run_and_refuse_a_wrong_reply(monkeypatch):
    results = {"yardstick": over_grpc.run(list(over_grpc.WORKLOADS), ["bare"], {"gateway": PROGRAM}, 1, 0.01)}
    assert report.failures(results) == []
    assert report.number(results["yardstick"]["grpc_send"]["gateway"]["cpu_us"]) in report.contenders(results)
    monkeypatch.setattr(wire, "event_text", str)
    assert "wrong stream" in over_grpc.run(["grpc_stream"], ["bare"], {}, 1, 0.01)["grpc_stream"]["bare"]["failed"]


def test_a_sparse_send_takes_the_round_trip():
    rows = sparse.run({"nginx": contenders.nginx, "gateway": GATEWAY}, 1, 0.01)
    assert all(row["p50_ms"] >= 28 and row["each_ms"][0] >= 3 * 28 for row in rows.values()), rows
