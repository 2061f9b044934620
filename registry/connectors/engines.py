"""Opens connections to other databases through SQLAlchemy, which is imported only then because it is slow to load."""

from collections.abc import Mapping
from typing import Any


def connect(driver: str, url_parts: Mapping[str, Any], arguments: Mapping[str, Any], **engine_options: Any) -> Any:
    """Open a connection of the driver's own, which the caller must close. Raises the driver's errors.

    `driver` is SQLAlchemy's name for it, and `url_parts` are arguments of `URL.create`. `arguments` reach the driver
    unchanged, and override what SQLAlchemy would pass.
    """
    from sqlalchemy import URL, NullPool, create_engine
    from sqlalchemy.exc import DBAPIError

    # Nothing is pooled: a run holds one transaction for the connection's life, and leaves its settings behind.
    engine = create_engine(
        URL.create(driver, **url_parts), poolclass=NullPool, connect_args=dict(arguments), **engine_options
    )
    try:
        proxy = engine.raw_connection()
    except DBAPIError as error:
        # SQLAlchemy wraps the errors of the queries with which it inspects a new connection.
        raise error.orig or error from None
    connection = proxy.driver_connection
    # Otherwise SQLAlchemy would close the connection when the proxy is garbage collected.
    proxy.detach()
    return connection
