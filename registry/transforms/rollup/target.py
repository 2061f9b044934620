"""A rollup's target: its key, and the statements that create the table or replace that key."""

from registry.db.catalog import Catalog, CatalogType
from registry.db.database import Transaction
from registry.db.names import TableName
from registry.db.statements import comma_separated, escape_percent, quoted
from registry.errors import Problem
from registry.planning import targets
from registry.planning.scope import Scope
from registry.planning.tables import Tables, unique_keys
from registry.plans.plan import Plan
from registry.plans.recipes import Rollup
from registry.plans.target_names import key_index

# The primary key of a rollup whose keys can be NULL. Logical replication and downstream pipelines both need one.
SURROGATE = "_id"
_SURROGATE_COLUMN = f"{SURROGATE} bigint PRIMARY KEY GENERATED ALWAYS AS IDENTITY"


def measure_type(scope: Scope, column: str, natural: CatalogType) -> CatalogType:
    """The type of a measure's column. Raises ValueError if an integer column that Rowmill created would round it."""
    type_ = targets.derived_type(scope, column, natural)
    if _is_created(scope.tables) and type_.base in targets.INTEGER_TYPES and natural.base not in targets.INTEGER_TYPES:
        raise ValueError(targets.needs_altering(scope.tables.target_name.sql, column, type_.sql, natural.stored))
    return type_


def problems(scope: Scope, plan: Plan) -> list[Problem]:
    """What in an existing target would refuse every group."""
    tables, keys = scope.tables, set(plan.target_key)
    # Nobody could have indexed a key that only Rowmill names, so the first rebuild does.
    has_hidden_key = any(key.startswith("_") for key in keys)
    if tables.target and not (_is_created(tables) or has_hidden_key) and keys not in unique_keys(tables.target):
        message = (
            f"the keys ({', '.join(sorted(keys))}) must be those of a primary key or unique index of"
            f" {tables.target_name}"
        )
        return [Problem(("group_by",), message)]
    if has_hidden_key and _has_foreign_rows(scope):
        message = (
            f"{tables.target_name} holds rows that Rowmill did not write, and the rollup's keys are not among their"
            " columns, so they cannot be adopted; empty the table"
        )
        return [Problem(("target",), message)]
    # `replace_key` drops NOT NULL from the columns of an earlier key.
    return targets.column_problems(scope, plan, exempt=_created_key(tables))


def _has_foreign_rows(scope: Scope) -> bool:
    """Whether a target that no rollup has used yet holds rows."""
    target = scope.tables.target
    if target is None or "_state" in target.attributes:
        return False
    return bool(scope.catalog.tx.value(escape_percent(f"SELECT EXISTS (SELECT FROM {target.name.sql})")))


def create_table(name: str, rollup: Rollup, columns: dict[str, str]) -> str:
    definitions = comma_separated(targets.column_definitions(columns))
    if any(key.is_nullable for key in rollup.keys):
        return f"CREATE TABLE {name} ({definitions}, {_SURROGATE_COLUMN})"
    keys = comma_separated(map(quoted, rollup.own_key))
    return f"CREATE TABLE {name} ({definitions}, CONSTRAINT {quoted(key_index(name))} PRIMARY KEY ({keys}))"


def replace_key(tables: Tables, rollup: Rollup) -> list[str]:
    """The statements that drop a key which no longer fits the rollup.

    The old rows stay until a rebuild replaces them, so the index on the new key is left to that rebuild.
    """
    target, old_key = tables.target, _created_key(tables)
    if not target or not old_key:
        return []
    has_id, name = SURROGATE in target.attributes, target.name.sql
    # Otherwise the index is a plain one that a rebuild has made.
    is_primary = not has_id and all(target.attributes[column].not_null for column in old_key)
    if set(old_key) == set(rollup.own_key) and not (is_primary and any(key.is_nullable for key in rollup.keys)):
        return []
    index = quoted(key_index(name))
    if not is_primary:
        return [f"DROP INDEX {quoted(target.facts.schema)}.{index}"]
    nullable = comma_separated(f"ALTER {quoted(column)} DROP NOT NULL" for column in old_key)
    return [
        f"ALTER TABLE {name} DROP CONSTRAINT {index}",
        f"ALTER TABLE {name} {nullable}, ADD COLUMN {_SURROGATE_COLUMN}",
    ]


def has_surrogate(tx: Transaction, name: str) -> bool:
    table = Catalog(tx).table(TableName.parse(name))
    return table is not None and SURROGATE in table.attributes


def _created_key(tables: Tables) -> list[str]:
    """The columns of the key index that Rowmill created, if there is one."""
    indexes = tables.target.indexes if tables.target else []
    return next((index.columns for index in indexes if index.name == key_index(tables.target_name.sql)), [])


def _is_created(tables: Tables) -> bool:
    """Whether Rowmill created the target, for a rollup."""
    return bool(tables.target and (_created_key(tables) or {SURROGATE, "_state"} <= tables.target.attributes.keys()))
