"""Copying outputs to the source's own columns."""

import pytest

from registry.errors import RowmillError
from registry.operations import control, correcting, dead_letters, diffing, overview
from registry.operations.verify import verify
from tests.harness import until

COLUMNS = "id bigint PRIMARY KEY, body text, note text, echo text, touched int NOT NULL DEFAULT 0"
IN_SQL = {"type": "sql", "model": None, "prompt": None, "outputs": [{"column": "echo", "expression": "body"}]}
BOTH = pytest.mark.parametrize("transform", [{}, IN_SQL], ids=["model", "sql"])


def writing_back(site, rows=10, columns=COLUMNS, **fields):
    return site.pipe(rows, columns=columns, write_back=["echo"], **fields)


def wrong_rows(pipe):
    return pipe.sql("SELECT id, echo FROM {source} WHERE echo IS DISTINCT FROM body ORDER BY 1")


def before_each_update(pipe, statement):
    pipe.sql(f"""
        CREATE FUNCTION {{source}}_touch() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statement}; RETURN NEW; END $$;
        CREATE TRIGGER touch BEFORE UPDATE ON {{source}} FOR EACH ROW EXECUTE FUNCTION {{source}}_touch()
    """)


@BOTH
def test_outputs_reach_the_source_once(fleet, transform):
    pipe = writing_back(fleet, 250, transform=transform, filter="note IS NULL")
    before_each_update(pipe, "NEW.touched = OLD.touched + 1")
    assert wrong_rows(pipe.run()) == []
    assert pipe.sql("SELECT DISTINCT touched FROM {source}") == [(1,)]
    assert pipe.status.progress.state == "up_to_date"

    pipe.sql("UPDATE {source} SET body = 'edited' WHERE id = 1; UPDATE {source} SET note = 'hidden' WHERE id = 2")
    # An ORM that saves a whole row puts back the value that it had loaded.
    pipe.sql("UPDATE {source} SET echo = NULL WHERE id = 3")
    pipe.sql("INSERT INTO {source} VALUES (999, 'never asked', 'hidden', 'its own')")
    assert wrong_rows(pipe.wait()) == [(2, None), (999, "its own")]
    assert pipe.calls == (0 if transform else 251)
    assert verify(pipe.db, "test", pipe.name).differences == 0


@pytest.mark.system
def test_an_answer_is_not_copied_over_a_newer_edit(fleet):
    pipe = writing_back(fleet, 1)
    pipe.behave({"contains": "row 1", "fault": "hold"}, {"contains": "newer", "fault": "garbled"})
    pipe.apply()
    until(lambda: pipe.calls == 1)
    pipe.sql("UPDATE {source} SET body = 'newer'")
    pipe.release()
    assert len(pipe.wait().letters) == 1
    assert pipe.written == {1: "row 1"}
    assert pipe.sql("SELECT echo FROM {source}") == [(None,)]


@pytest.mark.system
@BOTH
def test_a_locked_row_is_left_for_later_and_its_edit_wins(fleet, transform):
    pipe = writing_back(fleet, transform=transform)
    pipe.sql("CREATE TABLE {source}_seen (body text, echo text)")
    before_each_update(pipe, "INSERT INTO {source}_seen SELECT NEW.body, NEW.echo WHERE NEW.echo <> NEW.body")
    with fleet.connect() as application:
        application.execute(pipe.fill("SELECT FROM {source} WHERE id = 1 FOR UPDATE"))
        pipe.apply()
        until(lambda: wrong_rows(pipe) == [(1, None)])
        assert (pipe.status.progress.state, pipe.status.queue.awaiting_write) == ("catching_up", 1)
        application.execute(pipe.fill("UPDATE {source} SET body = 'newer' WHERE id = 1"))
    assert wrong_rows(pipe.wait()) == []
    assert pipe.sql("TABLE {source}_seen") == []


