"""The store that gateway processes share: a Redis server, a Sentinel set or a Cluster."""

from gateway.store.redis.store import RedisStore

__all__ = ["RedisStore"]
