"""Migrations of looked-up tables, edits of the declaration, and skipped history."""

import pytest

from registry.operations import control, diffing, doctor
from tests.fleet.lookups.reviews import LOOKUPS, PROMPT, Reviews, skipping_history
from tests.fleet.sql_transforms.sales import COUNT, Sales
from tests.harness import until

pytestmark = pytest.mark.system


def findings(pipe):
    return [found.message for found in doctor.examine(pipe.db) if found.subject == f"pipeline {pipe.name}"]


@pytest.mark.parametrize(
    ("migration", "reason", "undo"),
    [
        ("ALTER TABLE @plans RENAME tier TO level", "has no column 'tier'", "ALTER TABLE @plans RENAME level TO tier"),
        ("ALTER TABLE @plans RENAME id TO code", "has no column 'id'", "ALTER TABLE @plans RENAME code TO id"),
        ("ALTER TABLE @plans RENAME TO @tiers", "there is no table", "ALTER TABLE @tiers RENAME TO @plans"),
        ("ALTER TABLE @plans DROP CONSTRAINT @plans_pkey", "no unique key", "ALTER TABLE @plans ADD UNIQUE (id)"),
    ],
)
def test_a_migration_holds_the_pipeline_and_no_write_is_lost(fleet, migration, reason, undo):
    reviews = Reviews(fleet)
    model = reviews.pipe().run()
    reviews.sql(migration)
    table = "@tiers" if "@tiers" in migration else "@plans"
    reviews.sql(f"DELETE FROM {table} p WHERE p::text LIKE '%free%'")
    until(lambda: model.status.status == "held")
    assert reason in model.status.reason
    reviews.sql(undo)
    until(lambda: model.status.status != "held")
    reviews.assert_exact(model)
    assert model.calls == 10


def test_harmless_migrations_cost_no_call(fleet):
    reviews = Reviews(fleet)
    model = reviews.pipe({"prompt": "{{body}}/{{name}}/{{plan.tier}}"}).run()
    reviews.sql("""
        ALTER TABLE @reviews DROP CONSTRAINT @reviews_product_id_fkey, ADD name text DEFAULT 'own';
        ALTER TABLE @plans ALTER id TYPE bigint, ALTER tier TYPE varchar(20);
        INSERT INTO @plans VALUES (5000000000, 'big');
        ALTER TABLE @products ALTER plan_id TYPE bigint;
        UPDATE @products SET plan_id = 5000000000 WHERE id = 1
    """)
    reviews.assert_exact(model)
    assert model.calls == 10


def test_a_table_that_is_swapped_for_another_is_followed(fleet):
    reviews = Reviews(fleet)
    model, sql = reviews.pipe().run(), reviews.enrichment().run()
    reviews.sql("""
        CREATE TABLE @next (LIKE @plans INCLUDING ALL); INSERT INTO @next VALUES (1, 'free'), (2, 'swapped');
        DROP TABLE @plans; ALTER TABLE @next RENAME TO @plans
    """)
    for change in "SELECT", "UPDATE @plans SET tier = 'again' WHERE id = 1":
        reviews.sql(change)
        reviews.assert_exact(model)
        reviews.assert_exact(sql)


def test_doctor_names_a_missing_index(fleet):
    reviews = Reviews(fleet, indexed=False)
    sql = reviews.enrichment().run()
    statements = [message.partition("; run ")[2] for message in findings(sql)]
    assert statements == reviews.fill(
        [
            'CREATE INDEX CONCURRENTLY ON "public"."@reviews" ("product_id")',
            'CREATE INDEX CONCURRENTLY ON "public"."@products" ("plan_id")',
        ]
    )
    for statement in statements:
        reviews.sql(statement)
    assert findings(sql) == ["fits its tables"]


def test_joining_a_lookup_differently_is_priced_and_applied(fleet, priced):
    reviews = Reviews(fleet)
    model = reviews.pipe(model=priced(columns=None).model).run()
    model.edit(lookups=reviews.fill(LOOKUPS | {"plan": {"table": "@plans", "on": {"id": "chat"}}}))
    (difference,) = diffing.diff(fleet.db, [model.draft]).pipelines
    model.apply()
    tier = "(SELECT tier FROM @plans WHERE id = r.chat)"
    reviews.assert_exact(model, echo=f"concat(r.body, '/', p.name, '/', {tier})")
    assert model.calls - 8 == difference.added.calls == 7


def test_removing_a_lookup_removes_its_triggers(fleet):
    reviews = Reviews(fleet)
    model = reviews.pipe().run()
    model.edit(lookups=None, transform={"prompt": "{{body}}"}).run()
    assert reviews.sql("SELECT tgname FROM pg_trigger WHERE tgrelid = '@plans'::regclass") == []
    assert model.calls == 8


def test_skipped_history_stays_skipped_until_a_looked_up_input_changes(fleet):
    reviews = Reviews(fleet)
    pipes = model, _ = reviews.pipe(), reviews.enrichment()
    for pipe in pipes:
        skipping_history(pipe)
    reviews.sql("UPDATE @products SET stock = 1; ALTER TABLE @plans ALTER id TYPE bigint")
    assert [pipe.wait().written for pipe in pipes] == [{}, {}]

    model.edit(transform={"prompt": PROMPT + "{{product.stock}}"}).run()
    model.edit(lookups=reviews.fill(LOOKUPS | {"plan": {"table": "@plans", "on": {"id": "chat"}}})).run()
    model.edit(lookups=reviews.fill(LOOKUPS), transform={"prompt": PROMPT}).run()
    assert model.calls == 0, "edits of the declaration bring no history in"

    reviews.sql("UPDATE @plans SET tier = 'basic' WHERE id = 1")
    for pipe in pipes:
        reviews.assert_exact(pipe, "l.id = 1")


def test_a_looked_up_target_brings_no_history_in(fleet):
    reviews = Reviews(fleet)
    counts = Sales(fleet, columns=None, group_by=["chat"], measures=[COUNT]).edit(source=reviews.fill("@reviews"))
    counts.apply(enable=False)
    model = reviews.pipe({"prompt": "{{chat.n}}"}, lookups={"chat": {"table": counts.target, "on": {"chat": "chat"}}})
    model.apply(enable=False)
    control.enable(fleet.db, "test", model.name, from_now=True)
    counts.run()
    reviews.sql("INSERT INTO @reviews (id, chat) VALUES (9, 0)")
    assert model.wait().written == {9: "3"}