@pytest.mark.system
def test_a_column_with_other_data_must_be_adopted(fleet):
    pipe = writing_back(fleet, columns=COLUMNS + ", digest varchar(40) NOT NULL DEFAULT ''", filter="id > 1")
    pipe.sql("UPDATE {source} SET echo = 'typed in' WHERE id < 3")
    with pytest.raises(RowmillError, match=r"write_back\[0\]: the column 'echo' of .* holds data .* --adopt"):
        pipe.apply()
    pipe.apply(adopt=True)
    assert wrong_rows(pipe.wait()) == [(1, "typed in")]

    pipe.edit(transform={"outputs": [{"column": "echo"}, {"column": "digest"}]}).run().backfill(stale=True)
    pipe.wait().edit(write_back=["echo", "digest"]).sql("UPDATE {source} SET digest = 'typed in' WHERE id = 5")
    assert diffing.diff(pipe.db, [pipe.draft]).pipelines[0].notes == [f"it writes digest back to public.{pipe.source}"]
    with pytest.raises(RowmillError, match="the column 'digest' of"):
        pipe.apply()
    pipe.sql("UPDATE {source} SET digest = ''")
    assert pipe.run().value("SELECT count(*) FROM {source} WHERE digest = md5(body)") == 9
    assert [flow.writes_back for flow in overview.lineage(pipe.db)] == [["echo", "digest"]]

    with pytest.raises(RowmillError, match=f"the pipeline {pipe.name} already writes 'echo'"):
        fleet.pipe(columns=None, source=pipe.source, write_back=["echo"]).apply(adopt=True)


@pytest.mark.system
def test_a_value_that_the_source_refuses_is_a_dead_letter(fleet):
    pipe = writing_back(fleet, columns=COLUMNS.replace("echo text", "echo varchar(5)")).run()
    (letter,) = pipe.letters
    assert (letter.key, letter.stage) == (10, "write")
    assert "writing back to" in letter.error
    assert wrong_rows(pipe) == [(10, None)]

    pipe.sql("ALTER TABLE {source} ALTER echo TYPE varchar(50)")
    dead_letters.requeue(pipe.db, "test", pipe.name, dead_letters.DeadLetterFilter())
    assert (wrong_rows(pipe.wait()), pipe.letters, pipe.calls) == ([], [], 10)


@pytest.mark.system
def test_a_sql_enrichment_pauses_at_a_refused_value_until_its_row_is_mended(fleet):
    pipe = writing_back(fleet, columns=COLUMNS.replace("echo text", "echo varchar(5)"), transform=IN_SQL)
    with pytest.raises(RowmillError, match="the key 10 fails: writing back to"):
        pipe.run()
    pipe.sql("UPDATE {source} SET body = 'short' WHERE id = 10")
    assert wrong_rows(pipe.wait()) == []


@pytest.mark.system
@pytest.mark.parametrize("statement", ["NEW.body = NEW.body || '!'", "NEW.echo = upper(NEW.echo)"])
def test_a_trigger_that_would_make_it_loop_pauses_the_pipeline(fleet, statement):
    pipe = writing_back(fleet, 3)
    before_each_update(pipe, statement)
    with pytest.raises(RowmillError, match="writing back would never end"):
        pipe.run()
    assert pipe.sql("SELECT body, echo FROM {source} WHERE id = 1") == [("row 1", None)]
    pipe.sql("DROP TRIGGER touch ON {source}")
    until(lambda: wrong_rows(pipe) == [])
    assert pipe.calls == 3


@pytest.mark.system
def test_a_correction_and_a_repair_reach_the_source(fleet):
    pipe = writing_back(fleet).run()
    pipe.sql("UPDATE {target} SET echo = 'corrected' WHERE id = 1")
    assert wrong_rows(pipe.wait()) == [(1, "corrected")]

    correcting.correct(pipe.db, "ann", pipe.name, 3, {"echo": "by command"})
    assert wrong_rows(pipe.wait()) == [(1, "corrected"), (3, "by command")]
    correcting.clear(pipe.db, "ann", pipe.name, 3)
    assert wrong_rows(pipe.wait()) == [(1, "corrected")]

    control.disable(pipe.db, "test", pipe.name)
    pipe.sql("UPDATE {source} SET echo = 'lost' WHERE id = 2; DELETE FROM rowmill.changes")
    assert [(each.kind, each.key) for each in verify(pipe.db, "test", pipe.name, repair=True).examples] == [
        ("different", 2)
    ]
    control.enable(pipe.db, "test", pipe.name)
    assert (wrong_rows(pipe.wait()), pipe.calls) == ([(1, "corrected")], 10)


