"""The step `javascript`, with the machine's Node.js."""

from decimal import Decimal
from hashlib import sha256

import psutil
import pytest

from registry.errors import RowmillError
from registry.operations import running
from tests.harness import Site, step, until

pytestmark = pytest.mark.system

ITEMS = """
CREATE TABLE @items (id bigint, name text, price numeric);
INSERT INTO @items VALUES (1, E'p"en\\u2028 12345678901234567890', 1.5),
    (9007199254740993, NULL, 0.12345678901234567890123)
"""
ROWS = [(1, 'p"en\u2028 12345678901234567890', Decimal("1.5")), (2**53 + 1, None, Decimal("0.12345678901234567890123"))]
WHOLE = """
import { basename } from "node:path";
export async function main({ items }) {
  console.log("hello", basename("a/{{ b }}"), Object.keys(process.env).join(), require("node:os").EOL.length);
  return items.map((item) => ({ ...item, dear: item.price + 1 > 2 }));
}
"""
PER_ROW = "const main = ({ price }) => ({ cents: Math.round(price * 100) }) // a last line with a comment"
GENERATOR = "function* main() { for (let id = 0; id < 20000; id++) yield { id, tags: new Set(['a']) } }"
ENDLESS = "function main() { process.title = 'rowmill-endless-test'; for (;;); }"
FAILURES = {
    "function main() { throw new RangeError('no such day') }": "the code failed: RangeError: no such day",
    "function main( {": "SyntaxError",
    "const other = 1": "should define a function main",
    "const main = () => [{ id: 0 / 0 }]": "its field id is NaN",
    "const main = () => [[1]]": "each row should be an object with a field for each column, not an array",
    "const main = () => ({ id: 1 })": "should return an array of rows",
    "function* main() { yield { id: 1 }; process.exit(0) }": "ended before main had given all of its rows",
    "function main() { for (const kept = []; ; ) kept.push(new Array(1e6).fill(1.5)) }": "max_code_bytes",
    "function* main() { for (;;) yield { id: 'x'.repeat(1000) } }": "the run's limit of bytes",
}


@pytest.fixture(scope="module")
def site(servers, tmp_path_factory):
    trusted = [sha256(code.encode()).hexdigest() for code in (WHOLE, PER_ROW, GENERATOR, ENDLESS, *FAILURES)]
    limits = {"max_code_bytes": 300_000_000, "max_run_bytes": 5_000_000}
    with Site(servers, tmp_path_factory.mktemp("site"), trusted_code=trusted, **limits) as made:
        made.start()
        yield made
        assert made.crashes() == []


def job_of(site, code, **fields):
    steps = [
        {"name": "items", "type": "read", "table": "@items"},
        {"name": "it", "type": "javascript", "code": code} | fields,
        {"name": "store", "type": "upsert", "input": "it", "table": "@result", "key": "id"},
    ]
    return site.flow(ITEMS, steps=steps).apply()


def test_code_runs_only_if_its_exact_text_is_trusted(site):
    with pytest.raises(RowmillError, match=f"not trusted; to run it, add {sha256(f'{WHOLE} '.encode()).hexdigest()}"):
        job_of(site, f"{WHOLE} ")


def test_rows_pass_through_code_with_every_digit(site):
    job = job_of(site, WHOLE, inputs={"items": "items"})
    assert step(job.run(), "it").log[0].endswith("hello {{ b }} TZ 1")
    assert job.rows("@result") == [(*ROWS[0], True), (*ROWS[1], False)]


def test_with_one_input_the_result_is_added_to_each_row(site):
    (job := job_of(site, PER_ROW, input="items")).run()
    assert job.rows("@result") == [(*ROWS[0], 150), (*ROWS[1], 12)]


def test_a_generator_may_give_the_rows(site):
    (job := job_of(site, GENERATOR)).run()
    assert job.sql("SELECT count(*), min(tags::text) FROM @result") == [(20_000, '["a"]')]


@pytest.mark.parametrize("code", FAILURES, ids=FAILURES.values())
def test_a_failure_names_its_cause(site, code):
    assert FAILURES[code] in job_of(site, code).run("failed").message


def test_cancelling_ends_node(site):
    def nodes():
        children = [child for process in site.processes for child in psutil.Process(process.pid).children(True)]
        return [child for child in children if child.name().startswith("rowmill-endless")]

    job = job_of(site, ENDLESS)
    run_id = job.start()
    (node,) = until(nodes, 60)
    job.ended(running.cancel(site.db, "test", run_id).id, "cancelled")
    until(lambda: not node.is_running() or node.status() == psutil.STATUS_ZOMBIE)
