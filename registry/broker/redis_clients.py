"""Connections to Redis, blocking and asynchronous, made from one parsed address."""

from types import ModuleType
from typing import Any

import redis
import redis.asyncio
import redis.asyncio.retry
import redis.asyncio.sentinel
import redis.retry
import redis.sentinel
from redis.backoff import NoBackoff

from registry.settings.redis_urls import RedisAddress


def client(address: RedisAddress) -> redis.Redis:
    return redis.Redis.from_pool(pool(address))


def async_client(address: RedisAddress) -> redis.asyncio.Redis:
    return redis.asyncio.Redis.from_pool(_pool(redis.asyncio, address, _connection_class(redis.asyncio, address)))


def connection_class(address: RedisAddress) -> Any:
    return _connection_class(redis, address)


def pool(address: RedisAddress, subclass: type | None = None) -> redis.ConnectionPool:
    """Create a connection pool. `subclass`, if given, derives from `connection_class(address)`."""
    connection_pool: redis.ConnectionPool = _pool(redis, address, subclass or connection_class(address))
    return connection_pool


def _connection_class(package: ModuleType, address: RedisAddress) -> Any:
    """`package` is redis or redis.asyncio, which use the same names."""
    if address.service and address.uses_tls:
        return package.sentinel.SentinelManagedSSLConnection
    if address.service:
        return package.sentinel.SentinelManagedConnection
    if address.uses_tls:
        return package.SSLConnection
    return package.Connection if address.hosts else package.UnixDomainSocketConnection


def _pool(package: ModuleType, address: RedisAddress, connection_class: type) -> Any:
    # One retry replaces a connection that the server has closed.
    options = address.options | {"connection_class": connection_class, "retry": package.retry.Retry(NoBackoff(), 1)}
    if address.service:
        sentinel_options = address.sentinel_options | {"ssl": address.uses_tls, "retry": options["retry"]}
        sentinels = package.sentinel.Sentinel(address.hosts, sentinel_kwargs=sentinel_options)
        return package.sentinel.SentinelConnectionPool(address.service, sentinels, **options)
    if address.hosts:
        options["host"], options["port"] = address.hosts[0]
    return package.ConnectionPool(**options)
