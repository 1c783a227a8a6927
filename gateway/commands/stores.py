"""Opening the store from a command, beside a running gateway. A command never creates the store's files."""

import contextlib
import logging
from collections.abc import AsyncIterator

import click

from gateway.config.schema import Config
from gateway.store.building import build_store
from gateway.store.contract import Store, StoreDown
from gateway.store.database import FILE_NAME


class Failed(click.ClickException):
    """A command cannot do what was asked. It ends with this text and exit 1."""

    def show(self, file: object = None) -> None:
        click.echo(self.message, err=True)


def require_made(config: Config) -> None:
    """Without this, a command run in the wrong folder would make an empty store, and report that it has nothing."""
    if is_unmade(config):
        raise Failed(f"No gateway has kept records in {config.state_dir}. Run this where the gateway runs.")


def is_unmade(config: Config) -> bool:
    """Whether the store is a SQLite file that no gateway has made yet. Raises `StoreDown`."""
    if config.redis:
        return False
    try:
        (config.state_dir / FILE_NAME).stat()
    except FileNotFoundError:
        return True
    except OSError as error:
        raise unusable(config, error) from None
    return False


def unusable(config: Config, error: OSError) -> StoreDown:
    return StoreDown(f"cannot use {config.state_dir} ({error.strerror})", "`state_dir` must be a writable folder")


@contextlib.asynccontextmanager
async def opened(config: Config) -> AsyncIterator[Store]:
    """Raises `StoreDown`."""
    store = build_store(config)
    try:
        await store.open()
        yield store
    finally:
        await store.close()


def silence_log() -> None:
    """A command reports each failure itself; the log would say it a second time, unescaped."""
    logging.getLogger().addHandler(logging.NullHandler())
