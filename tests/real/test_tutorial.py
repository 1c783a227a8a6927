"""Runs every command of docs/tutorial.md in one shell, on a copy of the project. Only the ports differ."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.ports import free_port
from tests.support.processes import ROOT

END_OF_BLOCK = "\n=== end of block ===\n"


@pytest.mark.timeout(900)
def test_the_tutorial_does_what_it_says(tmp_path):
    clone = tmp_path / "clone"
    shutil.copytree(ROOT / "gateway", clone / "gateway", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, clone)
    blocks = re.findall(r"^```sh\n(.*?)^```$", (ROOT / "docs/tutorial.md").read_text(), re.S | re.M)
    ports = {port: str(free_port()) for port in ("8080", "9090", "9999")}
    script = re.sub("|".join(ports), lambda it: ports[it[0]], f"echo -n '{END_OF_BLOCK}'\n".join(blocks))

    env = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    with (tmp_path / "output").open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-ec", script], cwd=clone, env=env, stdout=output, stderr=output, start_new_session=True
        )
        try:
            shell.wait(800)
        finally:
            with contextlib.suppress(ProcessLookupError):  # the agent and the gateway are in the shell's group
                os.killpg(shell.pid, signal.SIGKILL)
    printed = (tmp_path / "output").read_text()
    assert shell.returncode == 0, printed[-3000:]

    _, card, _, check, no_key, old, new, limited, failures, _ = printed.split(END_OF_BLOCK)
    assert '"name":"Shout"' in card
    assert re.search(r"shout.*1\.0", check)
    assert no_key.startswith("HTTP/1.1 401")
    assert '"HELLO FROM 0.3"' in old and '"state":"completed"' in old
    assert '"HELLO FROM 1.0"' in new and '"state":"TASK_STATE_COMPLETED"' in new
    assert re.search(r"429 Too Many Requests\nRetry-After: \d+\n$", limited)
    assert "UNAUTHENTICATED" in failures and "RATE_LIMITED" in failures
