"""kombu's Redis transport, connecting as the rest of Rowmill does.

Left to read the URL itself, kombu verifies no certificate, refuses options that redis-py accepts, has another form for
Sentinel, and keeps its connections to a primary that has become a replica.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import redis
from kombu.transport import redis as kombu_redis

from registry.broker import redis_checks, redis_clients
from registry.settings.redis_urls import RedisAddress


class Channel(kombu_redis.Channel):
    def __init__(self, connection: Any, **options: Any) -> None:
        self._address: RedisAddress = connection.client.transport_options["address"]
        self.connection_class = redis_clients.connection_class(self._address)
        try:
            super().__init__(connection, **options)
        except redis.RedisError as error:
            raise redis_checks.Unusable(redis_checks.describe(error)) from None
        try:
            if problem := redis_checks.queue_problem(redis.Redis(connection_pool=self.pool), self.global_keyprefix):
                raise redis_checks.Unusable(problem)
        except BaseException:
            self.close()
            raise

    def _get_pool(self, asynchronous: bool = False) -> redis.ConnectionPool:
        # For the consumer, kombu derives a class that tells its event loop of each disconnect.
        subclass = self._connparams(asynchronous)["connection_class"]  # type: ignore[attr-defined]
        return redis_clients.pool(self._address, subclass)

    @contextmanager
    def conn_or_acquire(self, client: Any = None) -> Iterator[Any]:
        try:
            with super().conn_or_acquire(client) as acquired:
                yield acquired
        except redis.ResponseError:
            # The address may lead to another server by now.
            self.pool.disconnect()
            raise


class Transport(kombu_redis.Transport):
    Channel = Channel
