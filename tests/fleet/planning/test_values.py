"""What is plainly meant is accepted, a wrong value never is, and PostgreSQL stores what was accepted."""

from decimal import Decimal
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from registry.db.catalog import Catalog
from registry.db.statements import as_json
from registry.plans.recipes import Output
from registry.transforms.per_row.fields import output_converter
from registry.transforms.per_row.values import BadValue

UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"
# For each type: answers with the text of what is stored, and answers that are refused.
CASES = {
    "text": ([(" é\\'", " é\\'"), (5, "5"), (True, "true"), (Decimal("1.50"), "1.50")], ["a\0", ["a"], {}]),
    "varchar(3)": ([("😀😀😀", "😀😀😀")], ["four", 1234]),
    "smallint": ([(" 7 ", "7"), (Decimal("7.0"), "7"), (-32768, "-32768")], [32768, 1.5, True, "7 days", "1,000", ""]),
    "bigint": ([(2**63 - 1, str(2**63 - 1)), ("1e3", "1000")], [2**63, "1e99999", "NaN"]),
    "numeric": ([("0.1234567890123456789012345678901", "0.1234567890123456789012345678901")], ["Infinity", "1e-20000"]),
    "numeric(4,2)": ([("99.994", "99.99"), ("-1.005", "-1.01")], ["99.995", 100, -100]),
    "numeric(30,2)": ([(10**27, f"{10**27}.00")], [10**28]),
    "real": ([(0, "0"), ("0.5", "0.5")], ["1e39", "1e-46"]),
    "float8": ([("1e308", "1e+308")], ["1e309", "1e-400", float("nan")]),
    "boolean": ([(False, "false"), (" True", "true")], [1, "maybe", ""]),
    "date": ([(" 2025-01-31", "2025-01-31")], ["01/02/2025", "2025-02-30", "2025-W05", "today", 20250131]),
    "time": ([("9:30", "09:30:00"), ("14:30:00+02:00", "14:30:00")], ["2025", "25:00", "2:30 PM"]),
    "timestamp": ([("2025-01-31T01:00+02:00", "2025-01-30 23:00:00")], ["2025-01-31+02:00", "0001-01-01T00:00+01:00"]),
    "timestamptz": (
        [("2025-01-31 14:30", "2025-01-31 14:30:00+00"), ("2025-01-31", "2025-01-31 00:00:00+00")],
        ["now"],
    ),
    "uuid": ([(UUID.upper(), UUID), (UUID.replace("-", ""), UUID)], [UUID[:-1], UUID.replace("c99", "c_9")]),
    "jsonb": ([({"a": [1]}, '{"a": [1]}'), ("\\u0000", '"\\\\u0000"')], [{"a": "\0"}]),
    "mood": ([("good", "good"), (" BAD ", "bad")], ["fine", 1]),
    "short": ([("ab", "ab")], ["abc"]),
    "integer[]": ([([1, "2"], "{1,2}"), ([], "{}")], [1, [None], [[1]], [2**31]]),
    "numeric(2,1)[]": ([([9.94], "{9.9}")], [[9.95]]),
    "mood[]": ([(["Good"], "{good}")], [["fine"]]),
}


@pytest.fixture(scope="module")
def column(shared_site):
    shared_site.sql("CREATE TYPE mood AS ENUM ('good', 'bad'); CREATE DOMAIN short AS varchar(2)")

    @cache
    def column(type_name):
        """Its converter, and a function that evaluates SQL over a value `v` which is read as results are."""
        with shared_site.db.transaction() as tx:
            type_ = Catalog(tx).type_named(type_name)

        def select(expression, value, **values):
            with shared_site.db.transaction() as tx:
                statement = f"SELECT {expression} FROM json_to_recordset(%(rows)s::json) AS w (v {type_.sql})"
                return tx.value(statement, rows=as_json([{"v": value}]), **values)

        return output_converter(Output("v", type_.sql, type_.shape)), select

    return column


@pytest.mark.parametrize("type_name", CASES)
def test_what_is_plainly_meant_is_stored(column, type_name):
    convert, select = column(type_name)
    answers, texts = zip(*CASES[type_name][0], strict=True)
    assert tuple(select("v::text", convert(answer)) for answer in answers) == texts


@pytest.mark.parametrize("type_name", CASES)
def test_a_wrong_value_is_refused(column, type_name):
    convert, _ = column(type_name)
    for answer in [*CASES[type_name][1], None]:
        with pytest.raises(BadValue):
            convert(answer)


NUMBERS = (
    st.builds("{}e{}".format, st.integers(-99999, 99999), st.integers(-50, 40) | st.integers(-330, 310))
    | st.decimals(-101, 101, places=3)
    | st.builds(lambda bits, step: 2**bits + step, st.sampled_from([15, 31, 63]), st.integers(-2, 2))
)
ZONES = st.sampled_from(["", "Z", "+05:30", "-11:00"])
MOMENTS = st.builds(lambda moment, zone: moment.isoformat() + zone, st.datetimes(), ZONES)
ANSWERS = {
    **dict.fromkeys(["smallint", "bigint", "numeric", "numeric(4,2)", "real", "float8"], NUMBERS),
    **dict.fromkeys(["text", "varchar(3)"], st.text(max_size=5)),
    "date": st.dates().map(str),
    "time": st.builds("{}{}".format, st.times(), ZONES),
    "timestamptz": MOMENTS,
    "uuid": st.uuids().map(str),
}


@pytest.mark.parametrize("type_name", ANSWERS)
@settings(derandomize=True, deadline=None, max_examples=40)
@given(data=st.data())
def test_what_is_accepted_is_what_postgresql_reads_in_the_answer(column, type_name, data):
    convert, select = column(type_name)
    answer = data.draw(ANSWERS[type_name])
    try:
        value = convert(answer)
    except BadValue:
        return
    read = f"%(answer)s::{'numeric' if type_name.endswith('int') else 'text'}::{type_name}"
    assert select(f"v = {read}", value, answer=str(answer))
