"""Declarations against the live catalog."""

import pytest

from registry.declarations.follow import Declaration
from registry.errors import Invalid
from registry.kinds.follow.deploying import compile_checked

TABLES = """
CREATE TYPE mood AS ENUM ('good', 'bad');
CREATE TABLE tickets (
    id bigint PRIMARY KEY, chat text, subject text, body text, score float8, doc json,
    created_at timestamptz, closed_at timestamptz
);
CREATE VIEW recent AS SELECT * FROM tickets;
CREATE MATERIALIZED VIEW frozen AS SELECT * FROM tickets;
CREATE TABLE keyless (id int UNIQUE, body text);
CREATE TABLE by_float (id float8 PRIMARY KEY, body text);
CREATE TABLE parent (id int PRIMARY KEY, body text);
CREATE TABLE heir () INHERITS (parent);
CREATE SCHEMA "Sales";
CREATE TABLE "Sales"."Order.Lines" (no int NOT NULL, line text NOT NULL, body text, UNIQUE (no, line));
CREATE TABLE other_key (ticket bigint PRIMARY KEY);
CREATE TABLE narrow (id int PRIMARY KEY);
CREATE TABLE demanding (id bigint PRIMARY KEY, owner text NOT NULL);
CREATE TABLE clashing (id bigint PRIMARY KEY, _generation text);
CREATE TABLE notes (
    ticket bigint PRIMARY KEY REFERENCES tickets, mood mood, label varchar(3) NOT NULL DEFAULT '',
    twice bigint GENERATED ALWAYS AS (ticket * 2) STORED
);
COMMENT ON COLUMN notes.label IS 'A short label';
"""
MEMBERS = {"prompt": "{{members}}", "inputs": {"text": {"column": "body"}}}


@pytest.fixture(scope="module")
def compiled(shared_site):
    shared_site.sql(TABLES)

    def compiled(transform=None, **members):
        transform = {"model": "sim/m", "prompt": "{{body}}", "outputs": [{"column": "a"}]} | (transform or {})
        written = {"name": "n", "kind": "enrich", "source": "tickets", "target": "fresh", "transform": transform}
        with shared_site.db.transaction() as tx:
            return compile_checked(tx, shared_site.settings, Declaration.parse(written | members), None)

    return compiled


def output(target="fresh", **members):
    return {"target": target, "transform": {"outputs": [{"column": "a"} | members]}}


def bound(**binding):
    return {"transform": {"inputs": {"body": binding}}}


def group(**members):
    trigger = {"kind": "group", "group_by": "chat", "ready_when": {"idle": "1m"}}
    return {"trigger": trigger | members, "transform": MEMBERS}


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"source": "Tickets"}, "source: there is no table Tickets; did you mean 'tickets'?"),
        ({"source": None}, "source: is required, unless the target's key refers to exactly one table"),
        ({"source": "recent"}, "source: public.recent is a view"),
        ({"target": "frozen"}, "target: public.frozen is a materialized view"),
        ({"source": "keyless"}, "source: public.keyless has no primary key"),
        ({"source": "by_float"}, "its key column 'id' is double precision"),
        ({"source": "parent"}, "other tables inherit from public.parent"),
        ({"target": "public.tickets"}, "target: is the source itself"),
        ({"target": "rowmill.mine"}, "is Rowmill's own"),
        ({"target": "nowhere.t"}, "target: there is no schema 'nowhere'"),
        ({"target": "other_key"}, "needs a primary key on (id)"),
        ({"target": "narrow"}, 'run ALTER TABLE "public"."narrow" ALTER "id" TYPE bigint'),
        ({"target": "demanding"}, "its column 'owner' is NOT NULL, and no output writes it"),
        ({"target": "clashing"}, "its system column _generation should be integer"),
        ({"time_column": "body"}, "time_column: 'body' is text, not a date or a timestamp"),
        ({"transform": {"model": "simm/m"}}, "transform.model: no provider is named 'simm'; did you mean 'sim'?"),
        ({"transform": {"prompt": "{{bdy}}"}}, "neither an input nor a column of public.tickets; did you mean 'body'?"),
        ({"transform": {"params": {"user": "{{id}}"}}, "advanced": {"rows_per_call": 2}}, "advanced.rows_per_call"),
        (bound(column="Body"), "transform.inputs.body: public.tickets has no column 'Body'"),
        (bound(jsonata="subject & ': ' & bdy"), "has no column 'bdy'; did you mean 'body'?"),
        (output(type="string"), "'string' is not a PostgreSQL type"),
        (output(type="text; SELECT 1"), "is not a PostgreSQL type"),
        (output(type="varchar(0)"), "is not a PostgreSQL type"),
        (output(type="record"), "is not a PostgreSQL type"),
        (output(column="id"), "is part of the target's key"),
        (output(type="smallint", values=[1, 40000]), "one of its values should lie between"),
        (output(type="date", values=["2025-01-31"]), "values cannot refine a column of type date"),
        (output("notes", column="twice"), "is a generated column"),
        (output("notes", column="label", nullable=True), "is NOT NULL"),
        (output("notes", column="label", values=["long"]), "is longer than 3 characters"),
        (output("notes", column="mood", values=["good"]), "the type mood has its own"),
        (group(group_by="chats"), "trigger.group_by: public.tickets has no column 'chats'"),
        (group(group_by="score"), "its key column 'score' is double precision"),
        (group(ready_when={"signal": "body"}), "trigger.ready_when.signal: argument of WHERE must be type boolean"),
        (group(members={"limit": 201}), "is above the setting max_group_members"),
        (group(members={"limit": 1, "prefer": "nope"}), "trigger.members.prefer: public.tickets has no column"),
        (group(members={"limit": 1, "order_by": ["id", "doc"]}), "order_by[1]: could not identify an ordering"),
        (group() | {"target": "narrow"}, "needs a primary key on (chat)"),
    ],
)
def test_a_misfit_is_one_problem(compiled, members, message):
    with pytest.raises(Invalid) as refusal:
        compiled(**members)
    (problem,) = refusal.value.problems
    assert message in str(problem)


