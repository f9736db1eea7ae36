import re
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from firmware_interface.errors import InputError
from testbed.store.tables import append_rows, csv_blocks, csv_text, read_table, write_rows, write_table

CLEAN = "ds_ns,kf_db,label\n1275.5,-8.25,Büro\n45.125,12.5,hall\n3.0,0.75,hall\n"
VALUES = [[1275.5, -8.25], [45.125, 12.5], [3.0, 0.75]]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "table.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        return read_table(tmp_path / "table.csv")

    return read


SAVED_FORMS = {
    "clean": CLEAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "decimal commas and tabs": GERMAN.replace(";", "\t"),
    "quoted decimal commas": re.sub(r"[^;\n]+", r'"\g<0>"', GERMAN).replace(";", ","),
    "thousands": GERMAN.replace("1275", "1.275"),
    "thousands with spaces": GERMAN.replace("1275", "1\u00a0275"),
    "spaces": "# " + CLEAN.replace(",", ", "),
    "only spaces": CLEAN.replace(",", " "),
    "headings": CLEAN.replace("ds_ns,kf_db,label", "DS (ns),KF dB ,Label"),
    "title": "Campaign 3, floor 2, lab\n\n" + CLEAN,
    "title in another encoding": "20 °C\n".encode("cp1252") + CLEAN.encode(),
    "padded title": "Messung 2026;;\n;;\n" + GERMAN,
    "export details": "sep=;\nRows;3\nExported;today\n" + GERMAN,
    "group headings": "delay,,\n" + CLEAN,
    "blank rows": CLEAN.replace("hall\n", "hall\n\n  \n,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "a note of two lines": CLEAN.replace("\n", ',"see\nmap, p. 2"\n').replace('label,"see\nmap, p. 2"', "label,note"),
    "typographic minus": CLEAN.replace("-", "−"),
    "decomposed accents": CLEAN.replace("ü", "u\u0308"),
    "column order": "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_tables_as_people_save_them(read, form):
    table = read(SAVED_FORMS[form])
    assert table.numbers(["ds_ns", "kf_db"]).tolist() == VALUES
    assert table.texts("label") == ["Büro", "hall", "hall"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("ds_ns,kf_db,label\n", "no data rows"),
        (CLEAN.partition("\n")[2], "no header"),
        (b"PK\x03\x04rest", "workbook"),
        (CLEAN.replace("kf_db", "k"), "no column kf_db: its header, row 1, has ds_ns, k, label"),
        (CLEAN.replace("label", "DS_NS"), "names column ds_ns twice"),
        ("Title\n\n" + CLEAN.replace("12.5", ""), "row 5, column kf_db: the cell is empty"),
        (CLEAN.replace("-8.25", ""), "row 2, column kf_db: the cell is empty"),
        (CLEAN.replace("Büro", " "), "row 2, column label: the cell is empty"),
        (CLEAN.replace("12.5", "NaN"), "row 3, column kf_db: 'NaN' is not a finite number"),
        (CLEAN.replace("12.5", "#DIV/0!"), "row 3, column kf_db: '#DIV/0!'"),
        (CLEAN.replace("12.5", "12,5"), "row 3 has 4 cells, but the header has 3"),
        (CLEAN.replace("12.5,", ""), "row 3 has 2 cells"),
        (CLEAN.replace("1275.5", '"1,275"'), "row 2, column ds_ns: '1,275'"),
        (GERMAN.replace("1275,5", "1.275"), "row 2, column ds_ns: '1.275'"),
        (CLEAN.replace("label\n", "label\nns,dB,\n"), "row 2, column ds_ns: 'ns'"),
        (CLEAN.replace("Büro", '"Büro'), "row 2.*unclosed quote"),
        (CLEAN.encode("cp1252"), "row 2, column label: .* is not UTF-8"),
    ],
)
def test_faults_are_named_with_their_place(read, content, message):
    with pytest.raises(InputError, match=message):
        table = read(content)
        table.numbers(["ds_ns", "kf_db"])
        table.texts("label")


def test_rows_keep_their_numbers_across_blocks_and_blanks(read):
    table = read("a,b\n" + "1,x\n\n" * 15_000)
    assert table.row_numbers.tolist() == list(range(2, 30_002, 2))
    assert table.blank_rows == 14_999


@pytest.mark.parametrize("limit", ["MAX_TABLE_BYTES", "MAX_TABLE_CELLS"])
def test_a_table_over_the_limit_is_refused(read, monkeypatch, limit):
    monkeypatch.setattr(f"testbed.store.tables.reading.{limit}", 8)
    with pytest.raises(InputError, match="the limit for a table"):
        read(CLEAN)


def test_text_never_becomes_a_formula_and_numbers_stay_numbers():
    assert csv_text([["=1+1", "@x", "-2+3", "-2.5", -2.5, "a,b"]]) == "'=1+1,'@x,'-2+3,-2.5,-2.5,\"a,b\"\r\n"


@settings(max_examples=40, deadline=None, derandomize=True, database=None)
@given(
    st.lists(
        st.tuples(st.floats(allow_nan=False, allow_infinity=False), st.text('ab=+-@ ,;"1é', min_size=1).map(str.strip)),
        min_size=1,
    )
)
def test_what_is_written_reads_back(tmp_path_factory, rows):
    numbers, texts = zip(*rows, strict=True)
    path = tmp_path_factory.getbasetemp() / "round-trip.csv"
    path.write_bytes(b"".join(csv_blocks({"value": np.array(numbers), "name": texts})))
    table = read_table(path)
    assert table.numbers(["value"])[:, 0].tolist() == list(numbers)
    assert table.texts("name", allow_empty=True) == list(texts)


def test_a_file_is_written_again_only_with_the_same_content(tmp_path):
    columns = {"x": np.array([1 / 3, np.nan, -np.inf, 2.0]), "n": np.arange(4)}
    for _ in range(2):
        write_table(tmp_path / "t.csv", columns)
    with pytest.raises(InputError, match="never overwritten"):
        write_table(tmp_path / "t.csv", {name: column[:3] for name, column in columns.items()})
    assert (tmp_path / "t.csv").read_text().split() == ["x,n", "0.333333,0", "nan,1", "-inf,2", "2.0,3"]


def test_rows_are_written_by_name_and_appended_under_one_header(tmp_path):
    write_rows(tmp_path / "whole.csv", [{"a": 1, "b": "=x"}, {"b": None, "a": 2}])
    for row in ([1, "=x"], [2, None]):
        append_rows(tmp_path / "grown.csv", "ab", [row])
    assert (tmp_path / "whole.csv").read_text() == (tmp_path / "grown.csv").read_text() == "a,b\n1,'=x\n2,\n"


def test_a_full_disk_leaves_no_half_row(tmp_path):
    append_rows(tmp_path / "t.csv", "a", [[1]])
    script = """
import pathlib, resource, testbed.store.tables
resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
testbed.store.tables.append_rows(pathlib.Path("t.csv"), "a", [["long" * 9]])
"""
    assert b"File too large" in subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True).stderr
    assert (tmp_path / "t.csv").read_text() == "a\n1\n"


