"""The session settings that a capture function must pin, so that a writer's own settings cannot change what is logged.

Each setting slows every write to the source a little, so a function pins only the settings that its columns' types
need.
"""

from registry.db.database import Transaction
from registry.db.statements import Statements
from registry.plans.images import Watched

sql = Statements(__file__)

_FLOATS = {"extra_float_digits": "1"}
_DATES = {"DateStyle": "ISO"}
_ZONE = {"TimeZone": "UTC"}
_INTERVALS = {"IntervalStyle": "postgres"}
_BYTES = {"bytea_output": "hex"}
# The text of any other type may depend on all of these.
_FOR_AN_UNKNOWN_TYPE = _FLOATS | _DATES | _ZONE | _INTERVALS | _BYTES

_NEEDING_NONE = """int2 int4 int8 oid numeric text varchar bpchar char name citext uuid bool time timetz inet cidr
    macaddr macaddr8 ltree json jsonb bit varbit tsvector hstore""".split()  # noqa: SIM905
_BY_TYPE: dict[str, dict[str, str]] = {name: {} for name in _NEEDING_NONE} | {
    "float4": _FLOATS,
    "float8": _FLOATS,
    "date": _DATES,
    "timestamp": _DATES,
    "timestamptz": _DATES | _ZONE,
    "interval": _INTERVALS,
    "bytea": _BYTES,
}
# These types read back from JSON with the same value under any settings. Only their spelling may differ.
_EXACT_IN_JSON = ("date", "timestamp", "timestamptz", "bytea")


def needed(tx: Transaction, table: str, columns: Watched, *, spelling_matters: bool) -> dict[str, str]:
    """Return the settings that logging these columns needs.

    Pass `spelling_matters` if the logged values are used as text, and are not cast back to their types.
    """
    settings: dict[str, str] = {}
    for column, type_name, is_nested in tx.tuples(sql("plain_types"), table=table, columns=list(columns)):
        if type_name in _EXACT_IN_JSON and not (columns[column] or is_nested or spelling_matters):
            continue
        if type_name == "money":
            # The fleet reads the log under its own locale.
            settings["lc_monetary"] = tx.value("SHOW lc_monetary")
        elif type_name.startswith("reg"):
            settings["search_path"] = "pg_catalog"
        else:
            settings |= _BY_TYPE.get(type_name, _FOR_AN_UNKNOWN_TYPE)
    return dict(sorted(settings.items()))
