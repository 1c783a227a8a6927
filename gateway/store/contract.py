"""What every store does: exact limits, ownership records, sends, sealed blobs and usage counts."""

from abc import ABC, abstractmethod
from asyncio import Future
from collections.abc import Awaitable, Collection, Mapping, Sequence
from typing import Final, Literal, NamedTuple

from msgspec import Struct

from gateway.config.schema import Config
from gateway.store.outboxes import Outboxes
from gateway.store.sealing import Sealer

Kind = Literal["task", "context", "message", "name"]
Window = Literal["minute", "day", "month"]


class StoreDown(Exception):
    """The records cannot be reached. Neither field holds a password."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        super().__init__(f"{cause}; {remedy}" if remedy else cause)
        self.cause, self.remedy = cause, remedy


class Risk(NamedTuple):
    """Something about the store's setup that could lose records. It is not `certain` if the store would not say."""

    text: str
    remedy: str
    certain: bool = True


class Limit(Struct, frozen=True, gc=False):
    """At most `bound` calls in a window. `bound` is not part of the counter's key, so changing it keeps the count.

    `subject` is empty for the agent's own limit, the owner for a caller's, and any other bytes for a client's.
    A minute slides. A day or a month is a quota: it follows the UTC calendar and outlives the process.
    """

    agent: str
    subject: bytes
    window: Window
    bound: int


class Reference(Struct, gc=False):
    """One id whose record is wanted. Ids are any text of any length; each `scope` is a namespace of its own.

    With `claim`, an id that has no record becomes the asker's. A task that is claimed in this way with a `listing`
    joins the asker's list of that name, under `context`. A "name" keeps the `note` of its first claim.
    """

    scope: str
    kind: Kind
    id: str
    claim: bool
    listing: str = ""
    context: str = ""
    note: str = ""


class Record(Struct, frozen=True, gc=False):
    """The owner (8 bytes) never changes. Nor does the replica (4 bytes), once the owner has claimed with one."""

    owner: bytes
    replica: bytes
    note: str = ""


class Verdict(Struct, gc=False):
    """`wait` is zero for an admitted call, with one record per reference (None: there is none).

    Otherwise it is the seconds after which the call would be admitted, and `refused` the index of the limit with
    the longest wait. `day` is the UTC day whose quotas the call spent from.
    """

    records: Sequence[Record | None]
    wait: float = 0
    refused: int = 0
    day: int = 0

    def has_other_owner(self, owner: bytes) -> bool:
        return any(record and record.owner != owner for record in self.records)


class Caller(Struct, frozen=True, gc=False, order=True):
    """The issuer and name that an owner's digest was made from, and the name of one of its task lists."""

    issuer: str
    name: str
    listing: str


class TaskPage(NamedTuple):
    ids: list[str]
    total: int
    cursor: str


class UsageKey(NamedTuple):
    client: str
    agent: str
    dialect: str


class Usage(NamedTuple):
    calls: int
    refusals: int
    last_seen: float


class UsageRow(NamedTuple):
    """One key on one day, counted in UTC days from 1970."""

    day: int
    key: UsageKey
    usage: Usage


