"""Calls, tokens and dollars beside a call for every changed row, with each saving apart."""

from dataclasses import dataclass

from bench import tickets
from bench.stage import require
from registry.operations import control

REPEATS = 1
HISTORY, NEW_ROWS, UPDATES = 10_000, 1000, 3000
# Of ten rows, three hold one of fifty stock texts. Of ten updates, one edits the text.
STOCK_TEXTS, REPEATED, EDITING = 50, 3, 1
MODEL = "gpt-6-luna"
RULES = "Judge the customer by the words of the ticket alone, and by nothing else. " * 65

_BODY = (
    f"CASE WHEN id % 10 < {REPEATED} THEN rpad('Stock ' || id / 10 % {STOCK_TEXTS}, 300, ' text') ELSE"
    f" {tickets.body()} END"
)


@dataclass(frozen=True)
class Case:
    """A saving is taken away by making the prompt read a column that defeats it."""

    label: str
    also_reads: str = ""
    caches: bool = False
    batch: bool = False
    rows_per_call: int = 1
    marks_the_opening: bool = True


CASES = [
    Case("a call for every changed row", "{{salt}}{{views}}"),
    Case("unrelated updates are skipped", "{{salt}}"),
    Case("+ repeated texts share an answer"),
    Case("+ the provider caches the opening", caches=True),
    Case("+ history goes by --batch", caches=True, batch=True),
    Case("+ rows_per_call: 10", caches=True, batch=True, rows_per_call=10),
    Case("the fourth case without a cache breakpoint", caches=True, marks_the_opening=False),
]


def run(stage, report, repeats, options):
    scale = 10 if options.quick else 1
    for _ in range(repeats):
        for case in CASES:
            report.add(case.label, _measure(stage, case, HISTORY // scale, NEW_ROWS // scale, UPDATES // scale))
    for case in CASES[1:]:
        # The target is for what Rowmill does unasked.
        target = {"at_most": 0.5} if case is CASES[3] else {}
        report.claim(
            f"{case.label}: share of the dollars", report.ratios(case.label, CASES[0].label, "dollars"), **target
        )


def _measure(stage, case, history, new_rows, updates):
    with stage.site({"batch_poll_seconds": 1}, prices_from="openai", cache_breakpoints=case.marks_the_opening) as site:
        pipe = tickets.pipe(
            site,
            model=MODEL,
            columns=(
                "id bigint PRIMARY KEY, body text, views int DEFAULT 0, salt bigint GENERATED ALWAYS AS (id) STORED"
            ),
            advanced={"rows_per_call": case.rows_per_call},
        )
        pipe.edit(transform={"prompt": RULES + "\n{{body}}" + case.also_reads, "reasoning": "none"})
        tickets.behave(pipe, prompt_cache=case.caches, prices_from="openai")
        pipe.insert(history, _BODY)
        pipe.apply(enable=False)
        site.start()
        control.enable(site.db, "bench", pipe.name, batch=case.batch)
        pipe.wait(300).insert(new_rows, _BODY)
        pipe.wait(300).sql(
            f"UPDATE {{source}} SET views = 1, body = CASE WHEN id / 10 % 10 < {EDITING}"
            f" THEN 'Edited ' || id || left(body, 288) ELSE body END WHERE id <= {updates}"
        )
        written = pipe.wait(300).value("SELECT count(*) FROM {target}")
        require(written == history + new_rows, f"{written:,} rows were written")
        stats = pipe.stats
        dollars = stats["usd"] + stats["batch_usd"]
        require(abs(pipe.status.spend_today.usd - dollars) < 0.001 * dollars, "Rowmill's account is not the provider's")
        calls = stats["requests"] + stats["batched"]
        require(case is not CASES[0] or calls == history + new_rows + updates, f"the baseline made {calls:,} calls")
        tokens = {
            kind: stats[f"{kind}_tokens"] + stats[f"batch_{kind}_tokens"]
            for kind in ("input", "cached", "cache_write", "output")
        }
        return {"calls": calls, **tokens, "dollars": dollars}
