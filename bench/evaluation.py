"""How often the interval of `eval` covers the true accuracy, over 100 seeds, with a model whose accuracy is known.

With --banking77 the rows are that data set's test questions and intents. Otherwise they are made up.
"""

import csv
import random

from bench.stage import Stopwatch, require
from registry.operations.evaluating import EvaluationOptions, evaluate

REPEATS = 1
SAMPLE, ACCURACY = 200, 0.85


def run(stage, report, repeats, options):
    seeds = 10 if options.quick else 100
    texts, truths = zip(*_labelled_texts(options.banking77), strict=True)
    labels, draw = sorted(set(truths)), random.Random(0)
    answers = [truth if draw.random() < ACCURACY else labels[labels.index(truth) - 1] for truth in truths]
    accuracy = sum(map(str.__eq__, answers, truths)) / len(truths)
    with stage.site() as site:
        outputs = [{"column": "intent", "values": labels}]
        pipe = site.pipe(columns="id bigint PRIMARY KEY, body text, truth text", transform={"outputs": outputs})
        # The end of each text tells the simulated model what to answer.
        bodies = [f"{text} [{answer}]" for text, answer in zip(texts, answers, strict=True)]
        pipe.behave(answers=[{"contains": f"[{label}]", "fields": {"intent": label}} for label in labels])
        pipe.sql(
            "INSERT INTO {source} SELECT id, body, truth"
            " FROM unnest(%s::text[], %s::text[]) WITH ORDINALITY AS given (body, truth, id)",
            bodies,
            list(truths),
        )
        site.start()
        pipe.run()

        def score(rows, seed):
            return evaluate(site.db, "bench", pipe.name, EvaluationOptions({"intent": "truth"}, rows, seed)).variants[0]

        require(score(len(truths), 0).accuracy == accuracy, "the accuracy over all rows is not the model's")
        with Stopwatch() as watch:
            intervals = [score(SAMPLE, seed).interval for seed in range(seeds)]
    covered = sum(interval.low <= accuracy <= interval.high for interval in intervals)
    figures = {"true accuracy, %": 100 * accuracy, "covered, %": 100 * covered / seeds}
    report.add(f"{len(truths):,} rows", figures | {"s an evaluation": watch.seconds / seeds})


def _labelled_texts(banking77):
    if banking77 is None:
        return [(f"question {n}", f"intent_{n % 77}") for n in range(3080)]
    with (banking77 / "test.csv").open(newline="", encoding="utf-8") as file:
        return [(row["text"], row["category"]) for row in csv.DictReader(file)]
