"""Keeps logical replication's publications from gaining a table or a column that their subscribers do not expect.

PostgreSQL replicates no DDL, so a subscriber stops at the first row of a table or a column that it lacks.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import groupby

from msgspec import Struct

from registry.db.database import Transaction
from registry.db.statements import Statements, as_json, comma_separated
from registry.errors import Invalid, Problem, RowmillError
from registry.settings.model import Settings

sql = Statements(__file__)

_SCHEMA = "rowmill"


class WouldBreakSubscribers(RowmillError):
    """Raised inside the transaction that made the change, so that the change is rolled back."""


class Publication(Struct, frozen=True):
    name: str
    # The name as SQL.
    identifier: str
    has_all_tables: bool
    # The schemas that it publishes whole, quoted for SQL.
    schemas: list[str]
    actions: str
    via_root: bool

    def has_schema(self, schema: str) -> bool:
        return self.has_all_tables or schema in self.schemas


class PublishedTable(Struct, frozen=True):
    publication: str
    schema: str
    table: str
    # If so, PostgreSQL refuses updates and deletes in the table.
    lacks_replica_identity: bool


class _Column(Struct, frozen=True):
    """A published column. Every name but the publication's is quoted for SQL."""

    publication: str
    schema: str
    table: str
    name: str
    type: str
    is_key: bool


def every(tx: Transaction) -> list[Publication]:
    return tx.all(Publication, sql("publications"))


def having(tx: Transaction, tables: Sequence[str]) -> list[PublishedTable]:
    """Return an entry for each of these tables and each publication that includes it. The names are quoted."""
    with tx.reading_whole_tables():
        return tx.all(PublishedTable, sql("having"), tables=list(tables))


def idle_slots(tx: Transaction) -> list[str]:
    """Return this database's replication slots for publications that no subscriber is reading."""
    return tx.column(sql("idle_slots"))


def has_new_tables_of_rowmill(tx: Transaction) -> bool:
    """Whether a table that is created in the schema rowmill would be published."""
    return any(publication.has_schema(_SCHEMA) for publication in every(tx))


@contextmanager
def refusing_additions(tx: Transaction, settings: Settings, table: str | None) -> Iterator[None]:
    """Raise WouldBreakSubscribers if the block adds a published table or column.

    `table` is the quoted name of the table to watch, which need not exist yet. None watches the schema rowmill.
    """
    guarded = [publication for publication in every(tx) if publication.name not in settings.accept_new_tables]
    if not guarded:
        yield
        return
    before = _published_columns(tx, guarded, table)
    yield
    known = {(column.publication, column.table, column.name) for column in before}
    after = _published_columns(tx, guarded, table)
    if added := [column for column in after if (column.publication, column.table, column.name) not in known]:
        affected = [
            publication for publication in guarded if any(column.publication == publication.name for column in added)
        ]
        is_new_table = not any(column.table == added[0].table for column in before)
        raise WouldBreakSubscribers(_refusal(tx, settings, affected, added, is_new_table=is_new_table))


def alter_target(tx: Transaction, settings: Settings, target: str, statements: str) -> None:
    """Run the DDL that creates or changes a pipeline's target. Raises Invalid, with the DDL rolled back."""
    try:
        with tx.savepoint(), refusing_additions(tx, settings, target):
            tx.script(statements)
    except WouldBreakSubscribers as refusal:
        raise Invalid([Problem(("target",), str(refusal))]) from None


def _published_columns(tx: Transaction, publications: Sequence[Publication], table: str | None) -> list[_Column]:
    statement = sql("columns")
    with tx.reading_whole_tables():
        return tx.all(_Column, statement, names=[publication.name for publication in publications], table=table)


def _refusal(
    tx: Transaction,
    settings: Settings,
    affected: Sequence[Publication],
    added: Sequence[_Column],
    *,
    is_new_table: bool,
) -> str:
    schema, table = added[0].schema, added[0].table
    columns = next(list(group) for _, group in groupby(added, lambda column: (column.publication, column.table)))
    names = comma_separated(publication.name for publication in affected)
    accepted = [*settings.accept_new_tables, *(publication.name for publication in affected)]
    accepting = (
        f"set accept_new_tables = {as_json(accepted)} in rowmill.toml, or"
        f" ROWMILL_ACCEPT_NEW_TABLES={','.join(accepted)} for one command"
    )
    consequence = f"to the publication {names}, and a subscriber that lacks it would stop. Nothing has changed."
    if schema != _SCHEMA and not is_new_table:
        additions = comma_separated(f"ADD COLUMN {column.name} {column.type}" for column in columns)
        if any(column.is_key for column in columns):
            advice = "It is the table's new primary key. Run this on each subscriber, and make it the key there too:"
        else:
            advice = "Run this on each subscriber, then on the publisher, and try again:"
        return (
            f"this would add a column of {table} {consequence}\n{advice}\n"
            f"  ALTER TABLE {table} {additions};\n"
            f"If the consumer accepts new columns, or has this one already, {accepting}."
        )
    narrowing = "".join(
        f"  {line}\n" for publication in affected for line in _narrowing_statements(tx, publication, schema, table)
    )
    what = "a table or a column of the schema rowmill" if schema == _SCHEMA else f"the table {table}"
    message = (
        f"this would add {what} {consequence}\n"
        "To publish today's tables by name and leave this out, run these as a superuser and try again. Subscribers"
        " carry on, and your own later tables then need ALTER PUBLICATION ... ADD TABLE.\n"
        f"  BEGIN;\n{narrowing}  COMMIT;\n"
        f"If the consumer accepts new tables, or has these already, {accepting}."
    )
    if schema == _SCHEMA:
        return message
    key = comma_separated(column.name for column in columns if column.is_key)
    definitions = [f"{column.name} {column.type}" for column in columns] + ([f"PRIMARY KEY ({key})"] if key else [])
    return (
        f"{message} A subscriber then needs `CREATE TABLE {table} ({comma_separated(definitions)})` beforehand, and"
        " `ALTER SUBSCRIPTION ... REFRESH PUBLICATION` afterwards."
    )


def _narrowing_statements(tx: Transaction, publication: Publication, schema: str, new_table: str) -> list[str]:
    """Return statements that make the publication list its tables by name, without the new one and Rowmill's own."""
    name, only_in = publication.identifier, None if publication.has_all_tables else schema
    with tx.reading_whole_tables():
        tables = comma_separated(tx.column(sql("tables_to_name"), name=publication.name, schema=only_in, new=new_table))
        named_own = comma_separated(tx.column(sql("named_tables_of_rowmill"), name=publication.name))
    if publication.has_all_tables:
        options = f"publish = '{publication.actions}'"
        options += ", publish_via_partition_root = true" if publication.via_root else ""
        return [
            f"DROP PUBLICATION {name};",
            f"CREATE PUBLICATION {name}{f' FOR TABLE {tables}' if tables else ''} WITH ({options});",
        ]
    statements = []
    if schema in publication.schemas:
        statements.append(f"ALTER PUBLICATION {name} DROP TABLES IN SCHEMA {schema};")
    if tables:
        statements.append(f"ALTER PUBLICATION {name} ADD TABLE {tables};")
    if schema == _SCHEMA and named_own:
        statements.append(f"ALTER PUBLICATION {name} DROP TABLE {named_own};")
    return statements
