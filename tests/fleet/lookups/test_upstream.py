"""A model waits for the pipeline that is about to change its inputs, so that a row is paid for once."""

import pytest

from registry.operations import applying
from tests.fleet.lookups.reviews import Reviews
from tests.fleet.outputs.lists import with_list
from tests.fleet.outputs.test_write_back import writing_back
from tests.harness import until

pytestmark = pytest.mark.system


def has_waited(pipe):
    """Whether a worker has handed one of the pipeline's rows back."""
    return pipe.value(
        "SELECT count(*) FROM rowmill.pending e JOIN rowmill.pipelines p ON p.id = e.pipeline_id"
        " WHERE p.name = %s AND e.not_before > now()",
        pipe.name,
    )


def answer_after_reader_has_waited(writer, reader):
    until(lambda: writer.stats["held"] and has_waited(reader))
    advanced_at = "SELECT advanced_at FROM rowmill.progress JOIN rowmill.pipelines ON id = pipeline_id WHERE name = %s"
    before = reader.value(advanced_at, reader.name)
    # Otherwise a long wait would be reported as a stall.
    until(lambda: reader.value(advanced_at, reader.name) != before)
    writer.behave()
    writer.release()
    return reader.wait()


def test_a_child_table_is_waited_for(fleet):
    lists = fleet.pipe(1, columns="id bigint PRIMARY KEY, body text, place int DEFAULT 1")
    with_list(lists, min_items=1).run()
    lookups = {"first": {"table": lists.child, "on": {"id": "id", "position": "place"}}}
    fields = {"lookups": lookups, "transform": {"prompt": "{{body}}/{{first.echo}}"}}
    reader = fleet.pipe(columns=None, source=lists.source, **fields).run()
    lists.behave({"fault": "hold"})
    lists.sql("UPDATE {source} SET body = 'edited'")
    assert (answer_after_reader_has_waited(lists, reader).written, reader.calls) == ({1: "edited/edited"}, 2)


def test_a_column_that_is_written_back_is_waited_for(fleet):
    writer = writing_back(fleet, 3)
    reader = fleet.pipe(columns=None, source=writer.source, transform={"prompt": "{{body}}/{{echo}}"})
    writer.behave({"fault": "hold"})
    applying.apply(fleet.db, "test", [reader.draft, writer.draft], enable=True)
    answer_after_reader_has_waited(writer, reader).assert_exact(echo="body || '/' || body")
    assert reader.calls == 3

    writer.behave({"fault": "hold"})
    writer.sql("UPDATE {source} SET body = 'edited' WHERE id = 1")
    assert (answer_after_reader_has_waited(writer, reader).written[1], reader.calls) == ("edited/edited", 4)


def test_a_jobs_table_is_waited_for_unless_the_job_waits_for_the_model(fleet):
    reviews = Reviews(fleet)
    slowly = reviews.fill("SELECT id, upper(name) AS loud FROM @products, pg_sleep(1)")
    steps = [
        {"name": "rows", "type": "query", "sql": slowly},
        {"name": "keep", "type": "upsert", "input": "rows", "table": reviews.fill("@loud"), "key": "id"},
    ]
    job = fleet.flow(steps=steps)
    job.apply()
    job.run()
    lookups = {"copy": {"table": "@loud", "on": {"id": "id"}}}
    model = reviews.pipe({"prompt": "{{name}} {{copy.loud}}"}, source="@products", lookups=lookups).run()
    job.edit(steps=[*steps, {"name": "label", "type": "pipeline", "pipeline": model.name}]).apply()
    with fleet.connect() as application:
        application.execute(reviews.fill("LOCK @products"))
        run = job.start()
        application.execute(reviews.fill("UPDATE @products SET name = 'x' WHERE id = 1"))
    job.ended(run)
    assert (model.wait().written[1], model.calls) == ("x X", 4)
