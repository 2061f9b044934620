"""Tokens and sessions. Both are long random secrets, so storing a plain hash of each is enough."""

import secrets
from datetime import timedelta
from hashlib import sha256
from typing import Literal, NamedTuple

from msgspec import Struct

from registry.db.database import Database, Transaction
from registry.db.expiry import delete_expired
from registry.db.statements import Statements
from registry.errors import Forbidden, Unauthenticated
from registry.state import copies

sql = Statements(__file__)

TokenRole = Literal["viewer", "operator", "reviewer", "admin"]
# The roles whose rights each role has. An operator runs the fleet, and a reviewer reads and corrects rows.
_INCLUDED: dict[TokenRole, set[TokenRole]] = {
    "viewer": {"viewer"},
    "operator": {"viewer", "operator"},
    "reviewer": {"viewer", "reviewer"},
    "admin": {"viewer", "operator", "reviewer", "admin"},
}

SESSION_LIFE = timedelta(hours=12)
TOKEN_ACTOR = "token:"
_UNKNOWN_TOKEN = "this token is unknown or revoked"


class Principal(Struct, frozen=True):
    """Whoever is making a request."""

    actor: str
    role: TokenRole

    def has(self, role: TokenRole) -> bool:
        return role in _INCLUDED[self.role]

    def require(self, role: TokenRole) -> None:
        if not self.has(role):
            raise Forbidden(f"this needs the role {role}, and {self.actor} has the role {self.role}")


def digest(secret: str) -> bytes:
    return sha256(secret.strip().encode(errors="replace")).digest()


def new_secret(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(32)}"


class _Match(NamedTuple):
    token_id: int
    principal: Principal
    is_link: bool


def _authenticate(tx: Transaction, condition: str, secret: str, refusal: str) -> _Match:
    rows = tx.tuples(sql.script("find_token", condition=sql.script(condition)), digest=digest(secret))
    if not rows:
        raise Unauthenticated(refusal)
    token_id, name, role, is_link, should_note_use = rows[0]
    if should_note_use:
        tx.run(sql("note_use"), id=token_id)
    return _Match(token_id, Principal(TOKEN_ACTOR + name, role), is_link)


def by_token(db: Database, token: str) -> Principal:
    with db.transaction() as tx:
        return _authenticate(tx, "by_token", token, _UNKNOWN_TOKEN).principal


def by_session(db: Database, session: str) -> Principal:
    with db.transaction() as tx:
        return _authenticate(tx, "by_session", session, "this session has ended; sign in again").principal


def add_token(tx: Transaction, actor: str, name: str, role: TokenRole, *, is_link: bool) -> str | None:
    """Create a token and return its secret, or None if the name is taken."""
    secret = new_secret("rm")
    copies.require_separate(tx)
    is_added = tx.run(sql("add_token"), name=name, role=role, digest=digest(secret), is_link=is_link, actor=actor)
    return secret if is_added else None


def revoke_token(tx: Transaction, name: str) -> int | None:
    """Revoke a token, and with it its sessions. Returns its id, or None if no token in use has the name."""
    token_id: int | None = tx.value(sql("revoke_token"), name=name)
    return token_id


def delete_link_token(tx: Transaction, name: str) -> None:
    tx.run(sql("delete_link_token"), name=name)


def sign_in(db: Database, token: str, *, by_link: bool = False) -> str:
    """Open a session and return its secret. The session ends when its token is revoked, at the latest."""
    session = new_secret("rms")
    with db.transaction() as tx:
        token_id, _, is_link = _authenticate(tx, "by_token", token, _UNKNOWN_TOKEN)
        if by_link and not is_link:
            raise Unauthenticated(
                "a token does not belong in an address, which browsers and proxies keep; paste it here"
            )
        tx.run(sql("open_session"), digest=digest(session), id=token_id, life=SESSION_LIFE)
    return session


def expire_sessions(tx: Transaction) -> int:
    return delete_expired(tx, "sessions", "expires_at", timedelta(0))


def sign_out(db: Database, session: str) -> None:
    with db.transaction() as tx:
        tx.run(sql("close_session"), digest=digest(session))


def revoked_author(tx: Transaction, pipeline_id: int, generation: int | None) -> str | None:
    """Return why a job may not run, if the token that saved it has been revoked. A job runs as its author."""
    author = tx.value(sql("revoked_author"), id=pipeline_id, generation=generation, prefix=TOKEN_ACTOR)
    return author and f"it runs as {author}, which has been revoked; apply it again to take it over"
