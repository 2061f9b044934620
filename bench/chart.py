"""python -m bench.chart RESULTS.json > docs/throughput.svg, from what `throughput --json` wrote."""

import json
import sys
from pathlib import Path
from statistics import median

NAMES = {
    "bare": "Bare loop, not durable",
    "rowmill": "Rowmill",
    "daft": "Daft, not durable",
    "pgqueuer": "PgQueuer",
    "cocoindex": "CocoIndex",
    "celery": "Celery, a task a row",
}
PANELS = {0: "Rows a second, instant model", 500: "Rows a second, 500 ms model"}
LABELS, PANEL, BAR, LINE = 160, 320, 250, 28


def main(path):
    samples = json.loads(Path(path).read_text())["benchmarks"]["throughput"]["samples"]
    panels = {ms: title for ms, title in PANELS.items() if f"rowmill, {ms} ms" in samples}
    rates = {(name, ms): median(samples[f"{name}, {ms} ms"]["rows/s"]) for name in NAMES for ms in panels}
    size = f'width="{LABELS + PANEL * len(panels)}" height="{LINE * (len(NAMES) + 1) + 16}"'
    print(f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13" fill="#171c24">')
    print(f'<rect {size} rx="8" fill="#fff"/>')
    for row, label in enumerate(NAMES.values(), 1):
        print(f'<text x="{LABELS - 10}" y="{row * LINE + 22}" text-anchor="end">{label}</text>')
    for column, (ms, title) in enumerate(panels.items()):
        x = LABELS + column * PANEL
        print(f'<text x="{x}" y="22" font-weight="bold">{title}</text>')
        for row, name in enumerate(NAMES, 1):
            width, colour = (
                round(BAR * rates[name, ms] / max(rates.values())),
                "#0f766e" if name == "rowmill" else "#a8b1bd",
            )
            print(f'<rect x="{x}" y="{row * LINE + 8}" width="{width}" height="19" rx="3" fill="{colour}"/>')
            print(f'<text x="{x + width + 6}" y="{row * LINE + 22}">{rates[name, ms]:,.0f}</text>')
    print("</svg>")


if __name__ == "__main__":
    main(*sys.argv[1:])
