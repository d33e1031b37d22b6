"""JSON files give their values as they were written."""

import json
import tempfile
import zlib
from datetime import UTC, date, datetime
from pathlib import Path
from uuid import UUID

import pyarrow.parquet as pq
import pytest
import zstandard
from hypothesis import given
from hypothesis import strategies as st
from peak import growth, needs_proc
from source_reading import read, refused

import tallytree as tt
from tallytree.connectors.duckdb import json_lines


def saved(path, **columns):
    rows = (dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True))
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def test_keys_come_out_as_they_went_in(tmp_path):
    keys = {
        "uuid": [str(UUID(int=0xABC << 100 | n)).upper() for n in range(200)],
        "long": [10**20 + n for n in range(200)],
        "unsigned": [2**63 + n for n in range(200)],
        "at": [f"2026-01-31T10:00:00.{n:09}Z" for n in range(200)],
        "padded": [f"{n:05}" for n in range(200)],
        "digits": [str(n) for n in range(200)],
        "shop": [f"2026-01-31 10:00:00 -0{n % 9}00" for n in range(200)],
        "clock": [f"10:{n % 60:02}:00.5" for n in range(200)],
    }
    path = saved(tmp_path / "a.jsonl", plan=["a", "b"] * 100, **keys)
    model = tt.summarize(path, columns=["plan"]).cluster(2)
    model.assign(path, tmp_path / "labels.parquet", keep=[*keys])
    kept = pq.read_table(tmp_path / "labels.parquet", columns=[*keys]).to_pydict()
    assert kept == {name: [*map(str, values)] for name, values in keys.items()}


def test_the_types_that_all_values_allow(tmp_path):
    columns = {
        "amount": ([1.5, "N/A", 1.234], [1.5, None, 1.234]),
        "count": ([".a", -(2**63), "\\N"], [None, -(2**63), None]),
        "paid": ([True, "", False], [True, None, False]),
        "day": (["2026-01-31", "unknown", None], [date(2026, 1, 31), None, None]),
        "at": (["2026-01-31T10:00:00Z"] * 3, [datetime(2026, 1, 31, 10, tzinfo=UTC)] * 3),
        "words": (["N/A", "none", "x"],) * 2,
        "marks": (["N/A", "", "-"],) * 2,
        "mixed": ([1, "2", {}], ["1", "2", "{}"]),
        "plan": (["a", "b", None],) * 2,
        "Plan": ([1, 2, 3],) * 2,
        "PLAN": ([[1], [], None],) * 2,
        'it\'s "x"': ([None] * 3,) * 2,
        "ids": ([[10**20 + 1], [1], []], [[str(10**20 + 1)], ["1"], []]),
        "twins": ([{"a": 1, "A": 2}, {}, None], [[("a", 1), ("A", 2)], [], None]),
        "empty": ([{}] * 3, [[]] * 3),
    }
    path = saved(tmp_path / "a.jsonl", **{name: own for name, (own, _) in columns.items()})
    expected = {name: values for name, (_, values) in columns.items()}
    assert read(path) == read(path, batch_rows=2) == expected


@given(st.data())
def test_any_rows_of_one_shape_give_what_python_reads(data):
    flat = st.sampled_from(
        [st.integers(-(2**62), 2**62), st.floats(-1e300, 1e300), st.booleans(), st.text('xé"\\\n')]
    )

    def nested(inner):
        fields = st.dictionaries(st.sampled_from(["a", 'b "c']), inner, min_size=1)
        return inner.map(st.lists) | fields.map(st.fixed_dictionaries)

    names = st.sampled_from(["a", "A", "b.c", "é"])
    shapes = data.draw(st.dictionaries(names, st.recursive(flat, nested, max_leaves=3), min_size=1))
    row = st.fixed_dictionaries({name: st.none() | own for name, own in shapes.items()})
    rows = data.draw(st.lists(row, min_size=2, max_size=5))
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr(json_lines, "_SURVEYED_BYTES", 40)
        (path := Path(folder, "a.json")).write_text(json.dumps(rows, indent=1))
        assert read(path) == {name: [row[name] for row in rows] for name in shapes}


