"""How long `explain` takes in the server on a large target, and the storage that provenance adds to each row.

A fleet answers a few rows. SQL fills the rest of the source, the target and the stored answers.
"""

import httpx

from bench import tickets
from bench.serving import Serve
from bench.stage import Stopwatch, require
from registry.spend import provenance
from registry.spend.provenance import Provenance

REPEATS = 20
ROWS, QUICK_ROWS = 10_000_000, 200_000
ANSWERED, MEASURED_ANSWERS = 100, 100_000
SERVER_MS, ADDED_BYTES = 50, 100

# A model's version and a request's id as long as OpenAI's, which are longer than the simulator's.
_TYPICAL = Provenance("gpt-4.1-mini-2025-04-14", provenance.packed_id(f"req_{'0' * 32}"), 1450, 300, 1_060_000, 1800)

_FILL = """
ALTER TABLE {source} DISABLE TRIGGER USER;
INSERT INTO {source} SELECT id, 'Ticket ' || id FROM generate_series({first}, {last}) id;
INSERT INTO {target} (id, sentiment, length, _generation, _written_at, _input_hash, _request_hash)
SELECT n, sentiment, length, _generation, now(), _input_hash, lpad(to_hex(n), 32, '0')::uuid
FROM generate_series({first}, {last}) n, {target} WHERE id = 1;
INSERT INTO rowmill.answers (request_hash, pipeline, answer, provenance)
SELECT lpad(to_hex(n), 32, '0')::uuid, pipeline, answer, provenance
FROM generate_series({first}, {last}) n, (SELECT * FROM rowmill.answers LIMIT 1) a
"""


def run(stage, report, repeats, options):
    rows = options.rows or (QUICK_ROWS if options.quick else ROWS)
    with stage.site() as site:
        pipe = tickets.answered(site, ANSWERED)
        report.claim("bytes that provenance adds to a row", [_added_bytes(site)], at_most=ADDED_BYTES)
        with site.connect(autocommit=True) as connection:
            connection.execute(_FILL.format(source=pipe.source, target=pipe.target, first=ANSWERED + 1, last=rows))
        pipe.sql("UPDATE {target} SET length = 0 WHERE id = 2")
        Serve(site)
        stage.settle()
        http = httpx.Client(base_url=site.address, headers={"authorization": f"Bearer {site.token('reviewer')}"})

        def measure(label, keys, **expected):
            times = []
            for key in keys:
                with Stopwatch() as watch:
                    row = http.get(f"/api/v1/pipelines/{pipe.name}/explain", params={"key": key}).raise_for_status()
                require(expected.items() <= row.json().items(), f"{label} was explained as {row.text}")
                times.append(1000 * watch.seconds)
            # The first call pays for connections and imports, and is left out.
            report.claim(f"{label} among {rows:,}, ms", times[1:], at_most=SERVER_MS)

        answered = [3 + n % (ANSWERED - 2) for n in range(repeats + 1)]
        measure("a current row", answered, state="up_to_date", is_request_exact=True)
        measure("a corrected row", [2] * (repeats + 1), answered_by="person")
        scattered = [rows - n * (rows - ANSWERED) // (repeats + 1) for n in range(repeats + 1)]
        measure("a row whose inputs have changed", scattered, stale_reason="waiting", rows_in_call=1)
        pipe.edit(transform={"prompt": "Another prompt: {{body}}"}).apply(enable=False)
        measure("a row of an earlier version", answered, state="outdated", is_request_exact=True)


def _added_bytes(site):
    """The growth of a copy of the table of answers, with its indexes, when each row gets its provenance and origin."""
    sizes = []
    for packed in None, provenance.encode(_TYPICAL):
        site.sql("CREATE TABLE measured (LIKE rowmill.answers INCLUDING ALL)")
        site.sql(
            """INSERT INTO measured (request_hash, pipeline, answer, provenance, origin)
               SELECT md5(n::text)::uuid, pipeline, answer || repeat(' ', mod(n, 8)), %s::bytea,
                      CASE WHEN %s THEN origin END
               FROM generate_series(1, %s) n, (SELECT * FROM rowmill.answers LIMIT 1) a""",
            packed,
            packed is not None,
            MEASURED_ANSWERS,
        )
        sizes.append(site.value("SELECT pg_total_relation_size('measured')"))
        site.sql("DROP TABLE measured")
    return (sizes[1] - sizes[0]) / MEASURED_ANSWERS
