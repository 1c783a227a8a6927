import asyncio
import gc
import json
import logging
import os
import pty
import subprocess
import sys
import threading

import aiohttp
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gateway.config.schema import Log
from gateway.protocol.errors import AgentError, GatewayError, Problem
from gateway.telemetry.call import MAX_VALUE, CallReport
from gateway.telemetry.logs import Logs
from gateway.telemetry.sink import MAX_LINES, Sink
from tests.telemetry.peers import Agent, until

SECRET = "s3cret-token"


@pytest.fixture(autouse=True)
def levels():
    before = {logger: logger.level for logger in (logging.getLogger(), logging.getLogger("gateway"))}
    yield
    for logger, level in before.items():
        logger.setLevel(level)


class Captured(Logs):
    def __init__(self, path, **config):
        self.path = path
        self.file = path.open("w")
        super().__init__(Log(**config), self.file)
        self.start()

    def text(self):
        self.close()
        self.file.close()
        return self.path.read_text()

    def lines(self):
        return [json.loads(line) for line in self.text().splitlines()]


@pytest.fixture
def logs(tmp_path):
    logs = Captured(tmp_path / "log")
    yield logs
    logs.text()


def test_a_call_is_one_line_with_all_that_is_known(logs):
    why = {"cause": "no reply", "fault": "too_slow", "remedy": "raise `timeouts.reply`"}
    error = GatewayError(Problem.UPSTREAM_TIMEOUT, "Too slow", facts={"delivery": "unknown"}, **why)
    known = {
        "request_id": "r",
        "agent": "a",
        "method": "SendStreamingMessage",
        "binding": "jsonrpc",
        "dialect": "0.3",
        "upstream_dialect": "1.0",
        "outcome": "upstream_failed",
        "status": 504,
        "caller": "alice",
        "client": "app",
        "address": "192.0.2.1",
        "task_id": "t",
        "context_id": "c",
        "events": 2,
        "state": "TASK_STATE_WORKING",
        "replica": "http://one:8000",
        "resumes": 3,
        "polls": 4,
        "sunset": True,
    }
    traceparent = f"00-{'a' * 32}-{'b' * 16}-01"
    times = {"started": 0, "first_event": 0.5, "hook_seconds": 0.25}
    logs.call(CallReport(error=error, lost=["y", "x", "y"], traceparent=traceparent, **times, **known), 2)
    [line] = logs.lines()
    assert line.pop("time").endswith("Z")
    assert line == known | why | {
        "level": "warning",
        "message": "call",
        "duration_ms": 2000,
        "first_event_ms": 500,
        "trace_id": "a" * 32,
        "lost": ["x", "y"],
        "code": -32603,
        "reason": "UPSTREAM_TIMEOUT",
        "party": "upstream",
        "hook_ms": 250,
        "delivery": "unknown",
    }


def test_empty_fields_are_left_out(logs):
    logs.call(CallReport("r", 0), 0)
    assert list(logs.lines()[0]) == ["time", "level", "message", "request_id", "outcome", "status", "duration_ms"]


def test_an_agents_error_is_logged_by_its_code_alone(logs):
    logs.call(CallReport("r", 0, outcome="agent_error", error=AgentError(-1, SECRET, {"input": SECRET})), 0)
    [line] = logs.lines()
    assert (line["code"], line["reason"]) == (-1, "AGENT_ERROR")
    assert SECRET not in logs.text()


@pytest.mark.parametrize("format", ["json", "text"])
@given(value=st.text(st.characters() | st.sampled_from('\n\r\x1b\x85\x9b\u2028\u202e\udc80" '), min_size=1))
def test_a_chosen_value_stays_text_on_one_line(tmp_path, format, value):
    logs = Captured(tmp_path / "log", format=format)
    logs.call(CallReport(value, 0, caller=value, task_id=value, traceparent=f"00-{value}"), 0)
    logging.getLogger("gateway.any").warning("%s", value)
    lines = logs.text().splitlines()
    assert len(lines) == 2
    assert all(line.replace("\x7f", "").isprintable() for line in lines)
    if format == "json":
        assert json.loads(lines[0])["caller"] == json.loads(json.dumps(value[:MAX_VALUE]))


def test_a_value_cannot_pose_as_another_field_in_text(tmp_path):
    logs = Captured(tmp_path / "log", format="text")
    logs.call(CallReport("r", 0, caller='x" client=admin', task_id="t"), 0)
    assert logs.text().endswith(' caller="x\\" client=admin" task_id=t\n')


def test_long_values_are_cut(logs):
    fields = dict.fromkeys(["request_id", "caller", "client", "address", "task_id", "context_id"], "x" * 100_000)
    logs.call(CallReport(started=0, error=GatewayError(Problem.FORBIDDEN, "", cause="x" * 100_000), **fields), 0)
    logging.getLogger("gateway.any").warning("x" * 100_000)
    assert len(logs.text()) < 6500


