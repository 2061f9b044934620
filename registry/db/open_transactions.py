"""SQL that tells whether all transactions that were open on a PostgreSQL server at an earlier moment have ended."""

from registry.db.statements import Statements

sql = Statements(__file__)


def moment() -> str:
    """A select list that identifies the present moment, to be stored as `candidate_at` and `candidate_xid`."""
    return sql.script("moment")


def have_ended() -> str:
    """A condition that is true once the transactions that were open at `candidate_at` and `candidate_xid` are over."""
    return sql.script("have_ended")
