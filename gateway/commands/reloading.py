"""Following a configuration's files, and reloading a gateway when they change."""

import asyncio
import contextlib
import hashlib
import logging
from collections.abc import Iterable
from pathlib import Path

from gateway.app import Gateway
from gateway.config.loading import ConfigError, load_config
from gateway.config.schema import Config
from gateway.config.values import Source

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


def _fingerprints(paths: Iterable[Path]) -> dict[Path, bytes]:
    """By content and unresolved path, since a ConfigMap swaps a symlink."""
    found = {}
    for path in paths:
        try:
            found[path] = hashlib.sha256(path.read_bytes()).digest()
        except OSError:
            found[path] = b""
    return found


class ConfigFile:
    """A configuration file and the files that it names."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen: dict[Path, bytes] = {}

    def load(self) -> Config:
        # Taken first, so that a change during the load is still seen as one.
        before = _fingerprints({self._path, *self._seen})
        source = Source(self._path.parent, {self._path})
        try:
            return load_config(self._path, source=source)
        finally:
            self._seen = {path: before.get(path, now) for path, now in _fingerprints(source.files).items()}

    async def follow(self, gateway: Gateway, asked: asyncio.Event) -> None:
        """Reload when `asked`, or once a change has stood for two looks: a file that is half written may be valid."""
        last = self._seen
        while True:
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(asked.wait(), _POLL_SECONDS)
            now = await asyncio.to_thread(_fingerprints, list(self._seen))
            if asked.is_set() or self._seen != now == last:
                asked.clear()
                await self._reload(gateway)
            last = now

    async def _reload(self, gateway: Gateway) -> None:
        try:
            gateway.reload(await asyncio.to_thread(self.load))
        except Exception as error:
            gateway.metrics.reloaded(False)
            expected = isinstance(error, ConfigError)
            for problem in str(error).splitlines() if expected else [type(error).__name__]:
                logger.error("reload failed, and the last good configuration stays: %s", problem, exc_info=not expected)
        else:
            gateway.metrics.reloaded(True)
            logger.info("reloaded %s", self._path)
