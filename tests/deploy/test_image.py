"""What the image is built from. `tests/real/image` runs its commands."""

import re
import tomllib

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support.processes import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
EXTRAS = [it for name, extra in PROJECT["project"]["optional-dependencies"].items() if name != "dev" for it in extra]
LINES = (ROOT / "Dockerfile").read_text().replace("\\\n", " ").splitlines()
STEPS = [line.split(None, 1) for line in LINES if line and not line.startswith("#")]
BUILD = STEPS[: max(index for index, (name, _) in enumerate(STEPS) if name == "FROM")]


@pytest.mark.parametrize(
    ("lock", "wanted"),
    [
        ("requirements.lock", PROJECT["project"]["dependencies"] + EXTRAS),
        ("requirements-build.lock", PROJECT["build-system"]["requires"]),
    ],
    ids=["run", "build"],
)
def test_the_lock_is_in_step_with_pyproject(lock, wanted):
    remedy = "run scripts/lock-dependencies"
    text = (ROOT / lock).read_text()
    entries = re.findall(r"^([\w-]+)==(\S+) \\\n(?: +--hash=sha256:\w{64}.*\n)+(?: +# via (.*))?", text, re.MULTILINE)
    assert len(entries) == text.count("==")
    assert not re.search(r"://|^-", text, re.MULTILINE)
    versions = {name: version for name, version, _ in entries}
    requirements = {canonicalize_name(it.name): it for it in map(Requirement, wanted)}
    assert {name for name, _, via in entries if not via or "pyproject.toml" in via} == set(requirements), remedy
    assert [name for name, it in requirements.items() if versions[name] not in it.specifier] == [], remedy


def test_the_builder_is_sent_only_what_is_copied():
    patterns = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    copied = {source for name, words in BUILD if name == "COPY" for source in words.split()[:-1]}
    assert patterns[0] == "*"
    assert {pattern[1:] for pattern in patterns if pattern.startswith("!")} == copied
