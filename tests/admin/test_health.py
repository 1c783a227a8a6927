"""The rules of an agent's health, on a clock that the tests move."""

import pytest

from gateway.admin.console.health import HANG_SECONDS, MEMORY_SECONDS, Health, trouble_of
from gateway.protocol import model
from gateway.protocol.errors import AgentError, GatewayError, Problem
from gateway.telemetry.call import CallReport

GOOD = {"state": model.COMPLETED}
BROKE = {"outcome": "upstream_failed", "error": GatewayError(Problem.UPSTREAM_FAILED, "", cause="it broke")}
ABANDONED = {"outcome": "disconnected", "status": 499, "waiting_since": 1}
LEFT_STREAM = {"outcome": "disconnected", "method": "SendStreamingMessage", "events": 2, "first_event": 0.1}
REFUSED = {"outcome": "refused", "error": GatewayError(Problem.RATE_LIMITED, "")}


def call(started, **fields):
    usual = {"agent": "a", "binding": "jsonrpc", "method": "SendMessage", "upstream_dialect": "1.0"}
    return CallReport("r", started, **usual | fields)


def waiting(since):
    return call(since, waiting_since=since)


def after(*ended, seconds=1):
    health = Health()
    for at, fields in enumerate(ended, 1):
        health.add(it := call(at, **fields), trouble_of(it, seconds), seconds)
    return health


def verdict(health, *open_calls, now=100):
    return health.judge(["a"], open_calls, now)["a"]


@pytest.mark.parametrize(
    ("ended", "wanted"),
    [
        ([], "idle"),
        ([REFUSED], "idle"),
        ([ABANDONED | {"upstream_dialect": "", "waiting_since": 0}], "idle"),
        ([LEFT_STREAM] * 5, "up"),
        ([LEFT_STREAM | {"polls": 3, "waiting_since": 1.9}], "up"),
        ([{"outcome": "agent_error", "error": AgentError(-32001, "no such task")}], "up"),
        ([{"method": "GetTask", "state": model.FAILED}], "up"),
        ([{"outcome": "agent_error", "error": AgentError(-32603, "crash")}], "failing"),
        ([{"state": model.FAILED}], "failing"),
        ([ABANDONED], "failing"),
        ([GOOD] * 50 + [BROKE], "degraded"),
        ([GOOD] * 50 + [ABANDONED] * 3, "failing"),
        ([BROKE] * 50 + [REFUSED] * 50, "failing"),
        ([BROKE] * 50 + [GOOD] * 2, "failing"),
        ([BROKE] * 50 + [GOOD] * 3, "up"),
    ],
)
def test_the_latest_calls_decide(ended, wanted):
    assert verdict(after(*ended), now=200).health == wanted


def test_old_calls_are_forgotten():
    assert verdict(after(BROKE), now=MEMORY_SECONDS).trouble.cause == "it broke"
    assert verdict(after(BROKE), now=MEMORY_SECONDS + 3).health == "idle"


def test_calls_that_hang_count_before_they_end():
    health, hanging = after(*[GOOD] * 5), [waiting(50), waiting(51), waiting(52)]
    assert verdict(health, *hanging, now=50 + HANG_SECONDS).health == "up"
    found = verdict(health, *hanging, now=80)
    assert (found.health, found.trouble.cause) == ("failing", "3 calls have waited up to 30 s for an answer")


def test_good_polls_do_not_hide_a_send_that_hangs():
    assert verdict(after(*[GOOD | {"method": "GetTask"}] * 50), waiting(1)).health == "degraded"


def test_an_agent_that_is_always_slow_is_given_longer():
    health = after(GOOD, seconds=60)
    assert [verdict(health, waiting(100), now=100 + wait).health for wait in (90, 200)] == ["up", "degraded"]


def test_open_streams_with_events_are_good_calls():
    streams = [call(50, events=1, first_event=0.1)] * 3
    assert verdict(after(*[BROKE] * 5), *streams).health == "up"
