"""A caller that prints a stream as it arrives, as chat clients do. Nothing that it has printed can be taken back."""

import json

from tests.support.upstream import V1, rpc, send

SENTENCE = "the cat sat on the mat and the dog sat on the rug "


def entry(agent, url=None):
    """A released SDK's agent under `agents`, reached at `url` in place of its own."""
    return {"url": (url or agent.url) + ("/rpc" if agent.version == "0.3" else "/a2a"), "version": agent.version}


class Chat:
    def __init__(self, http, url, version):
        self._http, self._url, self._version = http, url, version
        self.printed = self.task_id = self.state = ""
        self.error = None

    async def send(self, text):
        part = {"text": text} if self._version == "1.0" else {"kind": "text", "text": text}
        await self._open(send(self._version, stream=True, parts=[part]))

    async def subscribe_again(self):
        """The caller's own connection drops. It starts a new page, since a subscription gives the task so far."""
        self._reply.close()
        self.printed = ""
        await self._open(
            rpc("SubscribeToTask" if self._version == "1.0" else "tasks/resubscribe", {"id": self.task_id})
        )

    async def _open(self, body):
        self._reply = await self._http.post(self._url, json=body, headers=V1 if self._version == "1.0" else {})

    async def read(self, words=None):
        """Until so many words are printed, or to the end."""
        while words is None or len(self.printed.split()) < words:
            if not (line := await self._reply.content.readline()):
                return
            if line.startswith((b"data:", b"{")):
                self._print(json.loads(line.removeprefix(b"data:")))

    def _print(self, frame):
        if "error" in frame:
            self.error = frame["error"]
            return
        body = frame["result"] if self._version == "0.3" else next(iter(frame["result"].values()))
        status = body.get("status", {})
        self.task_id = body.get("taskId") or body["id"]
        self.state = status.get("state", self.state).removeprefix("TASK_STATE_").lower()
        held = [*body.get("history", ()), status.get("message"), *body.get("artifacts", ()), body.get("artifact")]
        agents = [it for it in held if it and it.get("role") not in ("user", "ROLE_USER")]
        self.printed += "".join(part["text"] for it in agents for part in it["parts"])
