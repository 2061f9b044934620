"""One rollup for each period. Run `rowmill apply examples/typed/declarations.py --enable`, or run this file."""

import rowmill
from rowmill.declarations import GroupKey, Measure, Rollup, Trigger

rollups = [
    Rollup(
        name=f"visits_per_{period}",
        source="visits",
        target=f"visits_per_{period}",
        trigger=Trigger(kind="change"),
        group_by=[GroupKey(column="visited_at", period=period, as_=period), GroupKey(column="page")],
        measures=[Measure(name="visits", function="count")],
    )
    for period in ("day", "week", "month")
]

if __name__ == "__main__":
    with rowmill.Client() as client:
        for applied in client.apply(rollups, enable=True):
            print(applied.name, applied.change)
