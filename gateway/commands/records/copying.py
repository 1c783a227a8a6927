"""`copy-store`: from one process's SQLite file to the Redis that several share."""

import sys
from pathlib import Path

import click

from gateway.commands import stores
from gateway.commands.records.deployment import Deployment, Output
from gateway.store.copying import Copy
from gateway.store.embedded import EmbeddedStore
from gateway.store.redis import RedisStore
from gateway.store.sealing import KEY_FILE

_COPIED = (
    "Redis has the file's {records} records, {tasks} listed tasks, {blobs} webhooks, {quotas} quota counts"
    " and {usage} usage rows."
)


async def copy_store(deployment: Deployment, folder: Path | None) -> Output:
    """The deployment's store must be Redis."""
    before = deployment.config.model_copy(update={"redis": None, "state_dir": folder or deployment.config.state_dir})
    stores.require_made(before)
    async with stores.opened(before) as source:
        assert isinstance(source, EmbeddedStore) and isinstance(deployment.store, RedisStore)
        copy = Copy(source, deployment.store)
        with click.progressbar(length=await copy.size(), label="Copying", show_pos=True, file=sys.stderr) as bar:
            await copy.run(bar.update)
    failure = f"{copy.conflicts} more records were not copied, because Redis has them for other callers."
    facts = {**copy.copied, "conflicts": copy.conflicts}
    lines = [_COPIED.format_map(facts)]
    if (generated := before.state_dir / KEY_FILE).exists() and not deployment.config.store_key:
        lines.append(f"Set `store_key` to the key in {generated}, or what that key has sealed cannot be opened.")
    return Output(facts, lines, failure if copy.conflicts else "")
