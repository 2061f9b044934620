"""A change of a looked-up row reaches the rows that refer to it, and no others."""

import pytest

from registry.kinds.drafts import draft_from
from registry.operations import applying, control, overview
from tests.fleet.lookups.reviews import JOINED, LOOKUPS, Reviews, formula
from tests.fleet.sql_transforms.sales import COUNT, Sales
from tests.harness import until
from tests.harness.embeddings import EmbeddingPipe


def test_a_change_costs_a_call_only_where_an_input_changed(fleet):
    reviews = Reviews(fleet)
    model, sql = reviews.pipe().run(), reviews.enrichment().run()
    assert model.written[4] == "r4//", "a missing row gives NULLs"
    for change, calls in [
        ("UPDATE @products SET name = 'renamed' WHERE id = 1", 2),
        ("UPDATE @products SET stock = stock + 1", 0),
        ("UPDATE @plans SET tier = 'gold' WHERE id = 2", 4),
        ("UPDATE @products SET plan_id = 3 WHERE id = 2", 2),
        ("INSERT INTO @plans VALUES (3, 'new')", 2),
        ("DELETE FROM @products WHERE id = 3", 2),
        ("TRUNCATE @plans", 2),
    ]:
        before = model.calls
        reviews.sql(change)
        if change.startswith("TRUNCATE"):
            # The rows of product 2 have been without a plan before, and find those answers stored.
            until(lambda: model.written[1] == sql.written[1] == "r1/renamed/")
        reviews.assert_exact(model)
        reviews.assert_exact(sql)
        assert model.calls - before == calls, change


@pytest.mark.system
@pytest.mark.parametrize("indexed", [True, False])
def test_exactly_the_referring_rows_are_marked(fleet, indexed):
    reviews = Reviews(fleet, 12, indexed=indexed)
    model = reviews.pipe().run()
    model.behave({"fault": "hold"})
    reviews.sql("UPDATE @products SET stock = 5; UPDATE @plans SET tier = 'basic' WHERE id = 1")
    until(lambda: model.stats["held"] == 3)
    assert model.status.queue.computing == 3
    model.behave()
    model.release()
    reviews.assert_exact(model)


@pytest.mark.system
def test_filters_and_jsonata_read_lookups(fleet):
    reviews = Reviews(fleet)
    inputs = {"loud": {"jsonata": "$uppercase(product.name) & body"}, "tier": {"column": "tier"}}
    model = reviews.pipe({"prompt": "{{loud}} {{tier}}", "inputs": inputs}, filter="plan.tier <> 'free'").run()
    echo = "upper(p.name) || r.body || ' ' || l.tier"
    reviews.assert_exact(model, "l.tier <> 'free'", echo)
    reviews.sql("UPDATE @products SET plan_id = 3 - plan_id")
    reviews.assert_exact(model, "l.tier <> 'free'", echo)
    assert sorted(model.written) == [2, 6]


@pytest.mark.system
def test_a_table_can_be_looked_up_twice_and_by_itself(fleet):
    reviews = Reviews(fleet)
    reviews.sql("ALTER TABLE @reviews ADD parent_id bigint; UPDATE @reviews SET parent_id = id - 1")
    lookups = {
        "parent": {"table": "@reviews", "on": {"id": "parent_id"}},
        "own": {"table": "@products"},
        "theirs": {"table": "@products", "on": {"id": "parent.product_id"}},
    }
    model = reviews.pipe({"prompt": "{{parent.body}} {{own.name}} {{theirs.name}}"}, lookups=lookups).run()
    reviews.sql("UPDATE @reviews SET body = 'edited', product_id = 3 WHERE id = 1")
    reviews.sql("UPDATE @products SET name = 'x' WHERE id = 3")
    written = model.wait().written
    assert [written[n] for n in (1, 2, 3, 4)] == [" x ", "edited p2 x", "r2 x p2", "r3  x"]
    assert model.status.schedule.last_error is None


@pytest.mark.system
def test_members_of_groups_read_lookups(fleet):
    reviews = Reviews(fleet)
    trigger = {"kind": "group", "group_by": "chat", "ready_when": {"idle": "0.05s"}}
    model = reviews.pipe({"prompt": "{{members}}", "inputs": {"p": {"column": "product.name"}}}, trigger=trigger)
    sql = reviews.enrichment("count(*) FILTER (WHERE plan.tier = 'paid')", trigger=trigger)
    model.run(), sql.run()
    reviews.sql("UPDATE @products SET name = 'x', plan_id = 2 WHERE id = 2")
    until(lambda: model.is_at_rest() and sql.is_at_rest())
    members = "jsonb_agg(jsonb_build_object('p', p.name) ORDER BY r.id)"
    assert model.sql("SELECT chat, echo::jsonb FROM {target} ORDER BY 1") == reviews.sql(
        f"SELECT chat, {members} FROM {JOINED} GROUP BY 1 ORDER BY 1"
    )
    assert sql.sql("SELECT chat, echo FROM {target} ORDER BY 1") == [(0, 2), (1, 2), (2, 2)]
    assert model.calls == 5


