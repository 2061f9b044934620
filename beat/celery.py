"""The Celery app of beat, for `celery -A beat beat`."""

from registry.broker.celery_config import celery_app

app = celery_app("beat")
