"""The Python SDKs' strict parsers, each run in its own environment on a whole batch."""

import json
import subprocess

from tests.interop.environments import command


def complaints(version, cases):
    """Each of `cases`, pairs of a type's name and a JSON value, that the SDK refuses, with its reason."""
    assert cases
    done = subprocess.run(
        command(f"python-{version}", "parser"), input=json.dumps(cases), capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return [(*case, reason) for case, reason in zip(cases, json.loads(done.stdout), strict=True) if reason]