class Store(ABC):
    """Methods raise `StoreDown` when they need records that cannot be reached, and never wait without a bound."""

    healthy: bool
    outboxes: Outboxes
    sealer: Sealer | None = None  # a running gateway has one, unless it has Redis and no `store_key`

    @abstractmethod
    async def open(self) -> None:
        """Get ready. Raises `StoreDown` for a lasting fault such as an unwritable folder, but not if Redis is down."""

    def reconfigure(self, config: Config) -> None:  # noqa: B027
        """Use the configuration's passwords from the next connection on. Nothing else changes without a restart."""

    @abstractmethod
    async def close(self) -> None: ...

    @abstractmethod
    def admit(
        self,
        owner: bytes,
        limits: Sequence[Limit],
        references: Sequence[Reference],
        keep_days: int,
        replica: bytes = b"",
    ) -> Awaitable[Verdict]:
        """Spend from all `limits` or none, then read or claim each reference, in a round trip that calls share.

        The limits of one call name one agent. A refused call claims nothing. The owner's use of a record makes it last
        `keep_days` more. With no references and no quota this never raises: while the store is down, the process
        enforces the limits alone.
        """

    @abstractmethod
    def claim_all(
        self, owner: bytes, references: Sequence[Reference], keep_days: int, replica: bytes = b""
    ) -> Awaitable[Verdict]:
        """Like `admit`, but if any of these records is another owner's, nothing is claimed.

        Shards cannot do that in one step. There all records are read, then the contexts are claimed, and then the rest.
        So a lost race can leave a context claimed without its task, but never a task in another owner's context.
        """

    @abstractmethod
    def swap(self, key: bytes, expected: bytes | None, value: bytes, seconds: int = 0) -> Future[bytes | None]:
        """Set `key` to `value` for `seconds`, if it holds what is `expected`. Gives what it held before, in any case.

        Empty bytes stand for no value, so an empty `value` deletes. Any other `expected` matches each value that begins
        with it, and None matches all. The result is None if the store is down, and the swap may then still take effect.

        Swaps run in the order in which they are made, awaited or not. One that is made just before a call of `admit`
        or `claim_all` shares that call's round trip.
        """

    @abstractmethod
    async def keep_answer(self, owner: bytes, name: bytes, value: bytes, seconds: int) -> None:
        """Past `formats.ANSWER_BYTES_AN_OWNER`, the owner's oldest answers are deleted."""

    @abstractmethod
    async def read_answer(self, owner: bytes, name: bytes) -> bytes | None: ...

    @abstractmethod
    async def delete_answers(self, owner: bytes) -> None: ...

    @abstractmethod
    def remember(self, owner: bytes, caller: Caller, keep_days: int) -> None:
        """Store the caller's name for the operator's commands. Writes rarely, in the background; never raises."""

    @abstractmethod
    async def refund(self, limits: Sequence[Limit], verdict: Verdict) -> None:
        """Give back what an admitted call took from its quotas. Redis retries after an outage; SQLite does not."""

    @abstractmethod
    async def used(self, limits: Sequence[Limit]) -> list[int]:
        """How many calls count against each limit now. While the store is down, a minute's are this process's own."""

    @abstractmethod
    async def list_tasks(self, owner: bytes, listing: str, context: str, size: int, cursor: str) -> TaskPage:
        """A page of the owner's live tasks, newest first, in `context` unless that is empty.

        The first page's cursor is empty, and so is the one after the last. Raises `ValueError` for any other cursor
        that the store did not give out.
        """

    @abstractmethod
    async def put_blob(self, key: bytes, value: bytes, keep_days: int, owner: bytes = b"") -> None:
        """A blob is deleted when its `owner` is forgotten."""

    @abstractmethod
    async def replace_blob(self, key: bytes, value: bytes) -> None:
        """Only if it exists, so that a blob that was deleted stays deleted. It keeps its expiry."""

    @abstractmethod
    async def get_blob(self, key: bytes) -> bytes | None: ...

    @abstractmethod
    async def delete_blob(self, key: bytes) -> None: ...

    @abstractmethod
    async def add_usage(self, batch: Mapping[UsageKey, Usage]) -> None:
        """Add to today's counts. Past a bound on the keys of one day, further clients count as `OTHER_CLIENTS`."""

    @abstractmethod
    async def read_usage(self) -> list[UsageRow]:
        """The last 30 days, from all processes."""

    @abstractmethod
    async def names_of(self, owner: bytes) -> list[Record]:
        """The owner's records of the kind "name". This walks the store."""

    @abstractmethod
    async def delete_names(self, owner: bytes) -> None:
        """Delete the owner's "name" records, the only kind that holds text. This walks the store."""

    @abstractmethod
    async def reassign(self, owner: bytes, heir: bytes, references: Sequence[Reference] | None) -> int:
        """Give `owner`'s records among `references` to `heir`, or delete them if `heir` is empty. Returns the count.

        None means all of the owner's records, and walks the store. Task lists are moved separately, by `move_tasks`.
        """

    @abstractmethod
    async def move_tasks(self, owner: bytes, heir: bytes, listing: str, ids: Collection[str] | None) -> int:
        """Move these tasks (None: all) to the list of `heir`, or unlist them if that is empty. Returns the count."""

    @abstractmethod
    async def inspect(self) -> list[Risk]:
        """The settings of the store that could lose records. It only reads."""


OTHER_CLIENTS: Final = "(other clients)"
