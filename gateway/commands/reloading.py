"""Following a configuration's files, and reloading a gateway when they change."""

import asyncio
import contextlib
import logging
from collections.abc import Iterable
from pathlib import Path

from gateway.app import Gateway
from gateway.chores import repeat
from gateway.commands.garbage import Freezer, free_gradually
from gateway.config.loading import ConfigError, Loaded, load
from gateway.config.schema import Config
from gateway.config.values import Source, fingerprint

logger = logging.getLogger(__name__)

_POLL_SECONDS = 0.5


def _fingerprints(paths: Iterable[Path]) -> dict[Path, bytes]:
    return {path: fingerprint(path) for path in paths}


def _report(loaded: Loaded) -> None:
    for name, problem in loaded.config.held_back.items():
        outcome = "keeps its last good entry" if name in loaded.config.agents else "is not served"
        is_file = "/" in name
        logger.error("%s is held back, and %s: %s", name, "other files apply" if is_file else outcome, problem)
    for missing in loaded.stale:
        logger.error("a secret is missing, so this setting keeps its last value and the others apply: %s", missing)
    for warning in loaded.warnings:
        logger.warning("this cannot work as it is written: %s", warning)


class ConfigFile:
    """A configuration file, its `agents_dir`, and the files that they name."""

    _in_force: Loaded

    def __init__(self, path: Path) -> None:
        self._path = path
        self._seen: dict[Path, bytes] = {}
        self._freezer = Freezer()

    def load(self) -> Config:
        """The configuration to start with."""
        self._in_force = self._load(None)
        return self._in_force.config

    def _load(self, last: Loaded | None) -> Loaded:
        source = Source(self._path.parent)
        try:
            return load(self._path, source=source, last=last)
        finally:
            self._seen = source.seen

    async def follow(self, gateway: Gateway, asked: asyncio.Event) -> None:
        """Reload when `asked` is set, or when the files change."""
        _report(self._in_force)
        if self._in_force.problems:
            gateway.metrics.reloaded(False)
        last = self._seen

        async def poll() -> None:
            nonlocal last
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_POLL_SECONDS):
                    await asked.wait()
            now = await asyncio.to_thread(_fingerprints, list(self._seen))
            # A change must be the same at two polls, because a file that is half written may be valid.
            if asked.is_set() or (now != self._seen and now == last):
                asked.clear()
                await self._reload(gateway)
            last = now

        await repeat(poll)

    async def _reload(self, gateway: Gateway) -> None:
        before = gateway.core.agents
        try:
            with self._freezer.reloading(lambda: len(gateway.config.agents)):
                loaded = await asyncio.to_thread(self._load, self._in_force)
                await gateway.reload(loaded.config)
        except Exception as error:
            gateway.metrics.reloaded(False)
            expected = isinstance(error, ConfigError)
            gateway.unapplied.failed = str(error).splitlines() if expected else [type(error).__name__]
            for problem in gateway.unapplied.failed:
                logger.error("reload failed, and the last good configuration stays: %s", problem, exc_info=not expected)
        else:
            free_gradually(before, before.by_name.values())
            self._in_force = loaded
            gateway.unapplied.failed, gateway.unapplied.missing_secrets = [], [*map(str, loaded.stale)]
            _report(loaded)
            gateway.metrics.reloaded(not loaded.problems and not gateway.core.agents.held_back)
            logger.info("reloaded %s", self._path)
