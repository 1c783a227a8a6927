"""The real helm, promtool and docker-compose. Without one, its tests are skipped, except in CI, where they fail."""

import os
import shutil
import subprocess

import pytest
import yaml

from tests.support.processes import ROOT

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm/a2a-gateway"


def unavailable(reason):
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


class Refused(Exception):
    """A tool exited with an error; holds its output."""


def run(tool, *arguments, input="", env=None):
    program = shutil.which(tool, path=f"{ROOT / '.tools/bin'}{os.pathsep}{os.environ['PATH']}")
    if not program:
        unavailable(f"{tool} is missing; scripts/install-deploy-tools installs it")
    result = subprocess.run(
        [program, *arguments], input=input, env=os.environ | (env or {}), capture_output=True, text=True, timeout=120
    )
    if result.returncode:
        raise Refused(result.stdout + result.stderr)
    return result.stdout


def render(example, release="edge", **values):
    """The chart's manifests for a file of deploy/helm/examples, with `values` laid over it."""
    files = ["--values", DEPLOY / f"helm/examples/{example}.yaml"] if example else []
    text = run("helm", "template", release, CHART, *files, "--values", "-", input=yaml.safe_dump(values))
    return [manifest for manifest in yaml.safe_load_all(text) if manifest]


def manifests_of(name):
    return list(yaml.safe_load_all((DEPLOY / "sidecar/agent.yaml").read_text())) if name == "sidecar" else render(name)


def find(manifests, kind, name=None):
    """The first of its kind, or None."""
    return next((it for it in manifests if it["kind"] == kind and name in (None, it["metadata"]["name"])), None)
