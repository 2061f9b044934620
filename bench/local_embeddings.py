"""A local model in the fleet, beside a bare onnxruntime loop that sorts its texts by length and writes nothing.

With --banking77, the folder of that data set's train.csv and test.csv, it embeds those questions, and reports the share
of test questions whose nearest training question has the same intent. BANKING77 is by Casanueva, Temčinas, Gerz,
Henderson and Vulić (2020), under CC BY 4.0.
"""

import csv
import time

from bench.meters import CpuMeter
from bench.stage import Stopwatch, require
from registry.learning import encoder_files

REPEATS = 3
ROWS, QUICK_ROWS = 3000, 500
MODEL = "Xenova/all-MiniLM-L6-v2"
BARE_TEXTS_A_RUN = 64

_RATE, _CPU = "rows/s", "CPU ms/row"
_WORDS = ["my", "card", "has", "not", "arrived", "and", "the", "transfer", "is", "still", "pending", "today"]


def run(stage, report, repeats, options):
    rows = options.rows or (QUICK_ROWS if options.quick else ROWS)
    texts = made_up_texts(rows)
    for _ in range(repeats):
        report.add("bare", bare(texts))
        report.add("rowmill", _in_the_fleet(stage, texts)[0])
    report.claim(f"{_RATE}: rowmill / bare", report.ratios("rowmill", "bare", _RATE), at_least=0.8)
    if options.banking77:
        report.add("banking77", {"same intent, %": 100 * _share_with_the_same_intent(stage, options.banking77)})


def made_up_texts(rows):
    return [" ".join([f"Ticket {n}:", *_WORDS[: 4 + n % 9]]) for n in range(rows)]


def bare(texts, use_vectors=lambda vectors: None, model=MODEL):
    import numpy as np
    import onnxruntime
    from tokenizers import Tokenizer

    pinned = encoder_files.pin(model)
    tokenizer = Tokenizer.from_file(encoder_files.fetch(pinned, encoder_files.TOKENIZER)).compile()
    session = onnxruntime.InferenceSession(str(encoder_files.fetch_weights(pinned)))
    began = time.process_time()
    with Stopwatch() as watch:
        tokens = sorted((each.ids for each in tokenizer.encode_batch(texts, padding=None, truncation=None)), key=len)
        for at in range(0, len(tokens), BARE_TEXTS_A_RUN):
            part = tokens[at : at + BARE_TEXTS_A_RUN]
            ids = np.array([each + [0] * (len(part[-1]) - len(each)) for each in part])
            mask = (ids != 0).astype(np.int64)
            (hidden,) = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * ids})
            sums = np.einsum("btd,bt->bd", hidden, mask.astype(np.float32))
            use_vectors(sums / np.linalg.norm(sums, axis=1, keepdims=True))
    return {_RATE: len(texts) / watch.seconds, _CPU: 1000 * (time.process_time() - began) / len(texts)}


def _in_the_fleet(stage, texts):
    """Returns the figures and the vectors. A first row loads the model before the clock starts."""
    with stage.site() as site:
        pipe = site.embeddings(1, provider="local", model=MODEL, transform={"index": False})
        processes = site.start()
        pipe.run()
        stage.settle()
        meter = CpuMeter(all=[stage.postgres.pid, stage.redis.pid, *(process.pid for process in processes)])
        with Stopwatch() as watch:
            pipe.sql(
                "INSERT INTO {source} SELECT n + 1, text FROM unnest(%s::text[]) WITH ORDINALITY t (text, n)", texts
            )
            pipe.wait(3600)
        cpu = meter.read()["all"]
        vectors = [row[0] for row in pipe.sql("SELECT embedding::real[] FROM {target} WHERE id > 1 ORDER BY id")]
        require(len(vectors) == len(texts), f"{len(vectors):,} of {len(texts):,} rows have a vector")
    return {_RATE: len(texts) / watch.seconds, _CPU: 1000 * cpu / len(texts)}, vectors


def _share_with_the_same_intent(stage, folder):
    import numpy as np

    train, test = (
        list(csv.DictReader((folder / name).read_text().splitlines(True))) for name in ("train.csv", "test.csv")
    )
    vectors = np.array(_in_the_fleet(stage, [row["text"] for row in train + test])[1], np.float32)
    nearest = (vectors[len(train) :] @ vectors[: len(train)].T).argmax(axis=1)
    return sum(row["category"] == train[n]["category"] for row, n in zip(test, nearest, strict=True)) / len(test)
