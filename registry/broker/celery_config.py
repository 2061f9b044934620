"""What beat and the workers must agree on: the name of the task, and the settings of Celery and Redis.

Every Redis key starts with `rowmill:{<installation>:<environment>}:`, followed by one of:

    chunks             Celery's default queue, which holds offers (Celery keeps its _kombu.* bindings beside it)
    training           Celery's queue for the steps that train or run a model
    limits:<provider>  the state of the provider's rate limiter (see workers/limits/rate_limiter.lua)
    check:*            scratch keys of redis_checks.py

Any key may be lost at any time.
"""

from typing import TYPE_CHECKING, Any

import psycopg
import redis

from registry import logs
from registry.broker import redis_checks, redis_clients
from registry.db.database import Database
from registry.errors import RowmillError, Unreachable
from registry.settings import redis_urls
from registry.settings.loading import load_settings
from registry.settings.model import Queue, Settings
from registry.settings.redis_urls import RedisAddress
from registry.state.installation import installation_id
from registry.state.processes import HEARTBEATS_PER_LEASE, ProcessRole

if TYPE_CHECKING:
    from celery import Celery

# The name that each queue has in Celery and in Redis.
QUEUE_KEYS: dict[Queue, str] = {"default": "chunks", "training": "training"}
TAKE_OFFER = "rowmill.take_offer"


def address(settings: Settings) -> RedisAddress:
    return redis_urls.parse(settings.url("redis"))


def key_prefix(db: Database) -> str:
    """Return the prefix of this fleet's Redis keys.

    A restored copy has its own installation id. Only the environment tells a physical copy from its original.
    """
    return f"rowmill:{{{installation_id(db)}:{db.settings.environment}}}:"


def ping(settings: Settings) -> None:
    """Raise Unreachable unless Redis answers."""
    try:
        with redis_clients.client(address(settings)) as client:
            client.ping()
    except (redis.RedisError, OSError) as error:
        raise Unreachable(f"{redis_checks.describe(error)}; {settings.advice('redis')}") from None


def require_usable(db: Database) -> None:
    """Raise RowmillError unless Redis accepts every command that the fleet sends."""
    ping(db.settings)
    try:
        prefix = key_prefix(db)
    except (RowmillError, psycopg.Error):
        return  # The keys to try depend on PostgreSQL, whose failure another check reports.
    with redis_clients.client(address(db.settings)) as client:
        if problem := redis_checks.problem(client, prefix):
            raise Unreachable(problem)


def monitor(settings: Settings, prefix: str, trouble: logs.Trouble) -> redis_checks.RedisMonitor:
    return redis_checks.RedisMonitor(address(settings), prefix, trouble, settings.lease_seconds / HEARTBEATS_PER_LEASE)


def celery_app(role: ProcessRole) -> "Celery[Any]":
    """Create a Celery app. It loads the settings when Celery first needs them, so importing it needs no server."""
    from celery import Celery, signals

    def configure() -> dict[str, Any]:
        try:
            settings = load_settings()
            logs.configure(settings, role)
            with Database(settings) as db:
                return _celery_settings(db)
        except RowmillError as error:
            raise SystemExit(f"error: {error}") from None

    # With a receiver for this signal, Celery leaves logging alone.
    signals.setup_logging.connect(lambda **_: None, weak=False)
    app: Celery[Any] = Celery(f"rowmill-{role}")
    app.add_defaults(configure)
    return app


def _celery_settings(db: Database) -> dict[str, Any]:
    return {
        # The transport connects by the address in its options. This URL shows only in Celery's log lines.
        "broker_url": "redis://ROWMILL_REDIS_URL",
        "broker_transport": "registry.broker.redis_transport:Transport",
        "broker_transport_options": {
            "address": address(db.settings),
            "global_keyprefix": key_prefix(db),
            # The offer in a lost message expires, and beat makes another. So nothing needs to be redelivered.
            "ack_emulation": False,
            "health_check_interval": 5,
            "max_retries": 0,
        },
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "broker_channel_error_retry": True,
        "task_default_queue": QUEUE_KEYS["default"],
        "task_queues": {key: {"exchange": key, "routing_key": key} for key in map(QUEUE_KEYS.get, db.settings.queues)},
        "task_serializer": "json",
        "accept_content": ["json"],
        "task_ignore_result": True,
        "task_publish_retry": False,
        "worker_enable_remote_control": False,
        "worker_pool": "threads",
        # A task only hands its offer to the event loop, so two threads keep up with any number of messages.
        "worker_concurrency": 2,
        "worker_prefetch_multiplier": 0,
        "worker_cancel_long_running_tasks_on_connection_loss": True,
        "worker_consumer": "workers.consumer:EagerConsumer",
        "beat_scheduler": "beat.scheduler:RegistryScheduler",
    }
