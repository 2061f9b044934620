"""SQL scripts, the statements of rollups, and expressions."""

from contextlib import suppress
from pathlib import Path

from registry.languages.sql import expressions, insert_select, lexing, scripts, selects
from registry.languages.sql.lexing import TextError

EXAMPLES = [
    "CREATE OR REFRESH TABLE r.a KEY (id, \"B\") KEEP ROWS AS SELECT id, 'x;' /* ; */ FROM public.t JOIN u USING (id);",
    "CREATE OR REFRESH SOURCE VIEW v FROM shop AS SELECT $q$;$q$, E'\\'' -- ;\n;CREATE OR REFRESH TABLE b AS TABLE v;",
    "CREATE OR REFRESH TABLE a AS SELECT 1 FROM t;\n",
    "WITH RECURSIVE w(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM w) SELECT s.t.a FROM w, s.t, LATERAL f(t.a) x",
    "WITH d AS (DELETE FROM a RETURNING *) UPDATE s.b SET (x, y) = (1, 2), z[1] = 3 FROM d WHERE d.id = b.id",
    "MERGE INTO a USING b ON a.id = b.id WHEN MATCHED THEN UPDATE SET n = 1 WHEN NOT MATCHED THEN INSERT VALUES (1)",
    "INSERT INTO a (id) VALUES (1) ON CONFLICT (id) DO UPDATE SET n = excluded.n",
    "INSERT INTO s.totals (day, n, usd) SELECT date_trunc('day', o.at) AS d, count(o.*), sum(usd) FILTER (WHERE paid)"
    " FROM orders o LEFT JOIN c ON c.id = o.c JOIN e USING (k) WHERE usd > 0 GROUP BY (1) HAVING count(*) > 1",
    "INSERT INTO t (k, m) (SELECT k, percentile_cont(0.5) WITHIN GROUP (ORDER BY n) FROM a, b GROUP BY k)",
    "CASE WHEN a IS NOT NULL AND b IN (1, -2) THEN doc ->> 'k' ELSE CAST(n AS numeric(5, 2))::text || E'\\n' END",
    "at AT TIME ZONE 'UTC' > DATE '2025-01-31' - INTERVAL '1 day' OR tags[1] NOT LIKE ANY (ARRAY['a%'])",
    'extract(year FROM at) BETWEEN 1 AND 2 AND substring(a FROM 1 FOR 2) ~* trim(BOTH \'x\' FROM "B") COLLATE "C"',
    *(path.read_text() for path in sorted(Path(__file__).parents[3].glob("examples/reports/models/*.sql"))),
]
_KEYWORDS = "SELECT FROM AS ON NOT IS IN ALL ONLY TABLE VALUES WITH UNION JOIN OVER DISTINCT INTERVAL ARRAY ROW SET BY"
WORDS = [
    *(f" {word} " for word in _KEYWORDS.split()),
    *("--", "/*", "*/", "$$", "$1", "E'", "U&'", "''", '""', "::", "->", "#>", "<<=", "()", "(a)", ".*", "f(", "a.b."),
]


def check(text: str, folder: Path) -> None:
    with suppress(TextError):
        assert "".join(piece.text for piece in lexing.pieces(text)) == text
    bodies = []
    with suppress(TextError):
        bodies = [definition.body for definition in scripts.definitions(text, lambda _: lexing.POSTGRESQL)]
    for statement in bodies[:3] or [text]:
        _check_statement(statement)
    with suppress(ValueError):
        insert_select.parse_statement(text)
    with suppress(ValueError):
        expressions.written(expressions.parse_expression(text))


def _check_statement(text: str) -> None:
    """Each table is found where the text names it, since that part of the text is replaced."""
    try:
        select = selects.parsed(text, (), 1, may_write=True)
    except TextError:
        return
    selects.alterations(text)
    for table, start, end, place in select.mentions:
        name = table.schema if place == "qualifier" else table.name
        assert not name.isalnum() or name.lower() in text[start:end].lower(), (table, text[start:end])
