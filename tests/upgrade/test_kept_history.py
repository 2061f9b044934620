"""History that the released build kept in a rollup's target alone survives the upgrade."""

import pytest

pytestmark = [pytest.mark.system, pytest.mark.timeout(600)]

ROLLUP = """
name: {name}
kind: aggregate
source: sales
target: {name}
trigger: {{kind: change}}
on_source_delete: {on_delete}
group_by: [shop]
measures: [{{name: n, function: count}}, {{name: value, function: {function}, column: amount}}]
"""
ROLLUPS = {"totals": ("keep", "sum"), "maxima": ("keep", "max"), "mirrored": ("mirror", "sum")}


def test_deleted_and_truncated_rows_go_on_counting(released):
    installation = released()
    sql = installation.sql

    def wait():
        for name in ROLLUPS:
            installation.cli("wait", name)

    def rows(name):
        return {shop: (n, value) for shop, n, value in installation.fleet_sql(f"SELECT shop, n, value FROM {name}")}

    sql("CREATE TABLE sales (id int PRIMARY KEY, shop text, amount int)")
    sql("INSERT INTO sales VALUES (1, 'old', 7), (2, 'old', 9)")
    declarations = (ROLLUP.format(name=name, on_delete=mode, function=f) for name, (mode, f) in ROLLUPS.items())
    installation.apply("---".join(declarations), "--enable")
    wait()
    sql("TRUNCATE sales; INSERT INTO sales VALUES (3, 'a', 50), (4, 'a', 1), (5, 'a', 2), (6, 'b', 3), (7, 'c', 4)")
    wait()
    sql("DELETE FROM sales WHERE id = 3")
    wait()
    installation.stop()
    # These wait in the log, and the released build has not noticed the deleted group.
    sql(
        "DELETE FROM sales WHERE id = 6; UPDATE sales SET shop = 'd' WHERE id = 5; INSERT INTO sales VALUES (8, 'c', 5)"
    )
    installation.fleet_sql("DELETE FROM mirrored WHERE shop = 'c'")

    installation.upgrade()
    wait()
    totals = {"old": (2, 16), "a": (2, 51), "b": (1, 3), "c": (2, 9), "d": (1, 2)}
    maxima = {"old": (2, 9), "a": (2, 50), "b": (1, 3), "c": (2, 5), "d": (1, 2)}
    assert (rows("totals"), rows("maxima")) == (totals, maxima)
    assert rows("mirrored") == {"a": (1, 1), "c": (2, 9), "d": (1, 2)}

    installation.fleet_sql("DELETE FROM totals; DELETE FROM maxima WHERE shop <> 'old'")
    sql("INSERT INTO sales VALUES (9, 'old', 1)")
    wait()
    assert (rows("totals"), rows("maxima")) == (totals | {"old": (3, 17)}, maxima)
    # The released build kept no copy of the truncated rows, so their maximum cannot take in another row.
    (letter,) = installation.json("dlq", "list", "maxima")
    assert letter["key"] == "old"
    for name in ROLLUPS:
        installation.cli("verify", name)

    installation.fleet_sql("DELETE FROM maxima WHERE shop = 'old'")
    installation.cli("wait", "maxima")
    assert (rows("maxima")["old"], installation.json("dlq", "list", "maxima")) == ((1, 1), [])
