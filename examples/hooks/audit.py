"""A hook that appends one JSON line to a file for each call: who called, what they sent, and what came back.

List it after the other hooks, so that it records results as the caller gets them.
"""

import asyncio
import json
import os
from concurrent.futures import ThreadPoolExecutor

from gateway.hooks import Call, Outcome, Result

# One thread writes for all agents, so lines never mix and a stalled disk holds up no call.
WRITER = ThreadPoolExecutor(1, "audit")
# A line keeps its place until it is written, so a stalled disk cannot fill the memory with lines.
PLACES = asyncio.Semaphore(100)
WEBHOOK_SECRETS = ("token", "authentication")


class Audit:
    """`result_bytes` bounds the results that are kept for one call, since a stream can be of any length."""

    def __init__(self, path: str, result_bytes: int = 1 << 20) -> None:
        self.path, self.result_bytes = path, result_bytes
        self.append(b"")  # so that a wrong path is an error at start

    async def on_result(self, call: Call, result: Result) -> None:
        kept = call.notes.setdefault(self, {"results": [], "bytes": 0, "left_out": 0})
        if not kept["left_out"]:
            text = await asyncio.to_thread(encode, without_secrets(result))
            kept["bytes"] += len(text)
            if kept["bytes"] <= self.result_bytes:
                kept["results"].append(text)
                return
        kept["left_out"] += 1

    async def on_end(self, call: Call, outcome: Outcome) -> None:
        await PLACES.acquire()
        writing = asyncio.get_running_loop().run_in_executor(WRITER, self.write, call, outcome)
        writing.add_done_callback(lambda _: PLACES.release())
        await asyncio.shield(writing)

    def write(self, call: Call, outcome: Outcome) -> None:
        kept = call.notes.get(self, {"results": [], "left_out": 0})
        line = {
            **outcome,
            "agent": call.agent,  # behind "*", this is the id that was called
            "params": without_secrets(call.params),
            "results": [json.loads(text) for text in kept["results"]],
            "results_left_out": kept["left_out"],
        }
        self.append(encode(line).encode() + b"\n")

    def append(self, data: bytes) -> None:
        """The file is opened for each line, so it can be rotated by renaming it. Only its owner can read it."""
        with open(self.path, "ab", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
            file.write(data)


def encode(value) -> str:
    """A number that no float can hold reaches a hook as raw bytes. It is recorded as text."""
    return json.dumps(value, default=lambda raw: bytes(raw).decode())


def without_secrets(value):
    """A copy of params or a result without its webhooks' secrets. A webhook stands bare, or under one of these keys."""
    if isinstance(value, list):
        return [without_secrets(item) for item in value]
    if not isinstance(value, dict):  # a field that A2A does not define can have one of those names, and any value
        return value
    return {
        key: without_secrets(item) if key in ("configuration", "taskPushNotificationConfig", "configs") else item
        for key, item in value.items()
        if key not in WEBHOOK_SECRETS
    }
