"""Azure through Azurite, and Google Cloud Storage through an emulator, both on 127.0.0.1."""

import io
import json
import os
import secrets
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from long_runs import SMALL, assert_holds, customers, refused
from pyarrow import fs

import tallytree as tt
from benchmarks import servers
from tallytree.pipeline import OUTPUTS
from tallytree.runtime.stores import place_of

pytestmark = pytest.mark.slow

TABLE = customers(3000)


@pytest.fixture(scope="module", params=["Azure", "Google"])
def environment(request):
    if request.param == "Azure" and not servers.azurite_program():
        pytest.skip("Azurite is not installed; .ci/run installs it")
    running = (
        servers.running_azurite if request.param == "Azure" else servers.running_google_storage
    )
    with running() as variables:
        yield variables


class Bucket:
    """A new one, with a client that is set up apart from the code under test."""

    def __init__(self, environment):
        self.name = f"lake-{secrets.token_hex(4)}"
        if endpoint := environment.get("STORAGE_EMULATOR_HOST"):
            body, kind = json.dumps({"name": self.name}), {"Content-Type": "application/json"}
            servers.request(f"{endpoint}/storage/v1/b", data=body.encode(), headers=kind)
            server = endpoint.removeprefix("http://")
            self.client = fs.GcsFileSystem(anonymous=True, scheme="http", endpoint_override=server)
            self.address = f"gs://{self.name}"
            return
        server = environment["AZURE_STORAGE_ENDPOINT"].split("/")[2]
        self.client = fs.AzureFileSystem(
            "tester",
            account_key=environment["AZURE_STORAGE_KEY"],
            **dict.fromkeys(["blob_storage_authority", "dfs_storage_authority"], server),
            **dict.fromkeys(["blob_storage_scheme", "dfs_storage_scheme"], "http"),
        )
        self.client.create_dir(self.name)
        self.address = f"abfs://{self.name}@tester.dfs.core.windows.net"

    def put(self, key, table, write=pq.write_table):
        with self.client.open_output_stream(f"{self.name}/{key}") as stream:
            write(table, stream)

    def get(self, key):
        with self.client.open_input_stream(f"{self.name}/{key}") as stream:
            return stream.read()

    def keys(self):
        found = self.client.get_file_info(fs.FileSelector(self.name, recursive=True))
        return {info.path.partition("/")[2] for info in found if info.is_file and info.size}


@pytest.fixture
def bucket(environment, monkeypatch):
    for name in [name for name in os.environ if name.startswith(("AZURE_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    bucket = Bucket(environment)
    for n in range(2):
        bucket.put(f"sales/year={2025 + n}/part.parquet", TABLE[1500 * n : 1500 * (n + 1)])
    return bucket


def test_reading_appending_and_noticing_a_rewrite(bucket):
    sales, saved = f"{bucket.address}/sales", f"{bucket.address}/a.tally"
    bucket.put("sales/year=2025/part (1).parquet", TABLE[:1500])
    assert_holds(tt.summarize(sales, checkpoint=saved, **SMALL), TABLE)
    assert tt.summarize(f"{sales}/*/part.parquet", where="year = 2026", **SMALL).n_rows == 1500
    bucket.put("a.csv", TABLE, pyarrow.csv.write_csv)
    assert_holds(tt.summarize(f"{bucket.address}/a.csv", **SMALL), TABLE)
    bucket.put("sales/year=2027/part.parquet", more := customers(500, 1, 6000))
    assert_holds(tt.append(saved, sales), pa.concat_tables([TABLE, more]))
    bucket.put("sales/year=2027/part.parquet", customers(500, 2, 7000))
    with refused("has changed"):
        tt.append(saved, sales)
    assert tt.load(saved).n_rows == 3500


def test_run_and_workers_replace_their_outputs(bucket):
    sales, before = f"{bucket.address}/sales", bucket.keys()
    for k in (2, 3):
        model = tt.run(sales, f"{bucket.address}/out", k, starts=1, overwrite=True, **SMALL)
        with ThreadPoolExecutor(1) as pool:
            model.assign(sales, f"{bucket.address}/labels", executor=pool, overwrite=True)
    written = {f"out/{name}" for name in OUTPUTS} | {"labels/part-000000.parquet"}
    assert bucket.keys() - before == written
    for key in "out/labels.parquet", "labels/part-000000.parquet":
        labels = pq.read_table(io.BytesIO(bucket.get(key)))["cluster"].to_pylist()
        assert labels == model.predict(sales).tolist() and len({*labels}) == 3


def test_an_upload_that_stops_halfway_leaves_the_old_object(bucket, tmp_path, monkeypatch):
    def halfway(file, stream, _):
        stream.write(file.read(12 << 20))
        raise KeyboardInterrupt

    key, before = "sales/year=2025/part.parquet", bucket.keys()
    old = bucket.get(key)
    (tmp_path / "new").write_bytes(bytes(20 << 20))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("shutil.copyfileobj", halfway)
        place_of(f"{bucket.address}/{key}").upload(tmp_path / "new")
    assert bucket.get(key) == old and bucket.keys() == before
