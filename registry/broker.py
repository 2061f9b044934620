"""Where beat and workers meet: the name of the task, and the settings of Celery and Redis.

Every key starts with `rowmill:{<installation>:<environment>}:`. Below that:

    chunks             Celery's queue: the ids of offered leases (beside it, Celery's own _kombu.* bindings)
    gate:<provider>    the gate's rate buckets, slots and turns (see workers/gate.lua)

All of it may be lost at any time.
"""

from typing import TYPE_CHECKING, Any

import redis

from registry import logs
from registry.configuration import load_settings
from registry.database import Database
from registry.errors import RowmillError, Unreachable
from registry.fleet import Role
from registry.schema import installation_id
from registry.settings import Settings

if TYPE_CHECKING:
    from celery import Celery

QUEUE = "chunks"
TAKE_OFFER = "rowmill.take_offer"

REDIS_TIMEOUTS: dict[str, Any] = {"socket_timeout": 5, "socket_connect_timeout": 2, "socket_keepalive": True}


def key_prefix(db: Database) -> str:
    """A restored copy has the installation's id too, so the environment tells the two apart."""
    return f"rowmill:{{{installation_id(db)}:{db.settings.environment}}}:"


def ping(settings: Settings) -> None:
    try:
        with redis.Redis.from_url(settings.url("redis"), **REDIS_TIMEOUTS) as client:
            client.ping()
    except ValueError:
        raise RowmillError("ROWMILL_REDIS_URL should look like redis://:password@host:6379/0") from None
    except redis.RedisError as error:
        raise Unreachable(f"cannot reach Redis: {str(error).rstrip('.')}; {settings.advice('redis')}") from None


def celery_app(role: Role) -> "Celery[Any]":
    """It reads its settings when Celery first needs them, so importing an app needs no server."""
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
        "broker_url": db.settings.url("redis"),
        "broker_transport_options": {
            "global_keyprefix": key_prefix(db),
            # A lost message is a lapsed offer, which beat makes again. Nothing needs to be redelivered.
            "ack_emulation": False,
            "health_check_interval": 5,
            "max_retries": 0,
            **REDIS_TIMEOUTS,
        },
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "broker_channel_error_retry": True,
        "task_default_queue": QUEUE,
        "task_serializer": "json",
        "accept_content": ["json"],
        "task_ignore_result": True,
        "task_publish_retry": False,
        "worker_enable_remote_control": False,
        "worker_pool": "threads",
        # A task only hands its chunk to the event loop, so two threads keep up with any number of messages.
        "worker_concurrency": 2,
        "worker_prefetch_multiplier": 0,
        "worker_cancel_long_running_tasks_on_connection_loss": True,
        "worker_consumer": "workers.consumer:EagerConsumer",
        "beat_scheduler": "beat.scheduler:RegistryScheduler",
    }
