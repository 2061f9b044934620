"""How long the Rows tab's requests take in the server on a large target that has no index but its key.

A fleet answers a few rows. SQL fills the rest of the source and the target.
"""

import json

import httpx

from bench import tickets
from bench.serving import Serve
from bench.stage import Stopwatch, require

REPEATS = 5
ROWS, QUICK_ROWS = 10_000_000, 200_000
ANSWERED, PAGE = 100, 50
# For a page that the key's index finds, and for whatever must go through rows.
PAGE_MS, SEARCH_MS = 100, 1500

_FILL = """
ALTER TABLE {source} DISABLE TRIGGER USER;
INSERT INTO {source} SELECT id, 'Ticket ' || id || repeat(' about a parcel', 10)
FROM generate_series({first}, {last}) id;
INSERT INTO {target} (id, sentiment, length, _generation, _written_at, _input_hash, _request_hash)
SELECT n, (ARRAY['negative', 'neutral', 'positive'])[1 + mod(n, 3)], mod(n::bigint * 7919, 100003), _generation, now(),
       _input_hash, _request_hash
FROM generate_series({first}, {last}) n, {target} WHERE id = 1;
ANALYZE {source}, {target}
"""


def run(stage, report, repeats, options):
    rows = options.rows or (QUICK_ROWS if options.quick else ROWS)
    with stage.site() as site:
        pipe = tickets.answered(site, ANSWERED)
        with site.connect(autocommit=True) as connection:
            connection.execute(_FILL.format(source=pipe.source, target=pipe.target, first=ANSWERED + 1, last=rows))
        pipe.sql("UPDATE {target} SET length = -1 WHERE id = 2")
        Serve(site)
        stage.settle()
        http = httpx.Client(
            base_url=f"{site.address}/api/v1/pipelines/{pipe.name}/rows/",
            headers={"authorization": f"Bearer {site.token('reviewer')}"},
            timeout=120,
        )

        def measure(label, path, at_most, is_right, **request):
            times = []
            for _ in range(repeats + 1):
                with Stopwatch() as watch:
                    reply = http.post(path, json=request).raise_for_status().json()
                require(is_right(reply), f"{label} gave {str(reply)[-300:]}")
                times.append(1000 * watch.seconds)
            # The first call pays for connections and imports, and is left out.
            report.claim(f"{label} among {rows:,}, ms", times[1:], at_most=at_most)

        def is_full(page):
            return len(page["rows"]) == PAGE

        def has_one_or_says_why(page):
            return len(page["rows"]) == 1 or page["cut_short_after"]

        def is_near(expected):
            return lambda counts: abs(counts["rows"] - expected) < 0.2 * expected

        middle = json.dumps([str(rows // 2)])
        measure("the first page", "find", PAGE_MS, is_full)
        measure("a page backwards from the middle", "find", PAGE_MS, is_full, before=middle)
        measure("a common label", "find", PAGE_MS, is_full, filters=["sentiment=neutral"], after=middle)
        measure("one key", "find", PAGE_MS, lambda page: len(page["rows"]) == 1, filters=["id=7"])
        measure("the corrected rows", "find", PAGE_MS, lambda page: len(page["rows"]) == 1, mark="corrected")
        measure("a common word", "find", PAGE_MS, is_full, search="parcel")
        measure("a rare value", "find", SEARCH_MS, has_one_or_says_why, filters=["length<0"])
        measure("a rare text", "find", SEARCH_MS, has_one_or_says_why, search="Ticket 101 about")
        measure("the stale rows", "find", SEARCH_MS, lambda page: not page["rows"], mark="stale")
        measure("sorting by an output", "find", SEARCH_MS, is_full, sort="length")
        measure("the total and the labels", "count", SEARCH_MS, is_near(rows))
        measure("the total of a search", "count", SEARCH_MS, is_near(rows), search="parcel")
        pipe.sql("CREATE INDEX ON {target} (length)")
        measure("sorting with the user's index", "find", PAGE_MS, lambda page: not page["sorted_among"], sort="length")
