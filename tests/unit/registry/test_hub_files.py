"""Choosing a dataset's files, and reading several files as one table."""

from io import BytesIO

import pyarrow as pa
import pytest
from pyarrow import parquet

from registry.connectors.hubs.handler import chosen_files
from registry.connectors.hubs.hub import HubFile
from registry.errors import RowmillError
from registry.files.formats import FileOptions
from registry.files.parts import PartsReader
from registry.settings.model import Settings


def chosen(names, pattern):
    return [file.name for file in chosen_files([HubFile(name, 1) for name in names], pattern, [".csv"])]


def read(folder):
    reader = PartsReader({path.name: path for path in sorted(folder.iterdir())}, "parts", FileOptions())
    spool, _ = reader.spool(file := BytesIO())
    return spool.columns, file.getvalue().decode().replace('"', "").splitlines()


def test_a_name_comes_before_a_pattern_and_parts_are_in_order():
    assert chosen(["a1.csv", "a[1].csv"], "a[1].csv") == ["a[1].csv"]
    assert chosen(["x/b.csv", "x/a.csv", "c.csv"], "x/*") == ["x/a.csv", "x/b.csv"]
    assert chosen(["README.md", "A.CSV.gz"], None) == ["A.CSV.gz"]
    described = [HubFile(name, 1) for name in ("dataset_infos.json", "train.csv")]
    assert chosen_files(described, None, [".csv", ".json"]) == described[1:]
    assert chosen_files(described[:1], None, [".csv", ".json"]) == described[:1]
    with pytest.raises(RowmillError, match=r"no file 'trian.csv'; did you mean 'train.csv'"):
        chosen(["train.csv"], "trian.csv")


def test_the_values_of_all_parts_decide_a_type(tmp_path):
    (tmp_path / "a.csv").write_text("n,day\n1,01/02/2025\n")
    (tmp_path / "b.csv").write_text("day,n\n25/02/2025,2.5\n")
    assert read(tmp_path)[0] == {"n": "numeric", "day": "date"}


def test_parts_of_json_lines_and_parquet_may_differ_in_their_types(tmp_path):
    (tmp_path / "a.jsonl").write_text('{"n": 1, "late": null, "code": 5}')
    (tmp_path / "b.jsonl").write_text('{"n": 1.234, "late": 3, "code": "1,000"}')
    parquet.write_table(pa.table({"n": [2], "late": [4], "code": ["x"]}), tmp_path / "c.parquet")
    columns, rows = read(tmp_path)
    assert (columns["n"], columns["code"], rows) == ("numeric", "text", ["1,,5", "1.234,3,1,000", "2,4,x"])


def test_parts_with_other_columns_are_refused(tmp_path):
    (tmp_path / "test.csv").write_text("id\n1\n")
    (tmp_path / "train.csv").write_text("id,label\n1,a\n")
    with pytest.raises(RowmillError, match="should have the same columns, but only one has label"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("fields", "refusal"),
    [({"token_env": "KGAT_pasted"}, "the name of the variable"), ({"user": "ann"}, "both user and key_env")],
)
def test_a_wrong_login_is_refused_without_repeating_it(fields, refusal):
    with pytest.raises(RowmillError, match=refusal) as refused:
        Settings.parse({"kaggle": fields})
    assert "pasted" not in str(refused.value)
