"""Start, measure and stop the processes of one run. Linux only; only what was started here is ever signalled."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

CORES = sorted(os.sched_getaffinity(0))


class Failure(Exception):
    """A contender did not start or gave a wrong reply; it gets no number."""


def venv(name: str, *packages: str) -> Path:
    """Return the `bin` folder of a cached environment, installing `packages` on first use."""
    root = Path(tempfile.gettempdir(), "a2a-gateway-bench", name)
    stamp, python = root / "installed.txt", root / "bin" / "python"
    if not stamp.exists() or stamp.read_text() != " ".join(packages):
        print(f"installing {' '.join(packages)}", file=sys.stderr)
        steps: list[list[str | Path]]
        if shutil.which("uv"):
            steps = [
                ["uv", "venv", "-q", "--allow-existing", "-p", sys.executable, root],
                ["uv", "pip", "install", "-q", "-p", python, *packages],
            ]
        else:
            steps = [[sys.executable, "-m", "venv", root], [python, "-m", "pip", "install", "-q", *packages]]
        if any(subprocess.run(step, stdout=sys.stderr).returncode for step in steps):
            raise Failure(f"could not install {' '.join(packages)}")
        stamp.write_text(" ".join(packages))
    return root / "bin"


class Process:
    """A server on `port` and its children. It sees none of the user's environment but PATH."""

    def __init__(self, command: Sequence[object], port: int, folder: Path, env: dict[str, str] | None = None) -> None:
        self.port, self.log = port, folder / f"{port}.log"
        self._started, self.start_seconds = time.monotonic(), 0.0
        with self.log.open("wb") as log:
            self.child = subprocess.Popen(
                [str(word) for word in command],
                cwd=folder,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={"PATH": os.environ["PATH"], "HOME": str(folder), "PYTHONHASHSEED": "0", **(env or {})},
                start_new_session=True,
            )

    def wait_until_listening(self, core: int) -> None:
        """Then pin it to `core`."""
        deadline = time.monotonic() + 120
        while self.child.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", self.port), 1):
                self.start_seconds = time.monotonic() - self._started
                for pid in self.pids():
                    for thread in os.listdir(f"/proc/{pid}/task"):
                        with contextlib.suppress(ProcessLookupError):
                            os.sched_setaffinity(int(thread), {core})
                return
            time.sleep(0.01)
        raise Failure(f"did not start: {self.log.read_text(errors='replace')[-600:]}")

    def pids(self) -> list[int]:
        found = []
        for entry in filter(str.isdigit, os.listdir("/proc")):
            with contextlib.suppress(ProcessLookupError):
                if os.getsid(int(entry)) == self.child.pid:
                    found.append(int(entry))
        return found

    def cpu_seconds(self) -> float:
        """utime + stime, from the id that clock_getcpuclockid(3) gives: /proc rounds the same sum to 10 ms."""
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self.pids())

    def memory_kib(self, field: str) -> int:
        lines = (line for pid in self.pids() for line in Path(f"/proc/{pid}/status").read_text().splitlines())
        return sum(int(line.split()[1]) for line in lines if line.startswith(field))

    def reset_peak_memory(self) -> None:
        for pid in self.pids():
            Path(f"/proc/{pid}/clear_refs").write_text("5")

    def stop(self) -> None:
        for pid in self.pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.child.wait()
