"""Summaries and labels from workers. The scheduler and its workers listen on 127.0.0.1 only."""

import os
import signal
from concurrent.futures import Executor, Future, ThreadPoolExecutor

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from long_runs import SMALL, assert_holds, assert_same, customers, interrupt, refused, write

import tallytree as tt
from tallytree.cli.main import execute

TABLE = customers(30_000)


@pytest.fixture(autouse=True)
def short_ranges(monkeypatch):
    monkeypatch.setattr("tallytree.scan.remote._RANGE_SCALE", 500)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    for start in range(0, len(TABLE), 2500):
        write(folder / f"{start}.parquet", TABLE[start : start + 2500], 1000)
    return folder


@pytest.fixture
def pool():
    with ThreadPoolExecutor(1) as executor:
        yield executor


@pytest.fixture
def undisturbed(source, pool):
    return tt.summarize(source, executor=pool, **SMALL)


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    places = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": None}
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            **places,
        ) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


class Fatal(Executor):
    """Kills the worker that runs the third task, after the work and before it can answer."""

    def __init__(self, executor, grave):
        self._executor, self._grave, self._count = executor, grave, 0

    def submit(self, task, *job):
        self._count += 1
        grave = self._grave if self._count == 3 else None

        def run(*job):
            result = task(*job)
            if grave and not grave.exists():
                grave.write_text(str(os.getpid()))
                os.kill(os.getpid(), signal.SIGKILL)
            return result

        return self._executor.submit(run, *job)


def test_any_number_of_workers_gives_the_same_leaves(source, undisturbed):
    assert_holds(undisturbed, TABLE)
    with ThreadPoolExecutor(3) as pool:
        assert_same(tt.summarize(source, executor=pool, **SMALL), undisturbed)


def test_a_client_serves_as_its_executor(client, source, undisturbed):
    assert_same(tt.summarize(source, executor=client, **SMALL), undisturbed)


def test_the_commands_on_a_scheduler(client, source, undisturbed, tmp_path):
    address, summary, model = client.scheduler.address, tmp_path / "s.tally", tmp_path / "s.model"
    assert address.startswith("tcp://127.0.0.1:")
    small = ["--max-leaves", "64", "--exclude", "id,truth", "--scheduler", address]
    assert execute(["summarize", str(source), "-o", str(summary), *small]) == 0
    assert_same(tt.load(summary), undisturbed)
    undisturbed.cluster(6).save(model)
    command = ["assign", str(model), str(source), "-o", str(tmp_path / "labels"), *small[-2:]]
    assert [execute([*command, *more]) for more in ([], [], ["--overwrite"])] == [0, 1, 0]
    labels = pq.read_table(tmp_path / "labels")["cluster"]
    assert labels.to_pylist() == tt.load(model).predict(TABLE).tolist()


def test_a_killed_worker_costs_no_row(client, source, undisturbed, tmp_path):
    executor = Fatal(client.get_executor(), tmp_path / "first")
    summary = tt.summarize(source, executor=executor, **SMALL)
    assert int((tmp_path / "first").read_text()) != os.getpid()
    assert_holds(summary, TABLE)
    assert_same(summary, undisturbed)


def test_a_task_that_runs_twice_labels_no_row_twice(source, undisturbed, tmp_path):
    class Twice(ThreadPoolExecutor):
        def submit(self, task, *job):
            return super().submit(lambda: [task(*job) for _ in range(2)][-1])

    model = undisturbed.cluster(6)
    with Twice(2) as executor:
        done = model.assign(source, tmp_path / "labels", keep="id", executor=executor)
    assert done.rows == len(TABLE) and len(list((tmp_path / "labels").iterdir())) == 6
    expected = TABLE.select(["id"]).append_column("cluster", [model.predict(TABLE)])
    assert pq.read_table(tmp_path / "labels").equals(expected)


def test_resume_and_append_on_workers(source, undisturbed, pool, tmp_path):
    options = {"checkpoint": tmp_path / "s.tally", "resume": True, "executor": pool, **SMALL}
    interrupt(tt.summarize, source, after=12_000, **options)
    assert_same(tt.summarize(source, **options), undisturbed)
    more = write(tmp_path / "3.parquet", customers(5000, 1))
    grown = tt.summarize(source, **SMALL).update([source, more], executor=pool)
    assert_holds(grown, pa.concat_tables([TABLE, customers(5000, 1)]))


def test_ctrl_c_is_heard_while_no_worker_answers(source, tmp_path):
    futures = []

    class Silent(Executor):
        def submit(self, *_):
            futures.append(Future())
            return futures[-1]

    options = {"checkpoint": tmp_path / "s.tally", "executor": Silent(), **SMALL}
    interrupt(tt.summarize, source, after=0, **options)
    assert futures and all(future.cancelled() for future in futures)


def test_what_workers_cannot_do_is_refused(source, undisturbed, pool, tmp_path):
    model, folder = undisturbed.cluster(6), tmp_path / "mine"
    with refused("only Parquet"):
        tt.summarize(TABLE, executor=pool, **SMALL)
    with refused("Workers write Parquet"):
        model.assign(source, tmp_path / "a.duckdb", output_table="labels", executor=pool)
    write(folder / "a.parquet", TABLE[:5])
    for target, message in (folder, "more than labels"), (source, "holds an input"):
        with refused(message):
            model.assign(source, target, overwrite=True, executor=pool)
    pool.shutdown()
    with refused("The workers failed"):
        model.assign(source, tmp_path / "labels", executor=pool)
    assert list(tmp_path.iterdir()) == [folder]