@pytest.mark.system
def test_a_rollup_gives_one_to_many_context_and_is_waited_for(fleet):
    reviews = Reviews(fleet)
    counts = Sales(fleet, columns=None, group_by=["product_id"], measures=[COUNT])
    total = Sales(fleet, columns=None, group_by=[], measures=[COUNT])
    total.edit(trigger={"kind": "schedule", "cron": "* * * * * *"})
    for rollup in counts, total:
        rollup.edit(source=reviews.fill("@reviews"))
    lookups = {"stats": {"table": counts.target, "on": {"product_id": "id"}}, "total": {"table": total.target}}
    model = reviews.pipe({"prompt": "{{name}} {{stats.n}}/{{total.n}}"}, source="@products", lookups=lookups)
    applying.apply(fleet.db, "test", [model.draft, counts.draft, total.draft], enable=True)
    assert model.wait().written == {1: "p1 2/8", 2: "p2 2/8", 3: "p3 2/8"}
    assert model.calls == 3, "no call is made before the rollups are built"
    reviews.sql("UPDATE @reviews SET product_id = 1 WHERE product_id = 3")
    assert model.wait().written == {1: "p1 4/8", 2: "p2 2/8", 3: "p3 /8"}
    reviews.sql("DELETE FROM @reviews WHERE id = 4")
    assert model.wait().written == {1: "p1 4/7", 2: "p2 2/7", 3: "p3 /7"}


@pytest.mark.system
def test_a_table_of_a_sql_pipeline_is_waited_for(fleet):
    reviews = Reviews(fleet)
    select = "SELECT product_id, count(*) AS n FROM @reviews, pg_sleep(0.5) WHERE chat > 0 GROUP BY 1"
    script = f"CREATE OR REFRESH TABLE @counts KEY (id) AS SELECT coalesce(product_id, 0) AS id, n FROM ({select}) c"
    counts = fleet.flow(sql=reviews.fill(script), trigger={"kind": "change"})
    lookups = {"stats": {"table": "@counts", "on": {"id": "id"}}}
    model = reviews.pipe({"prompt": "{{name}} {{stats.n}}"}, source="@products", lookups=lookups)
    applying.apply(fleet.db, "test", [model.draft, draft_from(counts.written)], enable=True)
    assert (model.wait().written, model.calls) == ({1: "p1 2", 2: "p2 1", 3: "p3 1"}, 3)
    reviews.sql("UPDATE @products SET name = 'x' WHERE id = 3; UPDATE @reviews SET chat = 1 WHERE id = 3")
    assert (model.wait().written[3], model.calls) == ("x 2", 4)


@pytest.mark.system
def test_a_python_function_reads_lookups(new_site):
    site = new_site(python_packages=["labels"])
    (site.folder / "labels.py").write_text("def label(tier, stock):\n    return {'echo': repr((tier, stock))}")
    site.start()
    reviews = Reviews(site, 4)
    inputs = {"tier": {"column": "plan.tier"}, "stock": {"column": "product.stock"}}
    function = {"type": "python", "model": None, "prompt": None, "function": "labels:label", "inputs": inputs}
    pipe = reviews.pipe(function).run()
    reviews.sql("UPDATE @plans SET tier = 'basic' WHERE id = 1")
    assert pipe.wait().written == {1: "('paid', 0)", 2: "('basic', 0)", 3: "('paid', 0)", 4: "(None, None)"}


@pytest.mark.system
def test_a_lookup_can_be_joined_by_an_enrichments_column(fleet):
    reviews = Reviews(fleet)
    guess = reviews.enrichment("mod(id, 2) + 1", lookups=None).run()
    lookups = {"plan": {"table": "@plans", "on": {"id": f"{guess.target}.echo"}}}
    model = reviews.pipe({"prompt": "{{id}} {{plan.tier}}"}, lookups=lookups).run()
    reviews.sql("UPDATE @plans SET tier = 'gold' WHERE id = 2")
    reviews.assert_exact(model, echo="r.id || CASE mod(r.id, 2) WHEN 1 THEN ' gold' ELSE ' free' END")