@pytest.mark.system
def test_values_are_converted_to_the_sources_types(fleet):
    pipe = fleet.pipe(columns=None)
    pipe.sql("""
        CREATE TYPE {source}_mood AS ENUM ('calm', 'cross');
        CREATE TABLE {source} (
            id bigint PRIMARY KEY, body text, mood {source}_mood, score numeric(3, 1), code char(4), tags varchar(9)[],
            extra json, length numeric, sure boolean
        ) PARTITION BY HASH (id);
        CREATE TABLE {source}_0 PARTITION OF {source} FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE {source}_1 PARTITION OF {source} FOR VALUES WITH (MODULUS 2, REMAINDER 1)
    """)
    pipe.source = pipe.declaration["source"]
    types = {"mood": "text", "score": "numeric", "code": "text", "tags": "text[]", "extra": "jsonb"}
    types |= {"length": "integer", "sure": "boolean"}
    answer = {"mood": "calm", "score": 1.26, "code": "ab ", "tags": ["x"], "extra": '{"a": 1}', "sure": True}
    pipe.behave(answers=[{"fields": answer}])
    pipe.edit(transform={"outputs": [{"column": c, "type": t} for c, t in types.items()]}, write_back=list(types))
    pipe.insert(4)
    assert pipe.run().letters == []
    assert pipe.sql(f"SELECT DISTINCT ROW({', '.join(types)})::text FROM {{source}}") == [
        ('(calm,1.3,"ab  ",{x},"{""a"": 1}",5,t)',)
    ]
    assert verify(pipe.db, "test", pipe.name).differences == 0


def test_pipelines_that_would_feed_each_other_through_the_source_are_refused(shared_site):
    first = writing_back(shared_site, 0, transform={"prompt": "{{note}}"})
    first.apply(enable=False)
    outputs = [{"column": "note", "expression": "upper(body)"}]
    second = shared_site.pipe(columns=None, source=first.source, transform=IN_SQL | {"outputs": outputs})
    second.edit(write_back=["note"]).apply(enable=False)
    with pytest.raises(RowmillError, match="in a loop"):
        second.edit(filter="echo IS NULL").apply(enable=False)


@pytest.mark.parametrize(
    ("column", "fields", "message"),
    [
        ("other text", {}, 'has no column .*ADD COLUMN "echo" text'),
        ("echo text", {"filter": "echo IS NULL"}, "the filter or an input reads 'echo'"),
        ("echo text", {"transform": {"prompt": "{{echo}}"}}, "the filter or an input reads 'echo'"),
        ("echo text GENERATED ALWAYS AS (body) STORED", {}, "is a generated column"),
        ("echo integer", {}, "is integer, and the output is text"),
        ("echo int NOT NULL", {"transform": {"outputs": [{"column": "echo", "type": "int"}]}}, "DROP NOT NULL"),
    ],
)
def test_a_column_that_cannot_take_the_output_is_refused(shared_site, column, fields, message):
    with pytest.raises(RowmillError, match=message):
        writing_back(shared_site, 0, f"id bigint PRIMARY KEY, body text, {column}", **fields).apply()


@pytest.mark.system
def test_large_rows_are_copied_in_small_transactions(fleet):
    transform = IN_SQL | {"outputs": [{"column": "echo", "expression": "md5(body)"}]}
    pipe = writing_back(fleet, 0, transform=transform)
    pipe.sql("ALTER TABLE {source} ALTER body SET STORAGE EXTERNAL")
    pipe.insert(70, body="repeat(md5(id::text), 10000)")
    pipe.run()
    assert pipe.sql("SELECT count(DISTINCT xmin::text), bool_and(echo = md5(body)) FROM {source}") == [(70, True)]
