"""The gateway's command, which on SIGUSR1 also writes the names of its asyncio tasks to `tasks-PID.json`."""

import asyncio
import json
import os
import signal
from pathlib import Path

from gateway.cli import main
from gateway.outbound import pool


def _write_tasks(*_):
    draft = Path(f"tasks-{os.getpid()}.draft")
    draft.write_text(json.dumps([task.get_coro().__qualname__ for task in asyncio.all_tasks()]))
    draft.replace(draft.with_suffix(".json"))


if __name__ == "__main__":
    signal.signal(signal.SIGUSR1, _write_tasks)
    pool.LONGEST_IDLE = 1.5  # idle connections go soon, so that a socket that stays is a leak
    main()
