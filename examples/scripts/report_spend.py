"""Print a month's spend for each pipeline, the dearest first. Set ROWMILL_URL and ROWMILL_TOKEN."""

import argparse
from collections import Counter

import rowmill

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("month", nargs="?", help="such as 2025-01; by default this one")
options = parser.parse_args()

dollars, calls = Counter(), Counter()
with rowmill.Client() as client:
    for line in client.spend(month=options.month):
        dollars[line.pipeline] += line.usd
        calls[line.pipeline] += line.calls
for pipeline, usd in dollars.most_common():
    print(f"{pipeline:<40}{calls[pipeline]:>12,} calls{usd:>12,.2f} USD")
