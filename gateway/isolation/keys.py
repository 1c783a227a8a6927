"""The ids that can have an owner, and who that is."""

from enum import Enum

from msgspec import Struct

from gateway.store.contract import Kind


class Owner(Enum):
    """As the caller sees it."""

    MINE = "mine"
    OTHER = "other"
    NOBODY = "nobody"


class Key(Struct, frozen=True, gc=False):
    """One id as the agent knows it. A key of the kind "name" is a derived id, whose record holds the caller's name."""

    kind: Kind
    id: str
