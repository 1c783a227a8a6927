"""What test processes that run side by side rely on."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import installs
from tests.support.processes import ROOT, free_port


def test_another_process_gets_none_of_our_ports_although_nothing_listens_on_them():
    with ThreadPoolExecutor() as pool:
        ours = list(pool.map(lambda _: free_port(), range(400)))
    program = "from tests.support.ports import free_port; print(*(free_port() for _ in range(2000)))"
    theirs = [int(it) for it in subprocess.check_output([sys.executable, "-c", program], cwd=ROOT).split()]
    assert len({*ours, *theirs}) == 2400


def test_an_install_runs_once_for_all_who_ask_together_and_again_after_a_failure(tmp_path, monkeypatch):
    monkeypatch.setattr(installs, "TOOLS", tmp_path)
    with pytest.raises(RuntimeError, match="could not install"):
        installs.installed("tool", "1.0", lambda folder: [["mkdir", folder], ["false"]])
    runs = []

    def commands(folder):
        runs.append(folder)
        return [["mkdir", folder]]

    with ThreadPoolExecutor(4) as pool:
        folders = set(pool.map(lambda _: installs.installed("tool", "1.0", commands), range(4)))
    assert [*folders] == runs == [tmp_path / "tool"]
