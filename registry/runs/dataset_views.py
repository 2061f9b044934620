"""Datasets while a publication has the schema rowmill, where a new table would stop the subscribers.

Their rows are kept in one table that subscribers have already, and each dataset is a view of its part of that table.
"""

from registry.db.database import Transaction
from registry.db.statements import Statements, comma_separated, literal

sql = Statements(__file__)


def replace_with_view(tx: Transaction, dataset_id: int, table: str) -> None:
    """Replace an unlogged table, which no publication has, with a view of the same rows, types and comments."""
    columns = tx.tuples(sql("columns"), table=table)
    texts = comma_separated(f"{name}::text" for name, _, _ in columns)
    values = comma_separated(f"texts[{n}]::{type_} AS {name}" for n, (name, type_, _) in enumerate(columns, 1))
    statements = [sql.script("create_view", table=table, values=values, id=str(dataset_id))]
    statements += [f"COMMENT ON COLUMN {table}.{name} IS {literal(text)}" for name, _, text in columns if text]
    tx.script(";".join([sql.script("move_rows", table=table, id=str(dataset_id), texts=texts), *statements]))
    tx.run(sql("note_definition"), id=dataset_id, definition=";".join(statements))
