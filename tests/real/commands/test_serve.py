import shutil
import socket
import subprocess
import sys

import pytest
import yaml

from tests.support.processes import ROOT, Server, free_port
from tests.support.upstream import Upstream, ask, send

COMMAND = [sys.executable, "-m", "gateway"]


def run(*arguments, command=COMMAND, **options):
    return subprocess.run([*command, *map(str, arguments)], capture_output=True, text=True, timeout=60, **options)


async def test_one_upstream_needs_no_file_and_leaves_none(tmp_path, http):
    port = free_port()
    async with Upstream() as upstream:
        upstream.card = {"name": "a", "supportedInterfaces": [{"url": upstream.url}]}
        command = [*COMMAND, "serve", "--upstream", upstream.url, "--listen", f"127.0.0.1:{port}"]
        with Server(command, port, tmp_path) as gateway:
            assert (await ask(http, gateway.url, send())).result["kind"] == "task"
            gateway.process.terminate()
            assert gateway.process.wait(30) == 0
    assert list(tmp_path.iterdir()) == [gateway.log_path]


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("serve", "either --config"),
        ("serve --upstream agent", "write a full URL"),
        ("serve --upstream http://127.0.0.1:1 --listen 0.0.0.0:1", "loopback only"),
        ("serve --config missing.yaml", "cannot be read"),
        ("validate --config missing.yaml", "cannot be read"),
    ],
)
def test_a_wrong_command_exits_2_with_advice(arguments, advice):
    result = run(*arguments.split())
    assert (result.returncode, advice in result.stderr, "Traceback" in result.stderr) == (2, True, False)


def test_a_busy_port_is_named():
    with socket.create_server(("127.0.0.1", 0)) as busy:
        result = run("serve", "--upstream", "http://127.0.0.1:1", "--listen", f"127.0.0.1:{busy.getsockname()[1]}")
    assert (result.returncode, result.stderr.startswith("cannot listen on 127.0.0.1:")) == (1, True)


def test_validating_the_starting_point_changes_nothing(tmp_path):
    shutil.copy(ROOT / "config.yaml", tmp_path)
    assert run("validate", "--config", "config.yaml", cwd=tmp_path).stdout == "config.yaml is valid: 1 agent\n"
    assert [path.name for path in tmp_path.iterdir()] == ["config.yaml"]


async def test_a_new_key_works_with_the_lines_printed_for_it(start_gateway, http):
    printed = run("keygen", "help: desk").stdout
    auth = {"api_keys": yaml.safe_load(printed.splitlines()[-1])}
    key = printed.splitlines()[2].strip()
    async with Upstream() as upstream:
        gateway = await start_gateway({"auth": auth, "agents": {"a": upstream.agent(scopes=[])}})
        assert [(await ask(http, gateway.url, send(), {"X-API-Key": it})).status for it in (key, key[:-1])] == [
            200,
            401,
        ]


def test_the_wheel_runs_outside_the_checkout(tmp_path):
    pip = [sys.executable, "-m", "pip", "--quiet"]
    subprocess.run([*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, ROOT], check=True)
    subprocess.run([*pip, "install", "--no-deps", "--target", tmp_path / "site", *tmp_path.glob("*.whl")], check=True)
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": str(tmp_path / "site")}}
    assert str(tmp_path) in run("-c", "import gateway; print(gateway)", command=[sys.executable], **options).stdout
    installed = [tmp_path / "site/bin/a2a-gateway"]
    assert run("--version", command=installed, **options).stdout.startswith("a2a-gateway 0.")
    assert run("demo", "--once", command=installed, **options).returncode == 0