def test_auto_is_text_on_a_terminal():
    reader, terminal = pty.openpty()
    with open(terminal, "w") as stream, open(reader, "rb", buffering=0) as screen:
        logs = Logs(Log(), stream)
        logs.start()
        logs.call(CallReport("r", 0), 0)
        logs.close()
        assert b" INFO    call request_id=r outcome=ok" in screen.read(1000)


def test_the_level_can_change_and_libraries_stay_at_warning(logs):
    for level in ("debug", "warning", "error"):
        logs.configure(Log(level=level))
        logs.call(CallReport(f"ok at {level}", 0), 0)
        logs.call(CallReport(f"failed at {level}", 0, outcome="gateway_failed"), 0)
        logging.getLogger("gateway.any").debug("ours at %s", level)
        logging.getLogger("library").info("chatter at %s", level)
        logging.getLogger("library").warning("theirs at %s", level)
    assert [line.get("request_id", line["message"]) for line in logs.lines()] == [
        *("ok at debug", "failed at debug", "ours at debug", "theirs at debug"),
        *("failed at warning", "theirs at warning"),
    ]


async def test_lines_are_written_without_a_close(logs):
    for count in (1, 2, 3):
        logs.call(CallReport("r", 0), 0)
        await until(lambda count=count: logs.path.read_text().count("\n") == count)
    assert len(logs.lines()) == 3


@pytest.mark.parametrize(
    "header", [f"Authorization: Bearer {SECRET}{'x' * 9000}", f"Authorization {SECRET}", f"X-API-Key: {SECRET}\0"]
)
async def test_a_header_that_aiohttp_refuses_is_not_echoed(logs, header):
    async with Agent() as server:
        reader, writer = await asyncio.open_connection(*server.url.removeprefix("http://").split(":"))
        writer.write(f"GET / HTTP/1.1\r\nHost: a\r\n{header}\r\n\r\n".encode())
        assert b" 400 " in await reader.readline()
        writer.close()
    assert [line["logger"] for line in logs.lines()] == ["aiohttp.server"]
    assert SECRET not in logs.text()


async def test_a_client_error_does_not_show_its_requests_headers(logs, http):
    async with Agent() as server, http.get(server.url, headers={"X-Key": SECRET}) as response:
        error = aiohttp.ClientResponseError(response.request_info, (), status=400, message=f"bad line {SECRET}")
    assert SECRET in repr(error)

    async def fail(error):
        raise error

    log = logging.getLogger("gateway.any")
    log.warning("%r and %s", error, error)
    log.warning(f"{error!r}")
    try:
        raise ValueError(SECRET) from error
    except ValueError:
        log.exception("wrapped")
    await asyncio.wait([asyncio.create_task(fail(KeyError(SECRET)))])
    gc.collect()
    await asyncio.sleep(0)
    gc.collect()

    assert SECRET not in logs.text()
    tracebacks = {line["message"]: line.get("traceback") for line in logs.lines()}
    assert tracebacks["wrapped"][::2] == ["ValueError", "caused by ClientResponseError"]
    assert tracebacks["Task exception was never retrieved"][0] == "KeyError"


def test_a_programming_error_keeps_its_words_and_place(logs):
    try:
        logs.missing()
    except AttributeError:
        logging.getLogger("gateway.any").exception("failed")
    words, place = logs.lines()[0]["traceback"]
    assert words == "AttributeError: 'Captured' object has no attribute 'missing'"
    assert f"test_a_programming_error_keeps_its_words_and_place at {__file__}:" in place


@pytest.mark.parametrize("blocking", [True, False])
def test_with_a_stalled_reader_each_line_is_written_whole_or_counted(blocking):
    reader, writer = os.pipe()
    os.set_blocking(writer, blocking)
    sink = Sink(writer)
    sink.start()
    total = 4 * MAX_LINES
    for number in range(total):
        sink.add(b"%064d" % number)
    assert sink.dropped > 0

    def finish():
        sink.close()
        sink._thread.join()
        os.close(writer)

    threading.Thread(target=finish).start()
    with open(reader, "rb") as pipe:
        lines = pipe.read().splitlines()
    assert len(lines) + sink.dropped == total
    assert lines == sorted(lines)
    assert {len(line) for line in lines} == {64}


def test_lines_for_a_reader_that_has_gone_are_counted():
    reader, writer = os.pipe()
    os.close(reader)
    sink = Sink(writer)
    sink.start()
    sink.add(b"one")
    sink.add(b"two")
    sink.close()
    os.close(writer)
    assert sink.dropped == 2


def test_a_process_exits_although_nobody_reads_its_output():
    program = """
from gateway.telemetry import logs, sink
sink.CLOSE_SECONDS = 0.2
log = logs.Logs(logs.Log())
log.start()
for _ in range(5000):
    log.call(logs.CallReport("r", 0), 0)
log.close()
"""
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
        try:
            assert process.wait(60) == 0
        finally:
            process.kill()
