"""Other projects' programs, installed on first use under `.tools/`. A failed install is an error."""

import fcntl
import shutil
import subprocess
from pathlib import Path

from tests.support.processes import ROOT

TOOLS = (ROOT / ".tools").resolve()


def installed(name, contents, commands):
    """The folder `name`, which `commands(folder)` fill unless it already holds `contents`.

    A lock makes other threads and processes wait for the first. The stamp is written last, so an interrupted install
    starts afresh.
    """
    folder = TOOLS / name
    stamp = folder / ".installed"
    TOOLS.mkdir(exist_ok=True)
    with Path(f"{folder}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (stamp.exists() and stamp.read_text() == repr(contents)):
            shutil.rmtree(folder, ignore_errors=True)
            for words in commands(folder):
                done = subprocess.run(words, capture_output=True, text=True, timeout=900)
                if done.returncode:
                    raise RuntimeError(f"could not install {contents}:\n{done.stdout}{done.stderr}")
            stamp.write_text(repr(contents))
    return folder


def npm_install(folder, *packages):
    options = ["--no-audit", "--no-fund", "--no-package-lock", "--ignore-scripts"]
    return ["npm", "install", "--prefix", folder, *options, *packages]


def npm_package(package):
    """The folder whose `node_modules` holds `package`, which is given with its version."""
    return installed(f"npm-{package}", package, lambda folder: [npm_install(folder, package)])
