"""`callers`: the usage records of the last 30 days, as a table or as JSON."""

import asyncio
from datetime import UTC, datetime

from gateway.admin.usage import totals
from gateway.commands import stores
from gateway.commands.output import show, table
from gateway.config.schema import Config
from gateway.store.contract import StoreDown, UsageRow
from gateway.store.formats import USAGE_DAYS

_HEADINGS = ("CLIENT", "AGENT", "DIALECT", "CALLS", "REFUSED", "LAST SEEN")


def callers(config: Config, dialect: str | None, *, as_json: bool) -> None:
    stores.silence_log()
    found = [
        {**key._asdict(), **usage._asdict(), "last_seen": f"{datetime.fromtimestamp(usage.last_seen, UTC):%FT%TZ}"}
        for key, usage in totals(row for row in asyncio.run(_read(config)) if dialect in (None, row.key.dialect))
    ]
    lines = table([_HEADINGS, *(row.values() for row in found)], numbers=(3, 4))
    none = f"No calls{f' in {dialect}' if dialect else ''} in the last {USAGE_DAYS} days."
    show(found, lines if found else [none], as_json=as_json)


async def _read(config: Config) -> list[UsageRow]:
    try:
        stores.require_made(config)
        async with stores.opened(config) as store:
            return await store.read_usage()
    except StoreDown as error:
        raise stores.Failed(f"The usage records cannot be read: {error}") from None