def test_spaces_between_numbers_with_decimal_commas_separate_them(read):
    assert read("ds pl k\n45,2 110,3 3,1\n46,5 120,0 2,5\n").numbers(["pl"])[:, 0].tolist() == [110.3, 120]


@pytest.mark.parametrize("text", ["a;b\n310;1\n3.521;2\n", "a;b\n310;1\n3,521;2\n", "a\tb\n310\t1\n3.521\t2\n"])
def test_thousands_that_could_be_decimals_are_refused(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    with pytest.raises(InputError, match=r"row 3, column a: '3.521' may have grouped thousands"):
        read_table(tmp_path / "table.csv").numbers(["a"])


@pytest.mark.parametrize("text", ["a;b\n2.000;1\n3.521;2\n", "a;b\n2;1.5\n3.521;2\n", "a,b\n2,1\n3.521,2\n"])
def test_three_decimals_are_read_where_nothing_speaks_for_thousands(tmp_path, text):
    (tmp_path / "table.csv").write_text(text)
    assert read_table(tmp_path / "table.csv").numbers(["a"])[:, 0].tolist() == [2, 3.521]


def test_a_space_after_each_comma_is_no_separator(tmp_path):
    (tmp_path / "table.csv").write_text("site, Rise time (ns), peak\npos 1, 2.5, 7\npos 2, 3.5, 8\n")
    assert read_table(tmp_path / "table.csv").numbers(["rise_time_ns", "peak"]).tolist() == [[2.5, 7], [3.5, 8]]
