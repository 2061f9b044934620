"""The console's address, for the links in notifications and for `{{ run.url }}`."""

from registry.db.database import Transaction
from registry.settings.model import Settings

DEFAULT_URL = "http://127.0.0.1:8080"


def local_url(host: str, port: int) -> str:
    """Return the address at which this machine reaches a server that listens on the host and port."""
    host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def note_served(tx: Transaction, url: str) -> None:
    statement = (
        "INSERT INTO rowmill.console (url) VALUES (%(url)s) ON CONFLICT (is_the_one) DO UPDATE SET url = %(url)s"
    )
    tx.run(statement, url=url)


def url(tx: Transaction, settings: Settings) -> str:
    """Return the setting `public_url`, or else the address that `rowmill serve` listens on, with no final slash."""
    return (settings.public_url or tx.value("SELECT url FROM rowmill.console") or DEFAULT_URL).rstrip("/")
