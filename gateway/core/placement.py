"""Which replica or session holds a conversation. The answer is stored with the records of its task and context."""

from collections.abc import Sequence

from msgspec import Struct

from gateway.isolation.keys import Key, Owner
from gateway.isolation.records import Found


class Placement(Struct, frozen=True):
    """`known` is false for a conversation that exists but whose own record names no replica. `tag` is then a guess."""

    tag: bytes = b""
    known: bool = True

    @classmethod
    def of(cls, found: Found, task_id: str, context_id: str, task_ids: Sequence[str]) -> "Placement":
        """The call's task says where it is; else its context; else a task that its message refers to."""
        if not (task_ids or context_id):
            return _ANYWHERE
        context = Key("context", context_id)
        own = Key("task", task_id) if task_id else context
        if own in found.replicas:
            return cls(found.replicas[own])
        is_new = not task_id and found.owners.get(context, Owner.NOBODY) is Owner.NOBODY
        guesses = (found.replicas.get(key) for key in [context, *(Key("task", it) for it in task_ids)])
        return cls(next(filter(None, guesses), b""), known=is_new)


_ANYWHERE = Placement()
