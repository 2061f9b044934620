"""Making, listing and revoking tokens."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime

import psycopg
from msgspec import Struct

from registry.db.database import Database, Transaction
from registry.errors import BadUsage, NotFound, RowmillError, suggest
from registry.state import access, audit
from registry.state.access import TokenRole

_LINK = "local"


class Token(Struct, frozen=True):
    name: str
    role: TokenRole
    created_at: datetime
    created_by: str
    # To the minute.
    last_used_at: datetime | None


class NewToken(Struct, frozen=True):
    name: str
    role: TokenRole
    token: str


def create(db: Database, actor: str, name: str, role: TokenRole) -> NewToken:
    """Create a token. Its secret is shown only this once."""
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_.@-]{0,99}", name):
        raise BadUsage("a token's name should be up to 100 letters, digits, _, ., @ or -")
    with db.transaction() as tx:
        token = _insert(tx, actor, name, role, is_link=False)
        audit.record(tx, actor, None, "create token", token=name, role=role)
    return NewToken(name, role, token)


def _insert(tx: Transaction, actor: str, name: str, role: TokenRole, *, is_link: bool) -> str:
    token = access.add_token(tx, actor, name, role, is_link=is_link)
    if token is None:
        raise RowmillError(f"there is a token named {name} already; `rowmill token revoke {name}` ends it")
    return token


def every(db: Database) -> list[Token]:
    """List the tokens that have not been revoked."""
    with db.transaction() as tx:
        return tx.all(Token, "SELECT * FROM rowmill.tokens WHERE revoked_at IS NULL ORDER BY name")


def revoke(db: Database, actor: str, name: str) -> Token:
    """Revoke a token, and end the sessions that it opened."""
    with db.transaction() as tx:
        if token_id := access.revoke_token(tx, name):
            audit.record(tx, actor, None, "revoke token", token=name)
            return tx.one(Token, "SELECT * FROM rowmill.tokens WHERE id = %(id)s", id=token_id)
    raise NotFound(f"no token is named {name!r}{suggest(name, [token.name for token in every(db)])}")


@contextmanager
def for_link(db: Database, actor: str) -> Iterator[str]:
    """Yield an admin token for the local sign-in link, and delete it when the block ends.

    A token that a killed process left behind is deleted too.
    """
    name = f"{_LINK} {actor}"
    with db.transaction() as tx:
        access.delete_link_token(tx, name)
        token = _insert(tx, actor, name, "admin", is_link=True)
    try:
        yield token
    finally:
        with suppress(psycopg.Error, RowmillError), db.transaction() as tx:
            access.delete_link_token(tx, name)