@pytest.mark.system
def test_a_source_that_a_cursor_reads_follows_its_lookups(fleet):
    reviews = Reviews(fleet)
    reviews.sql("CREATE VIEW @recent AS TABLE @reviews")
    lookups = LOOKUPS | {"product": {"table": "@products", "on": {"id": "product_id"}}}
    fields = {"source": "@recent", "lookups": lookups, "capture": {"cursor": "version"}}
    pipes = reviews.pipe(**fields).run(), reviews.enrichment(**fields).run()
    reviews.sql("UPDATE @reviews SET product_id = 1, version = DEFAULT WHERE id = 4")
    reviews.sql("UPDATE @plans SET tier = 'gold' WHERE id = 2")
    for pipe in pipes:
        reviews.assert_exact(pipe)


@pytest.mark.system
def test_a_disabled_pipeline_catches_up(fleet):
    reviews = Reviews(fleet)
    model = reviews.pipe().run()
    control.disable(fleet.db, "test", model.name)
    reviews.sql("UPDATE @products SET name = 'private' WHERE id = 1")
    assert "private" not in str(fleet.sql("TABLE rowmill.changes")), "the log holds a digest of the values"
    control.enable(fleet.db, "test", model.name)
    reviews.assert_exact(model)


KEY_TYPES = [
    ("smallint", "bigint", "7"),
    ("numeric", "int", "7"),
    ("varchar(3)", 'text COLLATE "C"', "abc"),
    ("char(3)", "varchar", "ab"),
    ("text", "char(3)", "ab"),
    ("uuid", "uuid", "00000000-0000-0000-0000-000000000001"),
    ("timestamptz", "timestamptz", "2024-01-01 10:00+02"),
    ("@mood", "@mood", "glad"),
    ("@mood", "text", "glad"),
    ("text", "@mood", "glad"),
]


@pytest.mark.system
def test_keys_of_different_types_and_of_several_columns_join(fleet):
    reviews = Reviews(fleet, 0)
    reviews.sql("CREATE TYPE @mood AS ENUM ('sad', 'glad'); INSERT INTO @reviews (id, chat) VALUES (1, 1), (2, 2)")
    lookups = {}
    for n, (key, referring, value) in enumerate(KEY_TYPES):
        reviews.sql(f"""
            CREATE TABLE @t{n} (tenant int, code {key}, label text, PRIMARY KEY (tenant, code));
            INSERT INTO @t{n} VALUES (1, '{value}', 'a');
            ALTER TABLE @reviews ADD c{n} {referring} DEFAULT '{value}'; CREATE INDEX ON @reviews (c{n})
        """)
        lookups[f"t{n}"] = {"table": f"@t{n}", "on": {"tenant": "chat", "code": f"c{n}"}}
    expression = f"concat({', '.join(f'{name}.label' for name in lookups)})"
    sql = reviews.pipe(formula(expression), lookups=lookups).run()
    assert sql.written == {1: "a" * len(KEY_TYPES), 2: ""}
    for n in range(len(KEY_TYPES)):
        reviews.sql(f"UPDATE @t{n} SET tenant = 2, label = 'b'")
        assert sql.wait().written == {1: "a" * (len(KEY_TYPES) - n - 1), 2: "b" * (n + 1)}


@pytest.mark.system
def test_embeddings_read_lookups(fleet):
    reviews = Reviews(fleet, 4)
    fields = {"source": "@reviews", "lookups": LOOKUPS, "transform": {"text": "{{body}} {{plan.tier}}"}}
    pipe = EmbeddingPipe(fleet, reviews.fill("@vectors"), columns=None, **reviews.fill(fields)).run()
    before = pipe.texts
    reviews.sql("UPDATE @plans SET tier = 'basic' WHERE id = 1")
    assert pipe.wait().sql("SELECT passage FROM {target} WHERE id < 3 ORDER BY id") == [("r1 paid",), ("r2 basic",)]
    assert pipe.texts == before + 1


def test_lineage_lists_the_looked_up_tables_that_are_read(shared_site):
    reviews = Reviews(shared_site, 0)
    deep, shallow = reviews.pipe(), reviews.enrichment("product.name")
    applying.apply(shared_site.db, "test", [deep.draft, shallow.draft], enable=False)
    reads = {flow.pipeline: flow.reads for flow in overview.lineage(shared_site.db)}
    tables = reviews.fill(["public.@reviews", "public.@products", "public.@plans"])
    assert (reads[deep.name], reads[shallow.name]) == (tables, tables[:2])
