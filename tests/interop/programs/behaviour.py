"""What the agent does on either Python SDK. The first word of a message chooses the behaviour.

Two routes beside A2A let a test look in and steer, so that no scenario depends on a delay.
"""

import asyncio
import collections
import os
import random

import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.tasks import TaskUpdater
from starlette.responses import JSONResponse
from starlette.routing import Route

HAS_PUSH = "WITHOUT_PUSH" not in os.environ
CARD = {
    "name": "Errand runner",
    "description": "Does what the first word says",
    "version": "2.1.0",
    "defaultInputModes": ["text/plain", "application/json"],
    "defaultOutputModes": ["text/plain"],
    "skills": [{"id": "errands", "name": "Errands", "description": "Runs errands", "tags": ["test"]}],
}
EXTENDED_SKILLS = [*CARD["skills"], {"id": "audit", "name": "Audit", "description": "For members", "tags": ["test"]}]
# A space at each end, a blank line and a line separator: all are easy to lose in SSE.
CHUNKS = [" one ", "two\n\n", "thr\u2028ée "]


class Errands(AgentExecutor):
    """A subclass supplies what the SDKs spell differently: `text`, `samples`, `message`, `task`, `ask` and `dump`."""

    def __init__(self, port):
        self.port = port
        self.received = {}
        self.turns = collections.Counter()
        self.released = collections.defaultdict(asyncio.Event)

    async def execute(self, context, event_queue):
        self.received[context.message.message_id] = self.dump(context.message)
        self.turns[context.context_id] += 1
        said = context.get_user_input()
        word = "continue" if context.current_task else said.partition(" ")[0]
        if word == "reply":
            await event_queue.enqueue_event(self.message(f"You said: {said}", context.context_id))
            return
        if not context.current_task:
            await event_queue.enqueue_event(self.task(context.message))
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await updater.start_work()
        if word == "ask":
            await self.ask(updater, updater.new_agent_message([self.text("Which city?")]))
        elif word == "fail":
            await updater.failed(updater.new_agent_message([self.text("Out of paper")]))
        elif word == "count":
            for index, chunk in enumerate(CHUNKS):
                last = index == len(CHUNKS) - 1
                await updater.add_artifact([self.text(chunk)], "answer", append=index > 0, last_chunk=last)
            await updater.complete()
        elif word == "steps":
            await self._steps(updater)
        elif word == "late":
            await self.answer_late(updater)
        elif word in ("chunks", "appends", "pieces"):
            await self._recite(word, said.split()[1:], updater)
        else:
            await self._hold(word, updater)
            data, chart, link = self.samples()
            parts = {"samples": [data, link], "chart": [chart]}.get(word) or [self.text(f"Done: {said}")]
            metadata = {"port": self.port, "turn": self.turns[context.context_id]}
            await updater.add_artifact(parts, "answer", name="Answer", metadata=metadata)
            await updater.complete()

    async def _steps(self, updater):
        """Each chunk after the first waits for a release of its own."""
        await updater.add_artifact([self.text("before, ")], "answer")
        await self.released[f"{updater.task_id}-during"].wait()
        for said in ("Halfway", "Nearly"):
            await updater.start_work(updater.new_agent_message([self.text(said)]))
        await updater.add_artifact([self.text("during")], "answer", append=True)
        await self.released[f"{updater.task_id}-after"].wait()
        await updater.add_artifact([self.text(" and after")], "answer", append=True, last_chunk=True)
        await updater.complete()

    async def _recite(self, how, words, updater):
        """Streams the words as `chunks`, as chunks whose first `appends` too, or as `pieces` of one status message.

        At "|" it waits for a release, numbered from 1. At "~" it pauses for a moment.
        """
        stops, begun = 0, how == "appends"
        for word in words:
            if word == "|":
                stops += 1
                await self.released[f"{updater.task_id}-{stops}"].wait()
            elif word == "~":
                await asyncio.sleep(random.uniform(0, 0.3))
            elif how == "pieces":
                piece = updater.new_agent_message([self.text(f"{word} ")])
                piece.message_id = updater.task_id
                await updater.start_work(piece)
            else:
                await updater.add_artifact([self.text(f"{word} ")], "answer", append=begun)
                begun = True
        await updater.complete()

    async def _hold(self, word, updater):
        """`wait` is silent until it is released; `tick` keeps reporting that it works."""
        if word == "wait":
            await self.released[updater.task_id].wait()
        while word == "tick" and not self.released[updater.task_id].is_set():
            await asyncio.sleep(0.05)
            await updater.start_work()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()

    def control_routes(self):
        async def release(request):
            self.released[request.path_params["id"]].set()
            return JSONResponse(None)

        async def received(request):
            return JSONResponse(self.received.get(request.path_params["id"]))

        return [Route("/control/release/{id}", release), Route("/control/received/{id}", received)]

    def serve(self, app):
        uvicorn.run(app, host="127.0.0.1", port=self.port, log_level="warning", timeout_keep_alive=600)
