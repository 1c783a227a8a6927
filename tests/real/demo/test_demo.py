import asyncio
import contextlib
import json
import os
import re
import signal
import socket
import subprocess
import sys

import pytest

from tests.support.processes import free_port
from tests.support.upstream import ask, frames, until

DEMO = [sys.executable, "-m", "gateway", "demo"]


def test_once_shows_both_sides_of_the_wire_on_any_ports_and_writes_no_file(tmp_path):
    with contextlib.ExitStack() as stack:
        for port in (8080, 9090):
            with contextlib.suppress(OSError):  # busy already
                stack.enter_context(socket.create_server(("127.0.0.1", port)))
        done = subprocess.run([*DEMO, "--once"], cwd=tmp_path, capture_output=True, text=True, timeout=100)
    assert (done.returncode, done.stderr, list(tmp_path.iterdir())) == (0, "", [])
    scenes = re.split(r"\n\d\. ", re.sub(r"\n {18}", "", done.stdout))[1:]
    wire = [re.findall(r"^  (\w+ \w+) +(\{.*)", scene, re.MULTILINE) for scene in scenes[:4]]
    assert [[json.loads(body)["method"] for _, body in lines[:2]] for lines in wire] == [
        ["message/send", "SendMessage"],
        ["SendMessage", "message/send"],
        ["message/stream", "SendStreamingMessage"],
        ["SendStreamingMessage", "message/stream"],
    ]
    assert [label for label, _ in wire[2]] == ["caller sent", "agent got", *["agent answered", "caller got"] * 3]
    assert "HTTP 401" in scenes[4] and "HTTP 429" in scenes[5] and "curl" not in done.stdout
    assert re.findall(r"agent got +(\w+)|(breaks)", scenes[6]) == [
        ("SendStreamingMessage", ""),
        ("", "breaks"),
        ("SubscribeToTask", ""),
        ("GetTask", ""),
    ]
    assert "0 more calls" in scenes[7] and "Idempotent-Replayed: true" in scenes[7]


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        ("from gateway.protocol.dialects import objects as o; o.STATES_0_3['TASK_STATE_WORKING'] = 'x'", "caller got"),
        ("from gateway.protocol.dialects import objects as o; o.ROLES_0_3['ROLE_USER'] = 'agent'", "agent's message"),
        ("from gateway.store.windows import Windows; Windows.spend = lambda *_: None", "Retry-After"),
        (
            "from gateway.protocol.join import Checksum; Checksum.rest_of = lambda *_: None",
            "chunks that the caller got",
        ),
    ],
)
def test_it_fails_when_the_gateway_is_wrong(sabotage, complaint):
    program = f"{sabotage}; from gateway.cli import main; main(['demo', '--once'])"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=100)
    assert done.returncode == 1 and complaint in done.stderr and "Traceback" not in done.stderr
    assert "went as they should" not in done.stdout


@pytest.mark.parametrize("proxied", [False, True])
async def test_it_stays_up_with_working_curl_lines_and_live_traffic_until_ctrl_c(http, proxied):
    env = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
    env |= {"http_proxy": f"http://127.0.0.1:{free_port()}"} if proxied else {}
    process = await asyncio.create_subprocess_exec(*DEMO, stdout=-1, stderr=-1, env=env)
    try:
        shown = (await process.stdout.readuntil(b"Ctrl-C ends the demo.\n")).decode()
        token, *commands = shown.partition("stays up")[2].split("\n\n")[1:-1]
        for _ in range(2):  # as someone would who presses the up arrow
            sent, streamed, card = (
                subprocess.check_output(["sh", "-c", f"{token}\n{it}"], text=True, env=env, timeout=60)
                for it in commands
            )
            assert json.loads(sent)["result"]["artifacts"][0]["parts"] == [{"kind": "text", "text": "HELLO FROM CURL"}]
            assert [next(iter(it["result"])) for it in frames(streamed)] == ["task", "artifactUpdate", "statusUpdate"]
            assert json.loads(card)["url"] in commands[0]

        console = re.search(r"Console: (\S+)", shown)[1]

        async def busy():
            usage = (await ask(http, f"{console}api/usage")).json
            return usage["clients"] >= 6 and usage

        days = (await until(busy))["days"]
        assert all(map(sum, zip(*days, strict=True))) and not any(map(sum, days[:-2]))
        process.send_signal(signal.SIGINT)
        assert (await process.communicate(), process.returncode) == ((b"\nStopped.\n", b""), 0)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
