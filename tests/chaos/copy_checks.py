"""Child tables and written-back columns follow their targets, and never show what a target did not hold."""

from contextlib import suppress

import psycopg

from registry.operations.verify import verify
from tests.chaos.pipelines import CHILD_TABLE, COPIED
from tests.chaos.sql_pipelines import WRITTEN_BACK
from tests.chaos.verdicts import Verdict, listed

# The source's column that each pipeline writes back. Both should hold the row's body.
_COLUMNS = {COPIED: "echo", WRITTEN_BACK: "copy"}

_ITEMS = f"""
SELECT id, position::int, item ->> 'echo', (item ->> 'rank')::int
FROM {COPIED}_target, jsonb_array_elements({CHILD_TABLE}) WITH ORDINALITY AS items (item, position)
"""
_CHILD_ROWS = f"SELECT id, position, echo, rank FROM {CHILD_TABLE}"
_STRAY_ITEMS = f"({_ITEMS} EXCEPT {_CHILD_ROWS}) UNION ALL ({_CHILD_ROWS} EXCEPT {_ITEMS})"

_WITNESS = """
CREATE TABLE wrong_copies (id bigint, body text, became text);
CREATE FUNCTION witness_copy() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO public.wrong_copies SELECT NEW.id, NEW.body, became
    FROM (VALUES (OLD.echo, NEW.echo), (OLD.copy, NEW.copy)) AS copies (was, became)
    WHERE became IS DISTINCT FROM was AND became <> NEW.body;
    RETURN NULL;
END $$;
CREATE TRIGGER witness_copy AFTER UPDATE OF echo, copy ON messages FOR EACH ROW EXECUTE FUNCTION witness_copy()
"""


class Copies:
    def __init__(self, site):
        self._site = site
        self._snapshots, self._strays = 0, []
        site.sql(_WITNESS)

    def watch(self, stopping):
        """A child table is written with its parent, so they agree in every snapshot."""
        while not stopping.wait(1):
            with suppress(psycopg.OperationalError), self._site.connect(autocommit=True) as session:
                self._strays += session.execute(_STRAY_ITEMS).fetchall()
                self._snapshots += 1

    def verdicts(self):
        """To be judged at rest, with no dead letter left."""
        site = self._site
        children = site.value(f"SELECT count(*) FROM {CHILD_TABLE}")
        problems = [f"{row} is on one side only" for row in self._strays + site.sql(_STRAY_ITEMS)]
        problems += [] if children and self._snapshots else ["no child row was compared"]
        figures = f"{children:,} rows, {self._snapshots} snapshots"
        yield Verdict("a child table equals its parent's lists in every snapshot", figures, problems)

        copied, problems = {}, []
        for name, column in _COLUMNS.items():
            copied[name] = site.value(f"SELECT count({column}) FROM messages")
            # A row that takes a new key, and never gets a result under it, keeps the value that it brought along.
            differing = site.sql(
                f"SELECT id, m.{column}, t.{column} FROM messages m LEFT JOIN {name}_target t USING (id)"
                f" WHERE m.{column} IS DISTINCT FROM t.{column}"
                f" AND (t.id IS NOT NULL OR split_part(m.{column}, ' ', 2) = m.id::text)"
            )
            problems += [f"{name} left {held!r} for {result!r} at {key}" for key, held, result in differing]
            problems += [f"verify finds {each} in {name}" for each in verify(site.db, "chaos", name).examples]
            problems += [] if copied[name] else [f"{name} wrote nothing back"]
        yield Verdict("every result is written back, and no other", listed(copied), problems)

        problems = [f"{key} got {became!r} beside {body!r}" for key, body, became in site.sql("TABLE wrong_copies")]
        yield Verdict("nothing was written back over a newer edit", f"{sum(copied.values()):,} rows", problems)
