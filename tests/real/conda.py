"""Programs from conda-forge, installed on first use under `.tools/`. A failed install is an error."""

from tests.support.installs import installed

_CREATE = ["micromamba", "create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]


def programs(name, *packages):
    """The `bin` folder of an environment with `packages`."""
    return installed(f"conda-{name}", packages, lambda folder: [[*_CREATE, "--prefix", folder, *packages]]) / "bin"
