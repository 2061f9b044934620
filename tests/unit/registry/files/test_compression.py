"""Compressed files, and the limit on how far a file may expand."""

import bz2
import gzip
import io
import lzma
import subprocess
import sys
import zipfile

import pyarrow as pa
import pytest
import xlsxwriter

from registry.errors import RowmillError
from tests.harness.files import parquet_file, read, workbook

CSV = b"a,b\n1,x\n"


def archive(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as packed:
        for name, content in members.items():
            packed.writestr(name, content)
    return file.getvalue()


@pytest.mark.parametrize(
    ("name", "pack"),
    [
        ("f.CSV.GZ", gzip.compress),
        ("f.csv.bz2", bz2.compress),
        ("f.csv.xz", lzma.compress),
        ("f.zip", lambda content: archive({"in/f.csv": content, "__MACOSX/._f.csv": b"attributes"})),
        ("unpacked_on_the_way.csv.gz", bytes),
    ],
)
def test_a_compressed_file_gives_the_rows_of_its_content(tmp_path, name, pack):
    assert read(tmp_path, pack(CSV), name) == read(tmp_path, CSV)


def test_a_file_that_is_cut_off_or_has_several_members_is_refused(tmp_path):
    with pytest.raises(RowmillError, match="damaged or cut off"):
        read(tmp_path, gzip.compress(CSV)[:-4], "f.csv.gz")
    with pytest.raises(RowmillError, match="it holds 2 files"):
        read(tmp_path, archive({"a.csv": CSV, "b.csv": CSV}), "f.zip")


def large_workbook(part):
    with zipfile.ZipFile(io.BytesIO(workbook(Sheet=[["a"], ["x"]]))) as small:
        return archive({name: small.read(name) for name in small.namelist()} | {part: b" " * 110_000_000})


def workbook_of_one_repeated_text():
    with xlsxwriter.Workbook(file := io.BytesIO(), {"in_memory": True}) as book:
        book.add_worksheet().write_column(0, 0, ["a", *["x" * 30_000] * 4000])
    return file.getvalue()


def large_parquet():
    table = pa.table({"a": pa.repeat("x" * 100_000, 1100)})
    return parquet_file(table, compression="zstd", use_dictionary=False)


# Reads a file with a cap on the memory that the process may write to, and prints the refusal.
READ_UNDER_A_CAP = """
import io, pathlib, resource, sys
from registry.errors import RowmillError
from registry.files.formats import FileOptions
from registry.files.reading import FileReader

resource.setrlimit(resource.RLIMIT_DATA, (600_000_000, 600_000_000))
resource.setrlimit(resource.RLIMIT_FSIZE, (101_000_000, 101_000_000))
for path in sorted(pathlib.Path(sys.argv[1]).iterdir()):
    try:
        with FileReader(path, path.name, FileOptions()) as reader:
            reader.spool(io.BytesIO())
    except RowmillError as error:
        print(error)
"""


@pytest.mark.system
def test_a_file_that_expands_past_the_limit_is_refused_under_caps_on_memory_and_disk(tmp_path):
    block = b"1\n" * 5_000_000
    files = {
        "10 GB.csv.gz": gzip.compress(block) * 1000,
        "10 GB.csv.xz": lzma.compress(block, preset=0) * 1000,
        "archive.zip": archive({"f.csv": block * 11}),
        "pages.parquet": large_parquet(),
        "repeated.xlsx": workbook_of_one_repeated_text(),
        "sheet.xlsx": large_workbook("xl/worksheets/sheet1.xml"),
        "texts.xlsx": large_workbook("xl/sharedStrings.xml"),
    }
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    done = subprocess.run([sys.executable, "-c", READ_UNDER_A_CAP, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    expected = [f"{name}: it expands to more than 100 MB and more than 200 times its size" for name in files]
    assert [line.partition(",")[0] for line in done.stdout.splitlines()] == expected
