"""A lookup that cannot be kept exact gets one message, with its file and line."""

import pytest

from registry.errors import RowmillError
from registry.kinds.drafts import read_drafts
from registry.operations import applying

TABLES = """
CREATE TABLE plans (id int PRIMARY KEY, tier text, price float8 UNIQUE);
CREATE TABLE products (id int PRIMARY KEY, name text, plan_id int REFERENCES plans);
CREATE TABLE users (id int PRIMARY KEY, name text);
CREATE TABLE reviews (
    id int PRIMARY KEY, body text, version int, parent_id int REFERENCES reviews, product_id int REFERENCES products,
    author_id int REFERENCES users, editor_id int REFERENCES users
);
CREATE TABLE votes (id int PRIMARY KEY, review_id int REFERENCES reviews, name text);
CREATE TABLE replies (review_id int PRIMARY KEY REFERENCES reviews, name text);
CREATE VIEW cheap AS TABLE products
"""
DECLARATION = """name: labels
kind: enrich
source: reviews
target: labels
lookups:
  {lookups}
transform: {{type: sql, outputs: [{{column: echo, expression: "{expression}"}}]}}
{more}
"""


@pytest.fixture(scope="module")
def shop(shared_site):
    shared_site.sql(TABLES)
    return shared_site


def refusal(shop, write, *lookups, expression="it.name", more=""):
    path = write("p.yaml", DECLARATION.format(lookups="\n  ".join(lookups), expression=expression, more=more))
    with pytest.raises(RowmillError) as raised:
        applying.apply(shop.db, "test", read_drafts([path]), enable=False)
    (message,) = str(raised.value).splitlines()
    return message


@pytest.mark.parametrize(
    ("lookup", "message"),
    [
        ("{table: product}", "there is no table product; did you mean 'products'?"),
        ("{table: votes}", "has no unique key on (review_id), so one row of public.reviews could match many"),
        ("{table: products, on: {name: body}}", "join it by (id), or look up a rollup of it"),
        ("{table: products, on: {}}", "has no unique key on ()"),
        ("{table: users}", "choose on: {id: author_id} or on: {id: editor_id}"),
        ("{table: plans}", "no foreign key joins public.reviews and public.plans; say how they join, as in on: {id:"),
        ("{table: products, on: {product_id: id}}", "public.products has no column 'product_id'"),
        ("{table: products, on: {id: produt_id}}", "has no column 'produt_id'; did you mean 'product_id'?"),
        ("{table: products, on: {id: body}}", "which is integer, to 'body', which is text; give both the same type"),
        ("{table: plans, on: {price: id}}", "is double precision, in which equal values can be spelled differently"),
        ("{table: cheap, on: {id: id}}", "public.cheap is a view, which carries no triggers"),
        ("{table: labels, on: {id: id}}", "labels is this pipeline's own target"),
        ("{table: rowmill.pipelines, on: {id: id}}", "the schema rowmill is Rowmill's own"),
        ("{table: products, on: {id: it.id}}", "is joined by its own columns (it -> it)"),
    ],
)
def test_a_bad_lookup_is_named(shop, write, lookup, message):
    given = refusal(shop, write, f"it: {lookup}", "plan: {table: plans, on: {id: it.plan_id}}")
    assert given.startswith("p.yaml:6: lookups.it: ")
    assert message in given


def test_names_must_be_plain_and_unambiguous(shop, write):
    assert refusal(shop, write, "It: {table: products}").startswith("p.yaml:6: lookups.It: should be named with")
    assert "has the source's name" in refusal(shop, write, "reviews: {table: products}")
    both = "it: {table: products}", "reply: {table: replies}"
    assert "'name' could be it.name or reply.name; say which" in refusal(shop, write, *both, expression="name")
    mistyped = refusal(shop, write, *both, expression="it.nmae")
    assert mistyped == "p.yaml:8: transform.outputs[0]: public.products has no column 'nmae'; did you mean 'name'?"
    unqualified = refusal(shop, write, both[0], "plan: {table: plans, on: {id: plan_id}}")
    assert unqualified.endswith("has no column 'plan_id'; did you mean 'it.plan_id'?")
    many = [f"it{n}: {{table: products}}" for n in range(17)]
    assert refusal(shop, write, *many).endswith("lookups: holds 17 items, and the most is 16")


def test_a_mistyped_column_in_jsonata_is_refused(shop):
    inputs = {"both": {"jsonata": "it.name & it.nmae"}}
    transform = {"prompt": "{{both}}", "inputs": inputs}
    pipe = shop.pipe(columns=None, source="reviews", lookups={"it": {"table": "products"}}, transform=transform)
    with pytest.raises(RowmillError, match=r"transform\.inputs\.both: public\.products has no column 'nmae'"):
        pipe.apply()


def test_a_source_that_a_cursor_reads_cannot_look_itself_up(shop, write):
    given = refusal(shop, write, "it: {table: reviews}", expression="it.body", more="capture: {cursor: version}")
    assert given.startswith("p.yaml:6: lookups.it: needs triggers on public.reviews, which a cursor reads")


def test_pipelines_may_not_look_each_other_up(shop, write):
    def declaration(name, other=None):
        lookups = f"lookups: {{other: {{table: {other}, on: {{id: parent_id}}}}}}" if other else ""
        output = f"{{column: echo, expression: {'other.echo' if other else 'body'}}}"
        text = f"name: {name}\nkind: enrich\nsource: reviews\ntarget: {name}\n{lookups}\n"
        return write(f"{name}.yaml", f"{text}transform: {{type: sql, outputs: [{output}]}}")

    def apply(*paths):
        applying.apply(shop.db, "test", read_drafts(list(paths)), enable=False)

    with pytest.raises(RowmillError, match="loop"):
        apply(declaration("one", "two"), declaration("two", "one"))
    apply(declaration("one"), declaration("two", "one"))
    with pytest.raises(RowmillError, match="loop"):
        apply(declaration("one", "two"))
