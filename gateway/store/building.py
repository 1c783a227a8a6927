"""The store that a configuration asks for."""

from gateway.config.schema import Config
from gateway.store.contract import Store


def build_store(config: Config, *, stateless: bool = False) -> Store:
    """Only the library of the store in use is imported."""
    if config.redis:
        from gateway.store.redis import RedisStore

        return RedisStore(config.redis)
    from gateway.store.embedded import EmbeddedStore

    return EmbeddedStore(None if stateless else config.state_dir)
