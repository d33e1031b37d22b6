"""S3, through moto's server on 127.0.0.1."""

import io
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from long_runs import SMALL, assert_holds, assert_same, customers, refused
from s3 import objects

import tallytree as tt
from tallytree.cli.main import execute
from tallytree.connectors import open_source
from tallytree.pipeline import OUTPUTS
from tallytree.runtime import stores

TABLE = customers(6000)


def put(address, table, write=pq.write_table, **options):
    """Through boto3, which shares no code with what is tested."""
    import boto3

    write(table, data := io.BytesIO(), **options)
    bucket, _, key = address.removeprefix("s3://").partition("/")
    boto3.client("s3").put_object(Bucket=bucket, Key=key, Body=data.getvalue())


@pytest.fixture
def sales(s3):
    for n in range(3):
        rows = TABLE[2000 * n : 2000 * (n + 1)]
        put(f"{s3}/sales/year={2024 + n}/part.parquet", rows, row_group_size=500)
    put(f"{s3}/sales/_tmp/part.parquet", TABLE[:10])
    return f"{s3}/sales"


def test_a_folder_a_glob_and_a_csv(sales, s3):
    summary = tt.summarize(f"{sales}/", **SMALL)
    assert_holds(summary, TABLE)
    assert summary.value_counts("year") == dict.fromkeys(["2024", "2025", "2026"], 2000)
    assert tt.summarize(f"{sales}/year=202[45]/*.parquet", **SMALL).n_rows == 4000
    assert tt.summarize(f"{s3}/**/part.parquet", where="year > 2025", **SMALL).n_rows == 2000
    put(f"{s3}/a.csv", TABLE, pyarrow.csv.write_csv)
    assert_holds(tt.summarize(f"{s3}/a.csv", **SMALL), TABLE)
    with refused("no file or folder"):
        tt.summarize(f"{s3}/none")


def test_append_in_place_reads_the_new_and_notices_a_rewrite(sales, s3):
    tt.summarize(sales, checkpoint=f"{s3}/a.tally", **SMALL)
    put(f"{sales}/year=2027/part.parquet", more := customers(500, 1, 6000))
    assert_holds(tt.append(f"{s3}/a.tally", sales), pa.concat_tables([TABLE, more]))
    put(f"{sales}/year=2027/part.parquet", customers(500, 2, 7000))
    with refused("has changed"):
        tt.append(f"{s3}/a.tally", sales)
    assert tt.load(f"{s3}/a.tally").n_rows == 6500


def test_an_object_replaced_in_mid_run(sales):
    with open_source(sales) as opened:
        put(f"{sales}/year=2026/part.parquet", TABLE[:2000], row_group_size=500)
        with refused("changed while"):
            tt.summarize(opened, **SMALL)


@pytest.mark.parametrize("most_copied", [5 * 10**9, 0])
def test_run_writes_all_its_outputs_and_no_secret(sales, s3, monkeypatch, capsys, most_copied):
    monkeypatch.setattr(stores, "_MOST_COPIED", most_copied)
    line = ["run", sales, "-o", f"{s3}/out", "--exclude", "truth", "--max-leaves", "32"]
    assert execute([*line, "-k", "2"]) == 0
    assert execute(line) == 1
    assert execute([*line, "-k", "3", "--overwrite"]) == 0
    written = {key: data for key, data in objects(s3).items() if key.startswith("out")}
    assert {*written} == {f"out/{name}" for name in OUTPUTS}
    labels = pq.read_table(io.BytesIO(written["out/labels.parquet"]))["cluster"].to_pylist()
    assert labels == tt.load(f"{s3}/out/segments.model").predict(sales).tolist()
    with open_source(sales) as opened:
        sent = pickle.dumps(opened.parts[0].pieces())
    told = "".join(capsys.readouterr()).encode()
    assert os.environ["AWS_SECRET_ACCESS_KEY"].encode() not in b"".join(
        [*written.values(), told, sent]
    )


@pytest.mark.parametrize("address", ["s3://key:hush-hush@lake/a", "s3://lake/a?sig=hush-hush"])
def test_credentials_in_an_address_are_refused_unseen(s3, address, capsys):
    assert execute(["inspect", address]) == 1
    told = capsys.readouterr().err
    assert "environment" in told and "hush" not in told


def test_a_stopped_server_leaves_a_run_that_resumes(s3, s3_server, tmp_path, monkeypatch):
    monkeypatch.setattr(stores, "_ATTEMPTS", 1)
    stores._filesystem.cache_clear()
    table = customers(40_000)
    for n in range(20):
        put(f"{s3}/big/{n}.parquet", table[2000 * n : 2000 * (n + 1)])
    stopped = []

    def stop(done, _):
        if done > 5000 and not stopped:
            stopped.append(s3_server.tell("stop"))

    options = {"checkpoint": f"{s3}/a.tally", "checkpoint_every": 0, "threads": 1, **SMALL}
    try:
        with refused("Cannot (read|write)"):
            tt.summarize(f"{s3}/big", progress=stop, **options)
    finally:
        s3_server.tell("start")
    with refused("unfinished"):
        tt.load(f"{s3}/a.tally")
    resumed = tt.summarize(f"{s3}/big", resume=True, **options)
    assert_same(resumed, tt.summarize(table, **SMALL))


def test_workers_write_a_folder_of_labels(sales, s3):
    model = tt.summarize(sales, **SMALL).cluster(3, starts=1)
    with ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            model.assign(sales, f"{s3}/labels", executor=pool, overwrite=True)
        with refused("holds an input"):
            model.assign(sales, sales, executor=pool, overwrite=True)
    parts = sorted((k, v) for k, v in objects(s3).items() if not k.startswith("sales"))
    assert all(Path(key).parent.name == "labels" for key, _ in parts)
    labels = pa.concat_tables(pq.read_table(io.BytesIO(data)) for _, data in parts)
    assert labels["cluster"].to_pylist() == model.predict(sales).tolist()


@pytest.mark.slow
def test_two_dask_workers_read_a_folder_and_tables_themselves(sales, s3, monkeypatch):
    from deltalake import write_deltalake
    from distributed import Client, LocalCluster
    from pyiceberg.catalog.sql import SqlCatalog

    monkeypatch.setattr("tallytree.scan.remote._RANGE_SCALE", 100)
    settings = {"s3.endpoint": os.environ["AWS_ENDPOINT_URL"], "s3.region": "us-east-1"}
    catalog = SqlCatalog("lake", uri="sqlite:///:memory:", warehouse=f"{s3}/iceberg", **settings)
    catalog.create_namespace("shop")
    iceberg = catalog.create_table("shop.sales", TABLE.schema)
    for rows in (TABLE[:3000], TABLE[3000:]):
        write_deltalake(f"{s3}/delta", rows, mode="append", storage_options={"allow_http": "true"})
        iceberg.append(rows)
    places = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    quiet = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, scheduler_kwargs=quiet, **places
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        for source in (sales, f"{s3}/delta", iceberg, iceberg.location()):
            assert_holds(tt.summarize(source, executor=client, **SMALL), TABLE)


def test_a_delta_table_with_options_of_its_own(s3, monkeypatch):
    from deltalake import DeltaTable, write_deltalake

    options = {"AWS_ENDPOINT_URL": os.environ["AWS_ENDPOINT_URL"], "allow_http": "true"}
    write_deltalake(f"{s3}/delta", TABLE, partition_by=["c0"], storage_options=options)
    assert_holds(tt.summarize(DeltaTable(f"{s3}/delta", storage_options=options), **SMALL), TABLE)
