"""The examples validate exactly as shipped. The vendors' own tests run them."""

import os
import subprocess
import sys

import pytest

from tests.vendors.shipped import ENVIRONMENT, EXAMPLES


def validate(name, environment, folder):
    command = [sys.executable, "-m", "gateway", "validate", "--config", EXAMPLES / name]
    clean = {key: value for key, value in os.environ.items() if key not in ENVIRONMENT}
    return subprocess.run(command, env=clean | environment, cwd=folder, capture_output=True, text=True, timeout=60)


@pytest.mark.parametrize("name", ["work-iq.yaml", "qraptor.yaml"])
def test_example_is_valid(name, tmp_path):
    done = validate(name, ENVIRONMENT, tmp_path)
    assert done.returncode == 0, done.stdout + done.stderr


def test_example_names_the_variables_that_it_lacks(tmp_path):
    done = validate("work-iq.yaml", {}, tmp_path)
    assert done.returncode == 2
    assert all(name in done.stdout + done.stderr for name in ("TENANT_ID", "CLIENT_ID", "CLIENT_SECRET"))