def test_files_agree_on_types_and_follow_the_summary(tmp_path):
    saved(
        tmp_path / "a.jsonl", size=[1, "big", "N/A"] * 40, spend=[1.5, 2.5, 9] * 40, l=[[1]] * 120
    )
    later = saved(tmp_path / "b.jsonl", size=[1, "N/A"], spend=["N/A"] * 2, l=[None] * 2)
    found = read(tmp_path)
    assert [values[-2:] for values in found.values()] == [["1", "N/A"], [None] * 2, [None] * 2]
    summary = tt.summarize(tmp_path / "a.jsonl").update(later)
    assert summary.value_counts("size") == {"1": 41, "big": 40, "N/A": 41}


def test_a_word_among_numbers_is_pointed_out(tmp_path, caplog):
    read(saved(tmp_path / "a.jsonl", spend=[*range(20), "about 3"]))
    (note,) = caplog.messages
    assert "'spend'" in note and "'about 3'" in note


@pytest.mark.parametrize("ending", ["gz", "zst"])
def test_a_packed_file_that_is_cut_short_between_lines(tmp_path, ending):
    packer, flush = {
        "gz": (zlib.compressobj(wbits=31), zlib.Z_FULL_FLUSH),
        "zst": (zstandard.ZstdCompressor().compressobj(), zstandard.COMPRESSOBJ_FLUSH_BLOCK),
    }[ending]
    parts = [packer.compress(b'{"n": 1}\n' * 2000) + packer.flush(flush) for _ in range(3)]
    (path := tmp_path / f"a.jsonl.{ending}").write_bytes(b"".join(parts) + packer.flush())
    assert len(read(path)["n"]) == 6000
    path.write_bytes(b"".join(parts[:2]))
    with refused("Truncated"):
        read(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"a": 1}\n{"a": 1, "a": 2}\n', "each key once"),
        ('{"a": 1}\n[1]\n', "one object"),
        ('[{"a": 1}, {"a": 2}', "Cannot read"),
        ("{}\n{}\n", "no keys"),
        pytest.param("".join(f'{{"k{n}": 1}}\n' for n in range(99)), "different keys", id="keys"),
    ],
)
def test_faults_are_named(tmp_path, monkeypatch, content, message):
    monkeypatch.setattr(json_lines, "MOST_KEYS", 50)
    (tmp_path / "a.jsonl").write_text(content)
    with refused(message):
        read(tmp_path / "a.jsonl")


def test_an_object_keyed_by_product_is_a_map_and_is_left_out(tmp_path):
    baskets = [{f"sku{n}": n} for n in range(300)]
    path = saved(tmp_path / "a.jsonl", plan=["a", "b"] * 150, basket=baskets)
    assert [dict(pairs) for pairs in read(path)["basket"]] == baskets
    assert tt.summarize(path).columns == ["plan"]


@pytest.mark.slow
def test_long_rows(tmp_path):
    path = saved(tmp_path / "a.jsonl", n=range(5000), text=["word " * 4000] * 5000)
    assert read(path, ["n"]) == {"n": [*range(5000)]}


@needs_proc
@pytest.mark.slow
def test_a_large_array_with_very_many_inner_keys_fits_in_memory(tmp_path):
    row = '{{"plan": "p{}", "note": "{}", "basket": {{"sku{}": 1}}}}'.format
    for name, rows in ("small.json", 300), ("large.json", 250_000):
        text = ",".join(row(n % 3, "x" * 110, n) for n in range(rows))
        (tmp_path / name).write_text(f"[{text}]")
    job = "assert tt.summarize('large.json').n_rows == 250_000"
    assert growth("tt.summarize('small.json')", job, tmp_path) < 250
