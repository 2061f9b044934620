"""CSV and TSV, as people and programs save them."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from registry.errors import RowmillError
from registry.files.headings import column_names
from registry.files.quotes import MAX_ROW_BYTES
from tests.harness.files import read, workbook


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le"])
def test_a_byte_order_mark_declares_the_encoding(tmp_path, encoding):
    found = read(tmp_path, "\ufeffOrt\tn\r\nKöln\t1\r\n".encode(encoding), "f.txt")
    assert found[:2] == ({"ort": "text", "n": "bigint"}, [["Köln", "1"]])


@pytest.mark.parametrize(
    ("day", "century", "expected"),
    [
        ("3/14/65", "past", "3/14/1965"),
        ("3/14/05", "past", "3/14/2005"),
        ("14-Mar-65", "1900s", "14-Mar-1965"),
        ("3/14/85 10:30", "2000s", "3/14/2085 10:30"),
        ("3/14/1965", "2000s", "3/14/1965"),
    ],
)
def test_the_century_completes_a_year_of_two_digits(tmp_path, day, century, expected):
    assert read(tmp_path, f"day,n\n{day},1\n", century=century).rows == [[expected, "1"]]


@pytest.mark.parametrize(
    ("text", "message", "option", "rows"),
    [
        ("born,n\n14-Mar-65,1\n", "--century", {"century": "past"}, [["14-Mar-1965", "1"]]),
        ("1,2\n3,4\n", "--no-header", {"header": False}, [["1", "2"], ["3", "4"]]),
        ("2023,2024\n3,4\n", "--skip-rows 0", {"skip_rows": 0}, [["3", "4"]]),
        ("tags\na|b\nc|d\n", "--skip-rows 0 if it names", {"skip_rows": 0}, [["a|b"], ["c|d"]]),
        ("People\nname;city\nAda;Oslo\n", "--skip-rows 1 if it is a title", {"skip_rows": 1}, [["Ada", "Oslo"]]),
        ("price\n1,5\n2,75\n", "--skip-rows 0", {"skip_rows": 0}, [["1.5"], ["2.75"]]),
        ('a,b\n1,"Hi" she said\n', "line 2 .* --no-quotes", {"quotes": False}, [["1", '"Hi" she said']]),
        (
            'n\ttext\n1\t"a\n2\tb\n3\tc"\n4\td\n',
            "line 2 would join rows .* --no-quotes",
            {"quotes": False},
            [["1", '"a'], ["2", "b"], ["3", 'c"'], ["4", "d"]],
        ),
        ('n\ttext\n1\t"a\nb\tc"\n', "--quotes", {"quotes": True}, [["1", "a\nb\tc"]]),
        ("a,b,,\nw,x,y,z\n", "--skip-rows 0 if it is the header", {"skip_rows": 0}, [["w", "x", "y", "z"]]),
        ('a,b\n1,"cut of', "never closed; it opens on line 2; add --no-quotes", {"quotes": False}, [["1", '"cut of']]),
        ("a\n1\n".encode("utf-16-le"), "--encoding utf-16-le", {"encoding": "utf-16-le"}, [["1"]]),
    ],
)
def test_the_option_that_a_refusal_names_settles_the_file(tmp_path, text, message, option, rows):
    with pytest.raises(RowmillError, match=message):
        read(tmp_path, text)
    assert read(tmp_path, text, **option).rows == rows


def test_quotes_in_tsv_are_read_as_the_file_uses_them(tmp_path):
    assert read(tmp_path, 'n\ttext\n1\t"a\nb"\n2\t"c ""d"""\n').rows == [["1", "a\nb"], ["2", 'c "d"']]
    assert read(tmp_path, 'n\ttext\n1\t"Hi" she said\n2\t"a\n').rows == [["1", '"Hi" she said'], ["2", '"a']]


def test_a_stray_quote_far_into_a_file_joins_no_rows(tmp_path):
    start = "a,b\n" + f'1,"{"x" * 1000}\ny"\n' * 1500
    assert len(read(tmp_path, start).rows) == 1500
    with pytest.raises(RowmillError, match="line 3,004 has text after a closing quote"):
        read(tmp_path, f'{start}2,"open\n3,lost\n4,"b"\n')


def test_a_title_of_several_cells_is_left_out_above_a_clear_header(tmp_path):
    found = read(tmp_path, "Sales,March,,\nname,city,land,n\nAda,Oslo,NO,1\n")
    assert found[1:] == ([["Ada", "Oslo", "NO", "1"]], ["Sales March"])


@pytest.mark.parametrize("line_end", ["\n", "\r\r\n"])
def test_a_list_in_a_single_column_is_not_split(tmp_path, line_end):
    found = read(tmp_path, "tags\nred|blue\ngreen|red\nblue|teal\n".replace("\n", line_end))
    assert found == ({"tags": "text"}, [["red|blue"], ["green|red"], ["blue|teal"]], [])