def test_misfits_come_together(compiled):
    with pytest.raises(Invalid) as refusal:
        compiled({"model": "x/m", "prompt": "{{x}}", "outputs": [{"column": "a", "type": "x"}]}, filter="x")
    assert [problem.at[-1] for problem in refusal.value.problems] == ["model", "filter", "prompt", 0]


def test_an_existing_target_gives_the_source_the_key_and_the_types(compiled):
    result = compiled(
        {"outputs": [{"column": "label", "type": "int"}, {"column": "mood"}]}, source=None, target="notes"
    )
    label, mood = result.plan.question.outputs
    assert result.plan.source == '"public"."tickets"'
    assert [(part.source, part.target) for part in result.plan.key] == [("id", "ticket")]
    assert (label.type, label.description, mood.shape.labels) == (
        "character varying(3)",
        "A short label",
        ["good", "bad"],
    )
    assert list(result.missing) == ["_generation", "_written_at", "_input_hash", "_request_hash"]
    assert result.advice == ["label stays character varying(3): type: int applies only to a new column"]


def test_a_new_target_stands_beside_its_source_with_the_same_key(compiled):
    plan = compiled(source='Sales."Order.Lines"').plan
    assert plan.target == '"Sales"."fresh"'
    assert [(part.target, part.type) for part in plan.key] == [("no", "integer"), ("line", "text")]


def test_the_time_column_is_inferred_only_when_it_is_obvious(compiled):
    assert compiled().plan.time_column.name == "created_at"
    assert compiled(time_column="closed_at").plan.time_column.name == "closed_at"
    assert compiled(source='Sales."Order.Lines"').plan.time_column is None


@pytest.mark.parametrize(
    ("expression", "context"),
    [
        ("subject & ' id ' & `body`", ["body", "subject"]),
        ("doc.items[kind = 'a'].(name & size)", ["doc"]),
        ("""$replace(subject, /it's/, "") & body & '!'""", ["body", "subject"]),
        ("$keys($)", ["body", "chat", "closed_at", "created_at", "doc", "id", "score", "subject"]),
    ],
)
def test_jsonata_is_given_the_columns_that_it_reads(compiled, expression, context):
    assert compiled(**bound(jsonata=expression)).plan.context == context


def test_a_group_is_keyed_by_its_column_and_advised_an_index(compiled):
    result = compiled(**group(ready_when={"idle": "PT30M", "signal": "subject = 'end'"}))
    assert [part.target for part in result.plan.key] == ["chat"]
    assert (result.plan.group.idle_seconds, result.plan.watched_columns) == (1800, ["id", "chat", "subject"])
    assert 'CREATE INDEX CONCURRENTLY ON "public"."tickets" ("chat")' in result.advice[0]
