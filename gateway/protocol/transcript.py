"""The agent's messages that a caller has received, and which of a snapshot's messages come after them.

Some agents stream an answer as status messages that share one id, and words repeat. So neither id nor content
identifies a message. Its position does, as long as the task's history keeps every message.
"""

from gateway.protocol import model
from gateway.protocol.checksums import Checksum
from gateway.protocol.model import Json

_RECENT_MESSAGES = 16
# A subscriber can stay for several turns. Its first message is looked for in this many of them.
_MAX_TURNS = 8


class Transcript:
    __slots__ = ("_chain", "_chain_with_copy", "_count", "_first", "_recent", "_streamed")

    def __init__(self) -> None:
        self._count = self._chain = self._first = 0  # how many messages, a hash of all in order, and the first's key
        self._chain_with_copy: int | None = None  # see `note_task`
        self._recent: list[tuple[int, int]] = []
        self._streamed = False  # a message came as an event, so the agent may send others that it does not store

    def note(self, message: Json, *, streamed: bool) -> None:
        if message["role"] == model.USER:
            return
        key = _key_of(message)
        if not self._count:
            self._first = hash(key)
        self._count += 1
        self._chain = hash((self._chain, key))
        if self._chain_with_copy is not None:
            self._chain_with_copy = hash((self._chain_with_copy, key))
        self._streamed |= streamed
        self._recent.append(key)
        del self._recent[:-_RECENT_MESSAGES]

    def note_task(self, task: Json) -> None:
        """The caller gets the Task itself. What looks like a copy in it may be a repeated word, so both are counted."""
        for message in (missing := self.missing(task)):
            self.note(message, streamed=False)
        if missing and _may_be_copied(task):
            self._chain_with_copy = hash((self._chain, _key_of(missing[-1])))

    def begin_turn(self) -> None:
        """Count from here, because the messages so far belong to a turn that the caller has answered."""
        self._count = self._chain = 0
        self._chain_with_copy = None

    def missing(self, task: Json) -> list[Json]:
        """The task's messages that the caller lacks, in order. The status's own message comes last."""
        messages, starts = _messages_of(task)
        if (position := self._position_in(messages, starts)) is not None:
            return messages[position:]
        # The history is trimmed, out of date, or keeps only some messages.
        keys = [*map(_key_of, turn := messages[starts[-1] :])]
        if self._streamed and self._shares_ids(keys):
            return []  # a piece of a text must not be shown without the pieces before it
        known = [index for index, key in enumerate(keys) if key in self._recent]
        if not known and 0 < len(keys) <= self._count and hash(keys[0]) == self._first:
            return []  # the history ends before the recent messages
        return turn[known[-1] + 1 :] if known else turn

    def may_lack_answer(self, task: Json) -> bool:
        """Whether streamed messages may have been missed, and the last status has no whole message in their place."""
        messages, starts = _messages_of(task)
        if not self._streamed or self._position_in(messages, starts) is not None:
            return False
        return "message" not in task["status"] or self._shares_ids([*map(_key_of, messages[starts[-1] :])])

    def _position_in(self, messages: list[Json], starts: list[int]) -> int | None:
        """Where the caller's messages end, if a turn begins with exactly those."""
        for start in reversed(starts[-_MAX_TURNS:]) if self._count else ():
            chains = [0]
            for message in messages[start : start + self._count + 1]:
                chains.append(hash((chains[-1], _key_of(message))))
            if chains[self._count + 1 :] == [self._chain_with_copy]:
                return start + self._count + 1
            if chains[self._count : self._count + 1] == [self._chain]:
                return start + self._count
        return None

    def _shares_ids(self, keys: list[tuple[int, int]]) -> bool:
        """Whether one of `keys` has the id of another message."""
        ids = {message_id for message_id, _ in keys}
        others = [key for key in self._recent if key[0] in ids and key not in keys]
        return len(ids) < len(keys) or bool(others)


def _messages_of(task: Json) -> tuple[list[Json], list[int]]:
    """The agent's messages, and the index at which each turn begins."""
    messages: list[Json] = []
    starts = [0]
    for message in task.get("history", ()):
        if message["role"] == model.USER:
            starts.append(len(messages))
        else:
            messages.append(message)
    current = task["status"].get("message")
    if current and current["role"] != model.USER:
        if _may_be_copied(task):
            messages.pop()
        messages.append(current)
    return messages, starts


def _may_be_copied(task: Json) -> bool:
    """Whether the history's last message may be the status's own, and not an earlier one that says the same.

    The Python SDKs move a message into the history when the next status replaces it. The JavaScript SDK copies it there
    at once, but keeps only one message for each id.
    """
    history, current = task.get("history"), task["status"].get("message")
    if not (history and current) or history[-1]["role"] == model.USER or _key_of(history[-1]) != _key_of(current):
        return False
    return sum(it["messageId"] == current["messageId"] for it in history) == 1


def _key_of(message: Json) -> tuple[int, int]:
    return hash(message["messageId"]), Checksum().add(message["parts"]).crc
