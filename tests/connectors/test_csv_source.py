import csv
import gzip
import io
from datetime import date, datetime

import pyarrow as pa
import pytest
from source_reading import read, refused

from tallytree.connectors.csv import text

PLAIN = "zip,ok,spend\n01234,t,1.5\n90210,f,2\n"
CLEAN = {"zip": ["01234", "90210"], "ok": ["t", "f"], "spend": [1.5, 2.0]}


@pytest.fixture
def saved(tmp_path):
    def save(content, name="a.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        "\ufeff" + PLAIN.replace("\n", "\r\n"),
        PLAIN.replace(",", "\t"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("\n", "\r\n", 1).replace("5\n", "5\r"),
        PLAIN.replace("5\n", "5\n   \n"),
        PLAIN.replace("1.5", "$1.50").replace(",2", ",$2"),
        PLAIN.replace("1.5", "1.5%").replace(",2", ",2 %"),
        PLAIN.replace(",", ", "),
        PLAIN.replace(",", ";").replace(".", ","),
        PLAIN.replace("\n", ",\n"),
        "\n" + PLAIN.replace("\n", "\n\n") + ",,\n",
        "Sales report\n\n" + PLAIN,
        "Sales report,,\n,,\n" + PLAIN,
        "sep=;\n" + PLAIN.replace(",", ";"),
        gzip.compress(PLAIN.encode(), mtime=0),
    ],
)
def test_ways_of_saving_one_table(saved, content):
    saved("other\n1\n", "it's1.DAT")
    assert read(saved(content, "it's[1].DAT")) == CLEAN


def test_commas_in_the_rows_do_not_make_the_header_a_title(saved):
    assert read(saved("a;b\n1,5;2,5\n3,5;4,5\n")) == {"a": [1.5, 3.5], "b": [2.5, 4.5]}


def test_late_values_decide_the_types(saved):
    found = read(saved("zip,x,q,n\n" + "1,1,a,1\n" * 30_000 + '01234,1.7,"b,c",NA\n'))
    assert [values[-1] for values in found.values()] == ["01234", 1.7, "b,c", None]
    assert [values[0] for values in found.values()] == ["1", 1.0, "a", 1]


def test_columns_are_read_as_all_their_values_allow(saved):
    columns = {
        "words": (["NA", "null"], ["NA", "null"]),
        "marks": (["#1", "'x'"], ["#1", "'x'"]),
        "hex": (["0x1F", "2"], ["0x1F", "2"]),
        "long": ([str(2**62 + 1), "1"], [2**62 + 1, 1]),
        "longer": (["9" * 25, "1"], ["9" * 25, "1"]),
        "grouped": (["1,234.5", "?"], [1234.5, None]),
        "owed": (["($1,018.82)", "-$2"], [-1018.82, -2]),
        "ledger": (["1.5-", "\uff12"], [-1.5, 2]),
        "currencies": (["$1", "€2"], ["$1", "€2"]),
        "thousands": (["1,234", "5"], [1234, 5]),
        "iso": (["2024-01-02", ""], [date(2024, 1, 2), None]),
        "british": (["02/01/2024", "31/01/2024"], [date(2024, 1, 2), date(2024, 1, 31)]),
        "unclear": (["02/01/2024", "03/01/2024"], ["02/01/2024", "03/01/2024"]),
        "time": (["2024-01-02 03:04", "NULL"], [datetime(2024, 1, 2, 3, 4), None]),
    }
    rows = [columns, *zip(*(written for written, _ in columns.values()), strict=True)]
    found = read(saved("".join("\t".join(row) + "\n" for row in rows)))
    assert found == {name: values for name, (_, values) in columns.items()}


def test_files_agree_on_types_and_folders_do_not_overwrite_columns(saved, tmp_path):
    for year in 2020, 2021:
        (tmp_path / f"year={year}").mkdir()
    saved("zip,x,year\n12345,1,1999\n", "year=2020/a.csv")
    saved("x;year;zip\n1.75;1998;00501\n", "year=2021/a.csv")
    assert read(tmp_path) == {"zip": ["12345", "00501"], "x": [1, 1.75], "year": [1999, 1998]}


@pytest.mark.parametrize(
    ("values", "stray"),
    [(["2.5"] * 20 + ["about 3"], "about 3"), (["2.5"] * 20 + ["<1"], "<1")],
)
def test_what_keeps_a_column_from_being_numbers_is_pointed_out(saved, caplog, values, stray):
    assert read(saved("id,spend\n" + "".join(f"1,{v}\n" for v in values)))["spend"] == values
    (note,) = caplog.messages
    assert "'spend'" in note and repr(stray) in note


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("town,spend\na,1\nb,2\nGrand total,3\n\n", "last row looks like totals"),
        ("town,spend,area\n,EUR,m2\na,1,5\nb,2,6\n", "units .* 'EUR'"),
        ("town,spend,area\n,-,-\na,1,5\nb,2,6\n", "units .* '-'"),
        ("town,spend\n,-\na,1\nb,2\n", "units .* '-'"),
    ],
)
def test_totals_and_units_are_data_only_on_request(saved, caplog, content, message):
    with refused(message):
        read(saved(content))
    assert len(read(saved(content), header=True)["town"]) == 3
    assert "counted as data" in caplog.text


