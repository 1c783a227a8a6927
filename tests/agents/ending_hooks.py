import asyncio
from pathlib import Path


class Held:
    """Its `on_end` waits until there is a file at `path`."""

    def __init__(self, path):
        self.path = Path(path)

    async def on_end(self, call, outcome):
        while not await asyncio.to_thread(self.path.exists):
            await asyncio.sleep(0.02)


class Broken:
    async def on_end(self, call, outcome):
        outcome.clear()
        raise KeyError("a secret")
