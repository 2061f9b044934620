"""A few rows of a table that no pipeline needs to read yet."""

from registry.db.database import Database
from registry.db.names import TableName
from registry.db.statements import comma_separated, escape_percent, quoted
from registry.errors import NotFound, suggest
from registry.kinds.follow import dry_run
from registry.kinds.outlines import Sample
from registry.operations import browsing
from registry.transforms.previews import MAX_VALUE_BYTES, SAMPLE_ROWS


def first_rows(db: Database, table: str) -> Sample:
    """Return five rows of one of the tables that `tables` lists. Values are text, and long ones end in an ellipsis."""
    known = {each.name: each.columns for each in browsing.tables(db)}
    if table not in known:
        raise NotFound(f"there is no table {table!r:.130} that this role may read{suggest(table, known)}")
    texts = comma_separated(f"left({quoted(column)}::text, {MAX_VALUE_BYTES + 1})" for column in known[table])
    with dry_run.reading(db) as tx:
        dry_run.forbid_writes(tx)
        rows = tx.tuples(escape_percent(f"SELECT {texts} FROM {TableName.parse(table).sql} LIMIT {SAMPLE_ROWS}"))
    return Sample(table, "table", known[table], [list(map(_shortened, row)) for row in rows], is_partial=False)


def _shortened(text: str | None) -> str | None:
    return f"{text[:MAX_VALUE_BYTES]}…" if text and len(text) > MAX_VALUE_BYTES else text
