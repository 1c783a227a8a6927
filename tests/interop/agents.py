"""A released SDK's agent in a process of its own. `programs/behaviour.py` says what it does."""

import json
import urllib.request

from tests.interop import views
from tests.interop.environments import command
from tests.support.processes import Server, free_port

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class SdkAgent(Server):
    def __init__(self, kind, folder, *, push=True):
        self.version = kind.version
        port = free_port()
        super().__init__(
            [*command(kind.sdk, "agent"), port, kind.binding], port, folder, {} if push else {"WITHOUT_PUSH": "1"}
        )

    def _control(self, path):
        with _DIRECT.open(f"{self.url}/control/{path}", timeout=60) as reply:
            return json.load(reply)

    def release(self, task_id):
        """Let a `wait` or `tick` task finish."""
        self._control(f"release/{task_id}")

    def received(self, message_id):
        """The message as the agent's own code got it from its SDK, or None."""
        message = self._control(f"received/{message_id}")
        return message and (
            views.read_v0_3(message) if self.version == "0.3" else views.read_v1_0({"message": message})
        )
