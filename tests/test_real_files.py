"""Files that other programs wrote, summarized with no help."""

import pyarrow.parquet as pq

import tallytree as tt


def test_every_file_of_parquet_testing_is_counted_or_refused_in_plain_words(shared):
    counted, expected, refusals = {}, {}, {}
    for path in sorted((shared / "parquet-testing").rglob("*.parquet")):
        file = pq.ParquetFile(path)
        rows = sum(len(file.read_row_group(n)) for n in range(file.num_row_groups))
        try:
            summary = tt.summarize(path, max_leaves=32, threads=1)
        except tt.TallytreeError as error:
            if ("no usable column" if rows else "no rows") not in str(error):
                refusals[path.name] = str(error)
        else:
            summary.check()
            counted[path.name], expected[path.name] = summary.n_rows, rows
    assert not refusals
    assert counted == expected and len(counted) >= 40


def test_mushroom_without_a_header(shared):
    summary = tt.summarize(shared / "data" / "agaricus-lepiota.data", header=False, max_leaves=64)
    table = pq.read_table(shared / "data" / "mushroom.parquet")
    names = ["class", *(name for name in table.column_names if name != "class")]
    for index, name in enumerate(names):
        expected = {c["values"]: c["counts"] for c in table[name].value_counts().to_pylist()}
        assert summary.value_counts(f"column{index}") == expected


def test_the_ids_of_diabetes130_are_left_out(shared):
    summary = tt.summarize(shared / "data" / "diabetes130.parquet")
    ids = [column.name for column in summary.plan.columns if "an ID" in column.reason]
    assert ids == ["encounter_id", "patient_nbr"]
    assert not {*ids} & {*summary.columns} and summary.n_rows == 101_766
