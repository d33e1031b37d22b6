"""PostgreSQL's other clients are never held up, and what they attached to a table stays."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from long_runs import SMALL, assert_holds, customers, refused
from postgres import client, run, store, values

import tallytree as tt
from tallytree.connectors import open_source
from tallytree.errors import Unreachable

pytestmark = pytest.mark.slow

TABLE = customers(3000)
WAITING = "SELECT count(*) FROM pg_locks WHERE NOT granted"


@pytest.fixture(scope="module")
def model():
    return tt.summarize(TABLE, **SMALL).cluster(3, starts=1)


@pytest.fixture
def label(postgres, postgres_address, model):
    """Writes the table `labels` for the table `sales`."""
    run(postgres, "DROP SCHEMA public CASCADE", "CREATE SCHEMA public")
    store(postgres, "sales", TABLE)
    run(postgres, "ALTER TABLE sales ADD PRIMARY KEY (id)")
    into = {"table": "sales", "output_table": "labels", "overwrite": True, "keep": "id"}
    return lambda **more: model.assign(postgres_address, postgres_address, **into | more)


def elsewhere(address, *statements):
    with client(address) as connection:
        run(connection, *statements)


def assert_labelled(postgres, model):
    found = values(postgres, "SELECT cluster FROM labels ORDER BY id")
    assert [label for (label,) in found] == model.predict(TABLE).tolist()


def not_scanned(*_):
    raise AssertionError("The scan began.")


@pytest.mark.parametrize("change", ["ALTER TABLE sales ADD note text", "TRUNCATE sales"])
def test_we_give_way_to_a_client_that_wants_the_table(label, postgres, postgres_address, change):
    with open_source(postgres_address, table="sales") as source, ThreadPoolExecutor() as pool:
        changing = pool.submit(elsewhere, postgres_address, change)
        while not changing.done() and values(postgres, WAITING) == [(0,)]:
            pass
        reading = pool.submit(elsewhere, postgres_address, "SELECT count(*) FROM sales")
        with pytest.raises(Unreachable, match="another client was waiting"):
            tt.summarize(source, **SMALL)
        changing.result(), reading.result()


def test_we_give_way_in_the_middle_of_a_pass(label, postgres, postgres_address, tmp_path):
    store(postgres, "large", table := customers(400_000))
    options = {"table": "large", "checkpoint": tmp_path / "a", "checkpoint_every": 0, **SMALL}

    def alter(done, _):
        if done > 20_000:
            elsewhere(postgres_address, "ALTER TABLE large ALTER c0 SET NOT NULL")

    with pytest.raises(Unreachable, match="another client was waiting"):
        tt.summarize(postgres_address, progress=alter, **options)
    assert_holds(tt.summarize(postgres_address, resume=True, **options), table)


def test_we_do_not_wait_for_ever_for_a_lock(label, postgres_address, monkeypatch):
    monkeypatch.setattr("tallytree.connectors.databases.sessions.LOCK_SECONDS", 0.2)
    label()
    for table in "sales", "labels":
        with client(postgres_address) as other, refused("lock timeout"):
            run(other, "BEGIN", f"LOCK TABLE {table}")
            label(progress=not_scanned)


def test_runs_among_clients_that_alter_and_read(label, postgres, postgres_address, model):
    label()
    stop = threading.Event()

    def repeat(pause, *statements):
        with client(postgres_address) as connection:
            while not stop.wait(pause):
                run(connection, *statements)

    with ThreadPoolExecutor(4) as pool:
        others = [
            pool.submit(repeat, pause, *statements)
            for table in ("sales", "labels")
            for pause, *statements in (
                (
                    0.15,
                    f"ALTER TABLE {table} ALTER id SET STATISTICS 50",
                    "BEGIN",
                    f"LOCK {table}",
                    "END",
                ),
                (0.01, f"SELECT 1 / (count(*) = 3000)::int FROM {table}"),
            )
        ]
        try:
            for _ in range(8):
                try:
                    assert label().rows == 3000
                except Unreachable as error:
                    assert "another client was waiting" in str(error)
        finally:
            stop.set()
        for other in others:
            other.result()
    assert_labelled(postgres, model)
    assert label().rows == 3000


def test_overwriting_keeps_keys_grants_indexes_and_views(label, postgres, postgres_address, model):
    run(
        postgres,
        "CREATE TABLE labels (cluster smallint, id int REFERENCES sales, at date DEFAULT now())",
        "INSERT INTO labels VALUES (9, 1)",
        "GRANT SELECT ON labels TO PUBLIC",
        "CREATE INDEX by_cluster ON labels (cluster)",
        "CREATE VIEW sizes AS SELECT cluster, count(*) FROM labels GROUP BY 1",
    )
    facts = (
        "SELECT oid::bigint, relacl::text FROM pg_class WHERE relname IN ('labels', 'by_cluster')"
    )
    before = values(postgres, facts)
    with client(postgres_address) as reader:
        run(reader, "BEGIN ISOLATION LEVEL REPEATABLE READ")
        assert values(reader, "SELECT * FROM sizes") == [(9, 1)]
        label(), label()
        assert values(reader, "SELECT * FROM sizes") == [(9, 1)]
    assert_labelled(postgres, model)
    assert values(postgres, facts) == before and len(values(postgres, "SELECT * FROM sizes")) == 3


@pytest.mark.parametrize(
    "attachment",
    [
        "GRANT SELECT ON labels TO PUBLIC",
        "GRANT SELECT (id) ON labels TO PUBLIC",
        "CREATE INDEX ON labels (id)",
        "CREATE VIEW v AS SELECT id FROM labels",
        "ALTER TABLE labels ADD FOREIGN KEY (id) REFERENCES sales",
        "COMMENT ON TABLE labels IS 'monthly'",
    ],
)
def test_other_columns_are_refused_before_the_scan(label, postgres, model, attachment):
    label(names=True)
    label()
    run(postgres, attachment)
    with refused("differs from the labels in 'confidence'"):
        label(confidence=True, progress=not_scanned)
    assert_labelled(postgres, model)


def test_what_overwriting_would_harm_is_refused_before_the_scan(label, postgres):
    label()
    run(
        postgres,
        "ALTER TABLE labels ADD PRIMARY KEY (id)",
        "CREATE TABLE notes (id bigint REFERENCES labels ON DELETE CASCADE)",
        "INSERT INTO notes VALUES (1)",
        "CREATE VIEW v AS SELECT * FROM labels",
        "CREATE TABLE parent (id bigint)",
        "ALTER TABLE sales INHERIT parent",
    )
    for table, cause in (
        ("labels", "foreign key of 'notes'"),
        ("v", "other than"),
        ("parent", "input"),
    ):
        with refused(cause):
            label(output_table=table, progress=not_scanned)
    assert values(postgres, "SELECT * FROM notes") == [(1,)]


def test_a_table_that_is_being_read_is_not_dropped(label, postgres, postgres_address, monkeypatch):
    monkeypatch.setattr("tallytree.connectors.sinks.postgres._DROP_TRIES", 2)
    label()
    with client(postgres_address) as reader, refused("lock timeout"):
        run(reader, "BEGIN", "SELECT count(*) FROM labels")
        label(names=True)
    assert len(values(postgres, "SELECT * FROM labels")[0]) == 2


def test_a_database_that_publishes_all_its_tables(label, postgres, model, capfd):
    label()
    run(postgres, "CREATE PUBLICATION everything FOR ALL TABLES")
    capfd.readouterr()
    try:
        label()
    finally:
        run(postgres, "DROP PUBLICATION everything")
    assert_labelled(postgres, model)
    assert "NOTICE" not in capfd.readouterr().err


def test_two_runs_at_once_leave_one_set_of_labels(label, postgres, model):
    label()
    slow = "BEGIN PERFORM pg_sleep(0.3); RETURN NULL; END"
    run(
        postgres,
        f"CREATE FUNCTION slow() RETURNS trigger AS '{slow}' LANGUAGE plpgsql",
        "CREATE TRIGGER slow AFTER INSERT ON labels EXECUTE FUNCTION slow()",
    )
    together = threading.Barrier(2, timeout=60)
    with ThreadPoolExecutor(2) as pool:
        [*pool.map(lambda _: label(progress=lambda n, _: n == 3000 and together.wait()), "ab")]
    assert_labelled(postgres, model)
