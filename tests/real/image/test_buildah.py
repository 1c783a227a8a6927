"""The Dockerfile, built by buildah. It uses no registry: a Debian made with debootstrap replaces its base image."""

import os
import ssl
import subprocess

import pytest

from tests.deploy.test_image import BUILD
from tests.deploy.tools import unavailable
from tests.support.installs import installed
from tests.support.processes import ROOT

BASE_IMAGE = dict(BUILD)["FROM"].split()[0]
RELEASE, PACKAGES = "bookworm", "python3,python3-venv,ca-certificates"


def debian():
    def commands(folder):
        return [
            ["/usr/sbin/debootstrap", "--variant=minbase", f"--include={PACKAGES}", RELEASE, folder],
            ["ln", "-s", "/usr/bin/python3", folder / "usr/local/bin/python"],
            ["rm", "-r", folder / "var/cache/apt", folder / "var/lib/apt/lists"],
        ]

    return installed("debian-base", [RELEASE, PACKAGES], commands)


@pytest.fixture
def buildah(tmp_path):
    if os.geteuid() != 0:
        unavailable("debootstrap and buildah's chroot isolation need root")
    storage = ["--root", tmp_path / "images", "--runroot", tmp_path / "run", "--storage-driver", "vfs"]

    def run(*words):
        env = os.environ | {"BUILDAH_ISOLATION": "chroot", "BUILDAH_FORMAT": "docker"}
        done = subprocess.run(["buildah", *storage, *words], env=env, capture_output=True, text=True)
        assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]
        return done.stdout.strip()

    yield run
    run("rm", "--all")
    run("rmi", "--all", "--force")


@pytest.mark.timeout(1200)
def test_the_built_image_runs_the_demo_as_its_own_user(buildah):
    base = buildah("from", "scratch")
    buildah("add", base, debian(), "/")
    # pip must trust what this machine trusts, in case a proxy stands before the package index.
    buildah("copy", base, ssl.get_default_verify_paths().cafile, "/etc/ssl/certs/ca-certificates.crt")
    path = "PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
    buildah("config", "--env", path, "--env", "PIP_CERT=/etc/ssl/certs/ca-certificates.crt", base)
    buildah("commit", "--rm", base, BASE_IMAGE)

    buildah("build", "--pull-never", "--tag", "a2a-gateway", ROOT)

    container = buildah("from", "--pull-never", "a2a-gateway")
    assert buildah("run", container, "id", "-u") == "10001"
    assert "went as they should" in buildah("run", container, "a2a-gateway", "demo", "--once")
    assert buildah("run", container, "ls", "/opt") == "gateway"
