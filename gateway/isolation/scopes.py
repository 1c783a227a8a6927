"""Which stored records stand for an id. These names are part of the stored format, so they never change.

One id can have several records: one for each entry that shares the agent's `url`, and one for its folded spelling.
"""

import re
import unicodedata
from urllib.parse import unquote

from msgspec import Struct

from gateway.config.agent import WILDCARD
from gateway.isolation import format_1
from gateway.isolation.keys import Key
from gateway.store.contract import Reference

_UUID_DIGITS = 32
_STANDARD_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


def canonical(name: str) -> str:
    """One spelling for all the ids of an agent that a server might treat alike."""
    return unicodedata.normalize("NFKC", unquote(name)).casefold().rstrip(". ")


def fold(value: str) -> str:
    """One spelling for an id in any letter case, and for the usual ways to write a UUID."""
    value = value.casefold().strip().removeprefix("urn:uuid:")
    return value.strip("{}()").replace("-", "") if len(value) >= _UUID_DIGITS else value


class Scopes(Struct, frozen=True):
    """`names` holds the entry's own, and then those of other entries with the same `url`, which share its records.

    An entry that `adopts` also records the folded spelling of each id. Otherwise a caller could adopt another's task by
    writing its id in capitals.
    """

    names: tuple[str, ...]
    adopts: bool

    def listing(self, agent_id: str) -> str:
        """The name of a caller's list of tasks. Each agent behind `"*"` has its own."""
        return f"{WILDCARD}/{canonical(agent_id)}" if self.names[0] == WILDCARD else self.names[0]

    def listings(self, agent_id: str) -> list[str]:
        """All lists that may hold one of the agent's tasks: a task is listed by the entry that created it."""
        return [Scopes((name,), self.adopts).listing(agent_id) for name in self.names]

    def references(self, agent_id: str, key: Key, *, claim: bool, context: str = "") -> list[Reference]:
        """A task that is claimed joins its owner's list under `context`."""
        if key.kind == "task":
            return self.task(agent_id, key.id, claim=claim, context=context)
        if key.kind == "context":
            return self.context(key.id, claim=claim)
        if key.kind == "message":  # one record for all agents, since two entries may be one server
            return [Reference("", "message", fold(key.id), claim)]
        return [chosen_name(key.id)]

    def task(self, agent_id: str, task_id: str, *, claim: bool, context: str = "") -> list[Reference]:
        listing = self.listing(agent_id)
        references = [Reference(listing, "task", task_id, claim, listing, context)]
        for name in self.names[1:]:
            references.append(Reference(name, "task", task_id, claim))
        if self.adopts:
            references += [Reference(f"#{it.scope}", "task", fold(task_id), claim) for it in references]
        return references

    def context(self, context_id: str, *, claim: bool) -> list[Reference]:
        """A UUID in its standard spelling is recorded folded, and any other id exactly as it is."""
        folded = [Reference(name, "context", fold(context_id), claim) for name in self.names]
        if _STANDARD_UUID.fullmatch(context_id):
            return folded
        exact = [Reference(f"={name}", "context", context_id, claim) for name in self.names]
        return exact + (folded if self.adopts else format_1.context_references(folded))


def chosen_name(derived: str, note: str = "") -> Reference:
    """The record of a derived id, which is the same for all agents. With a `note`, it is claimed."""
    return Reference("", "name", derived, bool(note), note=note)
