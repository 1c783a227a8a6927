"""A 1.0 task that goes on while the connection to it is broken."""

import asyncio

from aiohttp import web

from gateway.demo.agents import PAUSE_SECONDS, Seen
from gateway.protocol.model import Json

CHUNKS = ("HELLO ", "THERE")
_TASK, _CONTEXT = "t-cut", "c-cut"


class CutTask:
    """Its stream breaks after the first chunk. By the next call, the task has the second too."""

    def __init__(self) -> None:
        self.calls: list[Seen] = []

    async def answer(self, request: web.Request) -> web.StreamResponse:
        call = await request.json()
        self.calls.append(seen := Seen(request.headers, call))
        if call["method"] == "GetTask":
            return seen.reply(result=_task("COMPLETED", *CHUNKS))
        if call["method"] == "SubscribeToTask":
            completed = {"status": {"state": "TASK_STATE_COMPLETED"}}
            return await seen.stream(request, [{"task": _task("WORKING", *CHUNKS)}, {"statusUpdate": completed}])
        first_chunk = {"artifactUpdate": {"artifact": _artifact(CHUNKS[0])}}
        stream = await seen.stream(request, [{"task": _task("WORKING")}, first_chunk])
        await asyncio.sleep(PAUSE_SECONDS)
        if request.transport:
            request.transport.close()
        return stream


def _task(state: str, *chunks: str) -> Json:
    task = {"id": _TASK, "contextId": _CONTEXT, "status": {"state": f"TASK_STATE_{state}"}}
    return task | {"artifacts": [_artifact("".join(chunks))]} if chunks else task


def _artifact(text: str) -> Json:
    return {"artifactId": "a1", "parts": [{"text": text}]}
