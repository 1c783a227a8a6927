"""The demo's messages, written out in each dialect.

They share nothing with the gateway's translation, so the tour can check the translation against them.
"""

from abc import ABC, abstractmethod
from typing import ClassVar

from gateway.protocol.model import Json


class Spelling(ABC):
    version: ClassVar[str]
    headers: ClassVar[dict[str, str]]
    send: ClassVar[str]
    stream: ClassVar[str]

    def request(self, text: str, message_id: str, *, streamed: bool = False) -> Json:
        method = self.stream if streamed else self.send
        return {"jsonrpc": "2.0", "id": 1, "method": method, "params": {"message": self.question(text, message_id)}}

    @abstractmethod
    def question(self, text: str, message_id: str) -> Json: ...

    @abstractmethod
    def reply(self, number: int, text: str) -> Json:
        """The result of a send that completes task `number`."""

    @abstractmethod
    def events(self, number: int, text: str) -> list[Json]:
        """The events of a stream that completes task `number`."""

    @abstractmethod
    def card(self, url: str) -> Json:
        """The part of a card that differs."""


class Spelling03(Spelling):
    version, send, stream = "0.3", "message/send", "message/stream"
    headers: ClassVar = {}

    def question(self, text: str, message_id: str) -> Json:
        return {"kind": "message", "messageId": message_id, "role": "user", "parts": [{"kind": "text", "text": text}]}

    def reply(self, number: int, text: str) -> Json:
        return {**self._task(number, "completed"), "artifacts": [self._artifact(text)]}

    def events(self, number: int, text: str) -> list[Json]:
        ids = {"taskId": f"t{number}", "contextId": f"c{number}"}
        return [
            self._task(number, "working"),
            {"kind": "artifact-update", **ids, "artifact": self._artifact(text)},
            {"kind": "status-update", **ids, "status": {"state": "completed"}, "final": True},
        ]

    def card(self, url: str) -> Json:
        return {"protocolVersion": "0.3.0", "url": url, "preferredTransport": "JSONRPC"}

    def _task(self, number: int, state: str) -> Json:
        return {"kind": "task", "id": f"t{number}", "contextId": f"c{number}", "status": {"state": state}}

    def _artifact(self, text: str) -> Json:
        return {"artifactId": "a1", "parts": [{"kind": "text", "text": text}]}


class Spelling10(Spelling):
    version, send, stream = "1.0", "SendMessage", "SendStreamingMessage"
    headers: ClassVar = {"A2A-Version": "1.0"}

    def question(self, text: str, message_id: str) -> Json:
        return {"messageId": message_id, "role": "ROLE_USER", "parts": [{"text": text}]}

    def reply(self, number: int, text: str) -> Json:
        return {"task": {**self._task(number, "TASK_STATE_COMPLETED"), "artifacts": [self._artifact(text)]}}

    def events(self, number: int, text: str) -> list[Json]:
        ids = {"taskId": f"t{number}", "contextId": f"c{number}"}
        return [
            {"task": self._task(number, "TASK_STATE_WORKING")},
            {"artifactUpdate": {**ids, "artifact": self._artifact(text)}},
            {"statusUpdate": {**ids, "status": {"state": "TASK_STATE_COMPLETED"}}},
        ]

    def card(self, url: str) -> Json:
        return {"supportedInterfaces": [{"url": url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]}

    def _task(self, number: int, state: str) -> Json:
        return {"id": f"t{number}", "contextId": f"c{number}", "status": {"state": state}}

    def _artifact(self, text: str) -> Json:
        return {"artifactId": "a1", "parts": [{"text": text}]}


V0_3, V1_0 = Spelling03(), Spelling10()
