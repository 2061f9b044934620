"""python -m bench [NAME...]"""

import argparse
import json
import sys
import time
from pathlib import Path

from bench import (
    distillation,
    embedding_memory,
    embeddings,
    estimate,
    evaluation,
    explain,
    files,
    functions,
    groups,
    idle,
    joined,
    large,
    latency,
    limits,
    local_embeddings,
    lookups,
    memory,
    outputs,
    overhead,
    partition,
    predict,
    rows,
    runs,
    savings,
    scale,
    snapshot,
    sql,
    status,
    throughput,
    training,
    untuned,
)
from bench.report import Report
from bench.stage import FAILURES, Stage

BENCHMARKS = {
    "throughput": throughput,
    "untuned": untuned,
    "large": large,
    "scale": scale,
    "partition": partition,
    "latency": latency,
    "memory": memory,
    "limits": limits,
    "overhead": overhead,
    "idle": idle,
    "status": status,
    "explain": explain,
    "rows": rows,
    "evaluation": evaluation,
    "groups": groups,
    "lookups": lookups,
    "outputs": outputs,
    "estimate": estimate,
    "savings": savings,
    "sql": sql,
    "joined": joined,
    "functions": functions,
    "embeddings": embeddings,
    "embedding_memory": embedding_memory,
    "local_embeddings": local_embeddings,
    "predict": predict,
    "training": training,
    "distillation": distillation,
    "runs": runs,
    "files": files,
    "snapshot": snapshot,
}


def main():
    options = _options()
    reports, failed = {}, []
    with Stage.running() as stage:
        machine = stage.machine()
        print(", ".join(f"{name} {value}" for name, value in machine.items()), flush=True)
        for name in options.names or BENCHMARKS:
            benchmark, report, began = BENCHMARKS[name], Report(), time.monotonic()
            repeats = options.repeats or (1 if options.quick else benchmark.REPEATS)
            print(f"\n== {name}: {_summary(benchmark)}", flush=True)
            try:
                benchmark.run(stage, report, repeats, options)
            except FAILURES as failure:
                print(f"FAILED: {failure}", flush=True)
                failed.append(name)
                reports[name] = {"failed": str(failure)}
            else:
                print(f"{report}\n\nMedian (min-max) of {repeats}; took {time.monotonic() - began:.0f} s.", flush=True)
                reports[name] = report.as_json()
            if options.json:
                document = {"machine": machine, "quick": options.quick, "benchmarks": reports}
                options.json.write_text(json.dumps(document, indent=2) + "\n")
    if failed:
        sys.exit(f"\nfailed: {', '.join(failed)}")


def _summary(benchmark):
    return benchmark.__doc__.splitlines()[0]


def _options():
    parser = argparse.ArgumentParser(
        prog="python -m bench",
        description="Exits with 1 if a benchmark's work was wrong. A missed target is only reported.",
        epilog="benchmarks, with their default repeats:\n"
        + "\n".join(f"  {name:<18}{each.REPEATS}  {_summary(each)}" for name, each in BENCHMARKS.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    parser.add_argument("--repeats", type=_positive, metavar="N", help="default: as listed below, or 1 with --quick")
    parser.add_argument("--quick", action="store_true", help="small sizes: shows that all works, and measures little")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write every sample here")
    parser.add_argument("--banking77", type=Path, metavar="FOLDER", help="the data set's train.csv and test.csv")
    group = parser.add_argument_group("throughput")
    group.add_argument(
        "--only", type=lambda names: names.split(","), help="contestants, or cases of untuned and distillation"
    )
    group.add_argument("--latency", type=int, metavar="MS", help="default: 0 and 500")
    group.add_argument("--rows", type=_positive, metavar="N", help=f"default: {throughput.ROWS}")
    group.add_argument("--concurrency", type=_positive, metavar="N", help="the provider's max_concurrency, for Rowmill")
    options = parser.parse_args()
    for given, known in (
        (options.names, BENCHMARKS),
        (options.only or (), [*throughput.CONTESTANTS, "pgai", *untuned.CASES, *distillation.CASES]),
    ):
        if unknown := [name for name in given if name not in known]:
            parser.error(f"unknown: {', '.join(unknown)}; choose from {', '.join(known)}")
    return options


def _positive(text):
    if not text.isdigit() or not int(text):
        raise argparse.ArgumentTypeError("should be 1 or more")
    return int(text)


if __name__ == "__main__":
    main()
