"""The Dockerfile, without an engine: its own commands run in a clean folder, as a user other than root."""

import asyncio
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.deploy.container import Container, echo
from tests.deploy.test_image import BUILD, STEPS
from tests.deploy.tools import unavailable
from tests.support.processes import ROOT
from tests.telemetry.peers import Agent

IMAGE = dict(STEPS[len(BUILD) :])
USER, GROUP = map(int, IMAGE["USER"].split(":"))
AS_USER = ["setpriv", f"--reuid={USER}", f"--regid={GROUP}", "--clear-groups"] if os.geteuid() == 0 else []
CONFIG = """
listen: 0.0.0.0:8080
admin: {listen: "0.0.0.0:9090"}
state_dir: /var/lib/a2a-gateway
auth: {anonymous: true}
agents: {echo: {url: "http://agent/"}}
"""


def python_for_the_user():
    """Root's own interpreter may lie in a home folder that nobody else can enter."""
    probe = "import sys, ensurepip; assert sys.version_info >= (3, 11)"
    for python in (os.path.realpath(sys.executable), "/usr/bin/python3"):
        if subprocess.run([*AS_USER, "env", python, "-c", probe], cwd="/", capture_output=True).returncode == 0:
            return python
    return unavailable("no Python 3.11 with venv can be run by a user other than root")


@pytest.fixture
def container():
    """What the last stage holds. Not under `tmp_path`, which only its owner can enter."""
    with tempfile.TemporaryDirectory() as root:
        container = Container(Path(root))
        if AS_USER:
            os.chown(root, USER, GROUP)
        tools, source = container.path("/bin"), container.path(dict(BUILD)["WORKDIR"])
        state = container.path(IMAGE["RUN"].split()[-1])
        subprocess.run([*AS_USER, "mkdir", "-p", tools, source, state], check=True)
        (tools / "python").symlink_to(python_for_the_user())
        env = os.environ | {"HOME": root, "PATH": f"{tools}:/usr/bin:/bin", "TMPDIR": str(source)}
        for name, words in BUILD:
            if name == "COPY":
                *sources, target = words.split()
                for path in map(ROOT.joinpath, sources):
                    if path.is_dir():
                        shutil.copytree(path, source / target, ignore=shutil.ignore_patterns("__pycache__"))
                    else:
                        shutil.copy(path, source / target)
            elif name == "RUN":
                subprocess.run([*AS_USER, "sh", "-c", container.moved(words)], cwd=source, env=env, check=True)

        kept = container.path(IMAGE["COPY"].split()[1])
        for folder in (source, *set(kept.parent.iterdir()) - {kept}):
            shutil.rmtree(folder)
        subprocess.run(["chmod", "-R", "a-w", kept], check=True)
        yield container


@pytest.mark.timeout(900)
async def test_the_image_installs_serves_and_stops(container, http):
    assert USER != 0
    env = dict(pair.split("=") for pair in shlex.split(container.moved(IMAGE["ENV"]).replace("$PATH", "/usr/bin:/bin")))
    arguments = json.loads(IMAGE["CMD"])
    calls, admin = map(int, IMAGE["EXPOSE"].split())
    entry_point = [*AS_USER, *json.loads(IMAGE["ENTRYPOINT"])]

    def healthy():
        command = IMAGE["HEALTHCHECK"].partition("CMD")[2].replace(f":{admin}", f":{container.ports[admin]}")
        return subprocess.run([*AS_USER, *json.loads(command)], env=env, capture_output=True).returncode == 0

    async with Agent() as agent:
        container.configure(arguments[-1], f"{CONFIG}tracing: {{otlp_endpoint: '{agent.url}'}}", agent)
        env["OTEL_TRACES_SAMPLER"] = "always_off"  # starting is enough to show that the extra is there
        async with container.running(arguments, calls, env, entry_point) as server:
            assert await echo(http, server.url, {}) == "hello"
            assert await asyncio.to_thread(healthy)
            server.process.terminate()
            assert await asyncio.to_thread(server.process.wait, 60) == 0
    assert not healthy()
