"""Both ends of what pyproject.toml allows: the oldest Python with each lower bound, and the newest of everything."""

import subprocess
import sys
import tomllib

import pytest

from tests.real import conda
from tests.support.processes import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
EXTRAS = {name: extra for name, extra in PROJECT["optional-dependencies"].items() if name != "dev"}
ENDS = {
    "oldest": (PROJECT["requires-python"].removeprefix(">="), "lowest-direct"),
    "newest": ("3.15", "highest"),
}
UV = "uv==0.14.0"
TEST_TOOLS = ["pytest", "pytest-asyncio", "pytest-timeout", "hypothesis", "jsonschema", "trustme"]
# Quick tests, mostly of a gateway that runs as a process, that between them use every dependency.
SELECTION = [
    "tests/auth/test_reaching_issuers.py",
    "tests/auth/test_tokens.py",
    "tests/config/test_validate.py",
    "tests/credentials",
    "tests/store/test_redis_upkeep.py",
    "tests/core/test_cases.py",
    "tests/telemetry/test_running_gateway.py",
    "tests/outbound",
    "tests/protocol/test_leaves.py",
]


def run(*command, **options):
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900, **options)
    assert done.returncode == 0, f"{done.stdout[-8000:]}\n{done.stderr[-4000:]}"
    return done.stdout


@pytest.fixture(scope="module")
def uv(tmp_path_factory):
    """pip cannot choose the lowest versions."""
    folder = tmp_path_factory.mktemp("uv")
    run(sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, UV)
    return lambda *arguments, **options: run(folder / "bin/uv", *arguments, **options)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("end", ENDS)
def test_the_gateway_works(uv, tmp_path, end):
    version, resolution = ENDS[end]
    python = tmp_path / "venv/bin/python"
    uv("venv", "--python", conda.programs(f"python-{end}", f"python={version}") / "python", python.parents[1])
    extras = [f"--extra={name}" for name in EXTRAS]
    options = [f"--python={python}", f"--resolution={resolution}", "--only-binary=:all:"]
    pins = uv("pip", "compile", "pyproject.toml", *extras, *options)
    uv("pip", "install", f"--python={python}", "--requirement=-", "--editable=.", *TEST_TOOLS, input=pins)
    print(*uv("pip", "freeze", f"--python={python}").split())
    run(python, "-m", "pytest", "--quiet", "--tb=short", f"--basetemp={tmp_path / 'inner'}", *SELECTION)
