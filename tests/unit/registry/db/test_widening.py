"""Which column types hold which values."""

import pytest

from registry.db.widening import holds


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        ("integer", "bigint"),
        ("integer[]", "bigint[]"),
        ("integer", "numeric(12,2)"),
        ("integer", "double precision"),
        ("bigint", "numeric"),
        ("numeric(10,2)", "numeric(12,2)"),
        ("numeric(10,2)", "numeric(12,4)"),
        ("numeric(10,2)", "numeric"),
        ("real", "double precision"),
        ("character varying(5)", "character varying(9)"),
        ("character varying(5)", "text"),
        ("character(2)", "character varying(2)"),
        ("date", "timestamp(0) without time zone"),
        ("timestamp(3) with time zone", "timestamp with time zone"),
    ],
)
def test_widening_goes_one_way(narrow, wide):
    assert holds(wide, narrow)
    assert not holds(narrow, wide)


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("numeric(10,4)", "numeric(10,2)"),
        ("numeric(9,0)", "integer"),
        ("double precision", "bigint"),
        ("bigint[]", "integer"),
        ("bit(4)", "bit(3)"),
        ("vector(4)", "vector(3)"),
        ("jsonb", "json"),
    ],
)
def test_these_could_lose_values(column, values):
    assert not holds(column, values)