@pytest.mark.parametrize(
    "rows",
    ["total,1\npartial,2\ntotal,3", "partial,1\ntotal,2\npartial,3", "none,NA\nsome,2\nsome,3"],
)
def test_rows_that_only_resemble_totals_or_units(saved, caplog, rows):
    assert len(read(saved(f"loss,claim\n{rows}\n"))["loss"]) == 3 and not caplog.text


def test_a_file_that_splits_at_two_marks_needs_its_delimiter(saved):
    path = saved("a;1,5\nb;2,5\n")
    with refused("both ',' and ';'.*--delimiter ';'"):
        read(path, header=False)
    assert read(path, header=False, delimiter=";")["column1"] == [1.5, 2.5]
    assert read(saved('c;"a,b"\nf;"d,e"\n')) == {"a,b": ["d,e"], "c": ["f"]}


def test_a_quoted_value_after_a_comma_and_a_space(saved):
    assert read(saved('a, b, c\nx, "y, z", 1\n')) == {"a": ["x"], "b": ["y, z"], "c": [1]}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,b\n1,2\n3,4\n5,6,7\n", "line 4 .* 3 fields"),
        ("a,b,c\n1,2,3\n3,4\n5,6,7\n", "line 3 .* 2 fields"),
        ("a;b\nx;y\nx\nx;y\n", "line 3 "),
        ("a,b,c\nx,y,z\nx\n", "line 3 "),
        pytest.param("a,b\n" + "x,y\n" * 30_000 + "x,y,z\n", "line 30002 ", id="late"),
        ('a,b\n1,"x\n2,y\n', "line 2 .* quote"),
        ("a,b\nx,é\n".encode("latin-1"), "--encoding"),
        ("a,a\n1,2\n", "more than one column named 'a'"),
        ("Exported,today,\na,b,c\n1,2,3\n", "no name for column 3"),
        ("a,b\n1,2\na,b\n3,4\n", "comes again"),
        ("x,1.5\ny,2.5\n", "--no-header"),
        ("a;b\nx;1,234\n", "thousands or decimals"),
        (b"PK\x03\x04", "Excel"),
        pytest.param(
            gzip.compress("".join(f"{n}x,y\n" for n in range(90_000)).encode())[:90_000],
            "a.csv",
            id="cut-off gzip",
        ),
    ],
)
def test_faults_are_named(saved, content, message):
    with refused(message):
        read(saved(content))


def test_any_encoding_that_is_named(saved):
    for encoding, word in ("cp1252", "5 €"), ("shift_jis", "東京"), ("utf-16-be", "é"):
        assert read(saved(f"a,b\nx,y{word}\n".encode(encoding)), encoding=encoding)["b"] == [
            "y" + word
        ]
    with refused("is not klingon text"):
        read(saved(PLAIN), encoding="klingon")


def test_a_delimiter_of_several_characters(saved):
    assert read(saved('a||b\n"x||y"||1\n'), delimiter="||") == {"a": ["x||y"], "b": [1]}


def test_quoted_line_breaks_across_chunks(saved, monkeypatch):
    monkeypatch.setattr(text, "_CHUNK", 50)
    notes = [f'line\n"{n}"\n' * (n % 40) + "end" for n in range(200)]
    content = io.StringIO()
    csv.writer(content).writerows([("n", "note"), *enumerate(notes)])
    assert read(saved(content.getvalue())) == {"n": [*range(200)], "note": notes}


@pytest.mark.parametrize("codec", ["gzip", "zstd"])
def test_a_packed_file_that_is_cut_short(saved, codec):
    whole = pa.compress("".join(f"{n}x,y\n" for n in range(300_000)).encode(), codec, asbytes=True)
    for eighths in range(1, 8):
        with refused("a.csv"):
            read(saved(whole[: len(whole) * eighths // 8]))


def test_a_word_among_numbers_is_the_same_in_any_row(saved):
    for word, expected in ("unknown", None), ("few", "few"):
        rows = [f"x,{word}", *(f"y,{n}" for n in range(30))]
        first, second = (
            read(saved("a,b\n" + "\n".join(own))) for own in (rows, rows[1::-1] + rows[2:])
        )
        assert first["b"][0] == second["b"][1] == expected


def test_options(saved):
    for encoding in "latin1", "UTF-16":
        path = saved("é:1\nü:2\n".encode(encoding))
        found = read(path, encoding=encoding, delimiter=":", header=False)
        assert found == {"column0": ["é", "ü"], "column1": [1, 2]}
    assert read(saved("2023,2024\n1,2\n"), header=True) == {"2023": [1], "2024": [2]}
