"""How long calls wait while a reload changes every agent: `python -m benchmarks.reload`.

A probe asks for a 404, again and again. Each wait is timed by the clock, and in the CPU time that the gateway's threads
used meanwhile. The second figure holds on a busy machine too.
"""

import argparse
import http.client
import signal
import statistics
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.lab import ROOT
from benchmarks.processes import CORES, Failure, Process
from tests.support.ports import free_port

_SETTLE_SECONDS = 2  # the probe goes on after the swap, since the old configuration is freed then
_PAUSE_SECONDS = 0.002
_GIVE_UP_SECONDS = 300


def _config(port: int, agents: int, round_number: int) -> str:
    """Each round gives every agent another URL and token. The URLs are the gateway's own, and no agent is called."""
    head = f"listen: 127.0.0.1:{port}\nadmin: {{listen: '127.0.0.1:0'}}\nauth: {{anonymous: true}}\n"
    entries = (
        f"  agent-{n}: {{url: 'http://127.0.0.1:{port}/{round_number}/{n}', version: '0.3',"
        f" credentials: {{type: bearer, token: token-{round_number}-{n}}}, rate_limit: {{per_minute: 600}}}}\n"
        for n in range(agents)
    )
    return f"{head}agents:\n{''.join(entries)}"


def _longest_wait(gateway: Process) -> tuple[float, float]:
    """Reload, and return the probe's longest wait in milliseconds: by the clock, and in CPU time."""
    cpu_clock = ~gateway.child.pid << 3 | 2  # as in `Process.cpu_seconds`, which is too slow to call for each probe
    probe = http.client.HTTPConnection("127.0.0.1", gateway.port)
    waits, reloaded, until = [], False, time.monotonic() + _GIVE_UP_SECONDS
    with gateway.log.open() as log:
        log.read()
        gateway.child.send_signal(signal.SIGHUP)
        while (began := time.monotonic()) < until:
            used = time.clock_gettime(cpu_clock)
            time.sleep(_PAUSE_SECONDS)
            probe.request("GET", "/nothing")
            probe.getresponse().read()
            waits.append((time.monotonic() - began, time.clock_gettime(cpu_clock) - used))
            if '"reloaded ' in log.read():
                reloaded, until = True, time.monotonic() + _SETTLE_SECONDS
    probe.close()
    if not reloaded:
        raise Failure("the gateway did not reload")
    return max(clock for clock, _ in waits) * 1e3, max(cpu for _, cpu in waits) * 1e3


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--agents", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--gateway", type=Path, default=ROOT, help="the checkout to measure")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        port, path, waits = free_port(), Path(folder, "config.yaml"), []
        path.write_text(_config(port, options.agents, 0))
        command = [sys.executable, "-m", "gateway", "serve", "--config", path]
        gateway = Process(command, port, Path(folder), {"PYTHONPATH": str(options.gateway)})
        try:
            gateway.wait_until_listening(CORES[-1])
            for number in range(1, options.rounds + 1):
                path.write_text(_config(port, options.agents, number))
                waits.append(_longest_wait(gateway))
                resident = gateway.memory_kib("VmRSS") / 1024
                print(f"round {number}: {waits[-1][0]:.0f} ms, {waits[-1][1]:.0f} ms of CPU, {resident:.0f} MiB")
        finally:
            gateway.stop()
    clock, cpu = map(statistics.median, zip(*waits, strict=True))
    print(f"the longest wait, as a median: {clock:.0f} ms, {cpu:.0f} ms of CPU")


if __name__ == "__main__":
    main()
