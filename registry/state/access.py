"""Who is asking. Tokens and sessions are long random secrets, so a plain hash is all that needs storing."""

import secrets
from datetime import timedelta
from hashlib import sha256
from typing import Literal, get_args

from msgspec import Struct

from registry.db.database import Database, Transaction
from registry.db.statements import Statements
from registry.errors import Forbidden, Unauthenticated

sql = Statements(__file__)

# Each may do all that the one before it may.
TokenRole = Literal["viewer", "operator", "admin"]

SESSION_LIFE = timedelta(hours=12)
TOKEN_ACTOR = "token:"


class Principal(Struct, frozen=True):
    actor: str
    role: TokenRole

    def has(self, role: TokenRole) -> bool:
        return get_args(TokenRole).index(self.role) >= get_args(TokenRole).index(role)

    def require(self, role: TokenRole) -> None:
        if not self.has(role):
            raise Forbidden(f"this needs the role {role}, and {self.actor} has the role {self.role}")


def digest(secret: str) -> bytes:
    return sha256(secret.strip().encode(errors="replace")).digest()


def new_secret(prefix: str) -> str:
    return f"{prefix}_{secrets.token_hex(32)}"


def _found(tx: Transaction, statement: str, secret: str, refusal: str) -> tuple[int, Principal, bool]:
    for token_id, name, role, is_link, is_due in tx.tuples(
        sql.script("found", chosen=sql.script(statement)), digest=digest(secret)
    ):
        if is_due:
            tx.run(sql("note_use"), id=token_id)
        return token_id, Principal(TOKEN_ACTOR + name, role), is_link
    raise Unauthenticated(refusal)


def by_token(db: Database, token: str) -> Principal:
    with db.transaction() as tx:
        return _found(tx, "by_token", token, "this token is unknown or revoked")[1]


def by_session(db: Database, session: str) -> Principal:
    with db.transaction() as tx:
        return _found(tx, "by_session", session, "this session has ended; sign in again")[1]


def sign_in(db: Database, token: str, *, by_link: bool = False) -> str:
    """A session, which ends with its token at the latest."""
    session = new_secret("rms")
    with db.transaction() as tx:
        token_id, _, is_link = _found(tx, "by_token", token, "this token is unknown or revoked")
        if by_link and not is_link:
            raise Unauthenticated(
                "a token does not belong in an address, which browsers and proxies keep; paste it here"
            )
        tx.run(sql("open_session"), digest=digest(session), id=token_id, life=SESSION_LIFE)
    return session


def sign_out(db: Database, session: str) -> None:
    with db.transaction() as tx:
        tx.run(sql("close_session"), digest=digest(session))


def revoked_author(tx: Transaction, pipeline_id: int, generation: int | None) -> str | None:
    """A job runs as whoever saved it. This says why it may not, once that token is gone."""
    author = tx.value(sql("lapsed_author"), id=pipeline_id, generation=generation, prefix=TOKEN_ACTOR)
    return author and f"it runs as {author}, which has been revoked; apply it again to take it over"
