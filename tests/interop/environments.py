"""The released SDKs, each installed on first use into an environment of its own under `.tools/`.

The two Python SDKs share a package name, so neither can live beside the gateway. A failed install is an error.
"""

import functools
import sys
from pathlib import Path

from tests.support.installs import installed, npm_install

PROGRAMS = Path(__file__).parent / "programs"
PACKAGES = {
    "python-0.3": ["a2a-sdk[http-server]==0.3.26", "uvicorn"],
    "python-1.0": ["a2a-sdk[http-server]==1.4.1", "uvicorn"],
    "js-0.3": ["@a2a-js/sdk@0.3.14"],
    "js-1.0": ["@a2a-js/sdk@1.3.0"],
}


def _install_commands(sdk, folder):
    if sdk.startswith("js"):
        return [npm_install(folder, *PACKAGES[sdk])]
    return [
        [sys.executable, "-m", "venv", "--without-pip", folder],
        [sys.executable, "-m", "pip", "--python", folder / "bin/python", "install", "--quiet", *PACKAGES[sdk]],
    ]


@functools.cache
def environment(sdk):
    """The folder that holds `sdk`."""
    return installed(f"sdk-{sdk}", [PACKAGES[sdk], sys.version], functools.partial(_install_commands, sdk))


def command(sdk, program):
    """The command that runs `program` ("agent", "client" or "parser") on `sdk`."""
    name = f"{program}_v{sdk[-3:].replace('.', '_')}"
    if sdk.startswith("js"):
        return ["node", PROGRAMS / f"{name}.mjs", environment(sdk)]
    return [environment(sdk) / "bin/python", PROGRAMS / f"{name}.py"]
