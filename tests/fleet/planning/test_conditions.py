"""A condition means what PostgreSQL would make of it, and reaches nothing but its row."""

import re
from pathlib import Path

import pytest

from registry.db.catalog import Catalog
from registry.db.names import TableName
from registry.languages.sql.expressions import parse_condition
from registry.planning.expressions import compile_condition
from registry.planning.scope import Scope
from registry.planning.tables import resolve

CONDITIONS = Path(__file__).with_name("conditions.sql").read_text("utf-8").splitlines()[1:]
THINGS = r"""
CREATE TYPE pair AS (x int, y int);
CREATE TYPE urgency AS ENUM ('now', 'later');
CREATE FUNCTION is_odd(n int) RETURNS boolean IMMUTABLE RETURN n % 2 = 1;
CREATE FUNCTION "isEven"(n int) RETURNS boolean IMMUTABLE RETURN n % 2 = 0;
CREATE FUNCTION is_listed(n int) RETURNS boolean STABLE RETURN true;
CREATE FUNCTION is_above(a int, b int) RETURNS boolean VOLATILE RETURN a > b + random();
CREATE OPERATOR >>> (FUNCTION = is_above, LEFTARG = int, RIGHTARG = int);
CREATE FUNCTION to_char(flag boolean) RETURNS text STABLE RETURN current_user::text;
CREATE FUNCTION abs(flag boolean) RETURNS int STABLE RETURN 1;
CREATE FUNCTION rank_of(urgency) RETURNS int STABLE RETURN 1;
CREATE CAST (urgency AS int) WITH FUNCTION rank_of;
CREATE TABLE things (
    id int PRIMARY KEY, body text, n int, price numeric, flag boolean, doc jsonb, tags text[], at timestamptz,
    address inet, pair pair, "Mixed Case" int, text text, date date, "user" text, urgency urgency
);
INSERT INTO things VALUES
    (1, 'Refund 50% now', 1, 10.25, true,
     '{"kind": "bug", "n": 2, "a": {"b": 1}, "list": [1, 2], "0": "zero", "a.b": "dotted", "it''s": "quoted",
       "two words": "spaced"}',
     '{a,b}', '2024-01-31 23:30Z', '10.1.1.1', '(1,)', 1, 'a', '2024-01-01', 'ann', 'now'),
    (2, 'it''s', 7, 3, false, '{"n": 1}', '{}', '2024-06-15 12:00Z', '192.168.0.1', '(2,2)', 2, 'b', '2024-06-01',
     'bob', 'later');
INSERT INTO things VALUES (3, E'a\nb\\c', -3, 100, NULL, '[]', '{b}', '2025-01-01'),
    (4, 'café', 2, 1, true, '{}', '{z}', NULL), (5, '', 0, 1, true, NULL, NULL, NULL);
INSERT INTO things VALUES (6);
"""


@pytest.fixture(scope="module")
def compiled(shared_site):
    shared_site.sql(THINGS)

    def compiled(text):
        with shared_site.db.transaction() as tx:
            catalog = Catalog(tx)
            tables = resolve(catalog, TableName(None, "things"), TableName(None, "results"), by_cursor=False)
            return compile_condition(text, Scope(catalog, tables, []))

    return compiled


@pytest.mark.parametrize("text", CONDITIONS)
def test_compiling_keeps_the_meaning(shared_site, compiled, text):
    as_compiled = shared_site.sql(f"SELECT {compiled(text).sql} FROM things s ORDER BY id")
    assert as_compiled == shared_site.sql(f"SELECT ({text.rstrip(';')}\n) FROM things ORDER BY id")


def test_the_columns_that_are_read_are_known(compiled):
    condition = compiled("""lower(BODY) = doc ->> text AND tags[n] = 'id' AND things."Mixed Case" = (pair).x""")
    assert set(condition.columns) == {"body", "doc", "text", "tags", "n", "Mixed Case", "pair"}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("n IN (SELECT 1)", "may not hold a subquery"),
        ("EXISTS (SELECT FROM things)", "may not hold a subquery"),
        ("n = ANY(ARRAY(SELECT 1))", "may not hold a subquery"),
        ("n IN (TABLE things)", "may not hold a subquery"),
        ("DELETE FROM things", "may not hold a subquery"),
        ("true; DROP TABLE things", "should be one SQL condition"),
        ("COMMIT", "should be one SQL condition"),
        ("-- nothing", "should be one SQL condition"),
        ("n = $1", "should be one SQL condition"),
        ("n = 1) OR (true", "is not valid SQL near ')'"),
        ("WHERE n = 1", "is not valid SQL near 'WHERE'"),
        ("body = 'open", "a quote or comment is left open"),
        ("at > NOW() - interval '1 day'", "may not read the clock"),
        ("date = current_date", "may not read the clock"),
        ("body = current_user", "belongs to a session"),
        pytest.param("NOT " * 2000 + "true", "nests too deeply", id="deep"),
        pytest.param("x" * 20_001, "is longer than 20,000 characters", id="long"),
    ],
)
def test_this_is_refused_with_no_database(text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        parse_condition(text)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("bdy = ''", "has no column 'bdy'; did you mean 'body'?"),
        ('body = "spam"', "text goes in straight single quotes"),
        ("others.n = 1", "reads others.n, which is no column of public.things"),
        ("things IS NULL", "has no column 'things'"),
        ("n", "must be type boolean"),
        ("body > 1", "operator does not exist"),
        ("at > 'soon'", "invalid input syntax"),
        ("nope(n)", "does not exist"),
        ("count(*) > 1", "aggregate functions are not allowed"),
        ("random() < 0.5", "may not call random()"),
        ("pg_catalog.random() < 0.5", "may not call random()"),
        ("current_setting('role') = ''", "may not call current_setting()"),
        ("is_listed(n)", "may not call is_listed()"),
        ("('session_authorization'::text).current_setting = ''", "may not call current_setting()"),
        ("(n).is_listed", "may not call is_listed()"),
        ("n OPERATOR(public.>>>) 1", "may not use the operator >>>"),
        ("urgency::int = 1", "may not call rank_of()"),
        ("to_char(flag) = ''", "may not call to_char()"),
        ("abs(flag) = 1", "may not call abs()"),
        ("n::regrole::text = ''", "may not use the type regrole"),
        ("age(at) > '1 day'", "may not call age()"),
        ("at > 'yesterday'", "may not read the clock"),
        ("urgency = 'now' AND at > 'Today 10:00'::timestamptz", "may not read the clock"),
        ("date = date($$now$$)", "may not read the clock"),
    ],
)
def test_this_is_refused_by_the_catalog(compiled, text, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        compiled(text)
