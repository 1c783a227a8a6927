"""The released SDKs, each installed on first use into an environment of its own under `.tools/`.

The two Python SDKs share a package name, so neither can live beside the gateway. A failed install is an error.
"""

import fcntl
import functools
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.processes import ROOT

PROGRAMS = Path(__file__).parent / "programs"
PACKAGES = {
    "python-0.3": ["a2a-sdk[http-server]==0.3.26", "uvicorn"],
    "python-1.0": ["a2a-sdk[http-server]==1.4.1", "uvicorn"],
    "js-0.3": ["@a2a-js/sdk@0.3.14"],
    "js-1.0": ["@a2a-js/sdk@1.3.0"],
}


def _install_commands(sdk, folder):
    if sdk.startswith("js"):
        quiet = ["--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts"]
        return [["npm", "install", "--prefix", folder, *quiet, *PACKAGES[sdk]]]
    return [
        [sys.executable, "-m", "venv", "--without-pip", folder],
        [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--quiet", *PACKAGES[sdk]],
    ]


@functools.cache
def environment(sdk):
    """The folder that holds `sdk`. The stamp is written last, so an interrupted install starts afresh."""
    folder = ROOT / ".tools" / f"sdk-{sdk}"
    stamp, wanted = folder / ".installed", repr([PACKAGES[sdk], sys.version])
    folder.parent.mkdir(exist_ok=True)
    with Path(f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (stamp.exists() and stamp.read_text() == wanted):
            shutil.rmtree(folder, ignore_errors=True)
            folder.mkdir()
            for words in _install_commands(sdk, folder):
                done = subprocess.run(words, capture_output=True, text=True, timeout=900)
                if done.returncode:
                    raise RuntimeError(f"could not install {PACKAGES[sdk]}:\n{done.stdout}{done.stderr}")
            stamp.write_text(wanted)
    return folder


def command(sdk, program):
    """The command that runs `program` ("agent", "client" or "parser") on `sdk`."""
    name = f"{program}_v{sdk[-3:].replace('.', '_')}"
    if sdk.startswith("js"):
        return ["node", PROGRAMS / f"{name}.mjs", environment(sdk)]
    return [environment(sdk) / "bin/python", PROGRAMS / f"{name}.py"]