def test_a_separator_can_be_named(tmp_path):
    assert read(tmp_path, "a:b\n1,2:3\n", separator=":").rows == [["1.2", "3"]]


def test_addresses_and_codes_are_text_and_settle_no_decimal_mark(tmp_path):
    found = read(tmp_path, "ip,code,n\n192.168.100.200,555.123.456,1.234\n172.116.200.100,800.555.199,2.500\n")
    assert found.types == {"ip": "text", "code": "text", "n": "numeric"}
    assert found.rows[0] == ["192.168.100.200", "555.123.456", "1.234"]
    assert read(tmp_path, "a;n\nx;1.234.567\n").rows == [["x", "1234567"]]


@pytest.mark.parametrize(
    "footer",
    [
        "Total,,1234",
        ',Grand Total:,"$1,234.00"',
        "TOTAL,,5\n,,\nSource: the shop,,",
        "Total (2 rows),-,USD 5",
        "Subtotal,,5\nTotal,,5\nAverage,,2.5",
    ],
)
def test_totals_and_notes_below_the_data_are_left_out(tmp_path, footer):
    text = f"id,name,n\n1,a,2\n2,b,3\n{footer}\n"
    found = read(tmp_path, text)
    assert found[:2] == ({"id": "bigint", "name": "text", "n": "bigint"}, [["1", "a", "2"], ["2", "b", "3"]])
    assert len(read(tmp_path, text, keep_footer=True).rows) == 2 + len(found.left_out) > 2


def test_a_total_that_is_alone_in_the_last_block_is_left_out(tmp_path):
    rows = f"1,{'x' * 1021}\n" * (MAX_ROW_BYTES // 1024)
    assert read(tmp_path, f"a,b\n{rows[:-5]}\nTotal,5\n").left_out == ["Total 5"]


@pytest.mark.parametrize("text", ["a,b,n\nShell,UK,1\nTotal,France,2\n", "a,n\nTotal,1\nMen,2\nTotal,3\n"])
def test_a_row_that_only_starts_like_a_total_is_data(tmp_path, text):
    assert len(read(tmp_path, text).rows) == text.count("\n") - 1


@pytest.mark.parametrize(
    "text",
    [
        "name,n\nShell,4\nBP,5\nTotal,9\n",
        "name;n;mean\nShell;1.000,50;2\nBP;(0,25);4\nTotal;1.000,25;3\n",
        "name,share\na,33%\nb,33%\nc,33%\nTotal,100%\n",
        "name,land,n\nShell,UK,4\nTotal,,9\n",
        pytest.param("name,n\na,-700\n" + "b,1\n" * 1000 + "Total,300\n", id="long"),
    ],
)
def test_a_total_below_names_is_left_out_if_it_is_their_sum_or_leaves_a_gap(tmp_path, text):
    found = read(tmp_path, text)
    assert (len(found.rows), len(found.left_out)) == (text.count("\n") - 2, 1)


@pytest.mark.parametrize("name", ["f.csv", "f.xlsx"])
def test_a_last_row_named_total_that_is_no_sum_is_not_dropped(tmp_path, name):
    rows = [["name", "n"], ["Shell", 5], ["BP", 7], ["Total", 9]]
    content = workbook(Sheet=rows) if name == "f.xlsx" else "".join(f"{a},{b}\n" for a, b in rows)
    with pytest.raises(RowmillError, match=r"'Total 9' at its end .* not the sum .* --keep-footer"):
        read(tmp_path, content, name)
    assert read(tmp_path, content, name, keep_footer=True).rows[-1] == ["Total", "9"]


def test_only_the_apostrophe_before_a_formula_is_removed(tmp_path):
    rows = read(tmp_path, "a\n'-1.3%\n''=1\n'tis\n'-5\n").rows
    assert rows == [["-1.3%"], ["'=1"], ["'tis"], ["'-5"]]


def test_an_apostrophe_that_opens_a_quotation_is_kept(tmp_path):
    rows = read(tmp_path, "a\n'-' means none\n'@home'\n'@ada it's late\n''=A1&'x'\n").rows
    assert rows == [["'-' means none"], ["'@home'"], ["@ada it's late"], ["=A1&'x'"]]
    assert read(tmp_path, "a\n'-)\n", keep_apostrophes=True).rows == [["'-)"]]


def test_repeated_names_are_numbered():
    assert column_names(["cost $", "cost %", "cost_2", "Cost", ""]) == [
        "cost",
        "cost_3",
        "cost_2",
        "cost_4",
        "column_5",
    ]


@settings(derandomize=True, deadline=None, database=None, max_examples=60)
@given(st.lists(st.builds(str.__add__, st.sampled_from(["", "x" * 59, "x" * 62]), st.text("aé語 _%", max_size=6))))
def test_names_are_distinct_and_stay_the_same_when_they_come_back_as_headings(headings):
    names = column_names(headings)
    assert len(set(names)) == len(names)
    assert all(len(name.encode()) <= 63 for name in names)
    assert column_names(names) == column_names(headings, names) == names
