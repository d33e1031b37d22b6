"""Each request of a write to S3 fails in turn, and the outputs are then all old or all new."""

import gc
import os
from itertools import count

import numpy as np
import pytest
from long_runs import SMALL, customers
from s3 import failing_proxy, objects

import tallytree as tt
from tallytree.label.folder import part_name, replacing_folder
from tallytree.runtime import stores
from tallytree.runtime.atomic import replacing
from tallytree.runtime.staging import staged
from tallytree.runtime.stores import place_of

pytestmark = pytest.mark.slow


@pytest.fixture
def proxy(s3, monkeypatch):
    """What is tested goes through it, and takes one failure for a lasting one."""
    monkeypatch.setattr(stores, "_ATTEMPTS", 1)
    with failing_proxy(os.environ["AWS_ENDPOINT_URL"]) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL_S3", proxy.address)
        yield proxy


def put(place, data):
    with replacing(place) as temporary:
        temporary.write_bytes(data)


def shown(s3):
    return {key: data for key, data in objects(s3).items() if "/." not in f"/{key}"}


def fail_each_request(s3, proxy, write, lasting=False, recover=None):
    """`write` takes the number of a version. Gives the number of requests that were failed."""
    write(1)
    new = shown(s3)
    for nth in count():
        write(0)
        old = shown(s3)
        proxy.fail(range(nth, 10**6 if lasting else nth + 1))
        try:
            write(1)
            allowed = [new]
        except tt.TallytreeError:
            allowed = [old, new]
        gc.collect()  # A stream that is freed would complete its upload.
        if not proxy.mend():
            assert old != new == shown(s3)
            return nth
        if recover:
            assert any(shown(s3).items() <= whole.items() for whole in allowed), nth
            recover()
        assert any(shown(s3) == whole for whole in allowed), nth


@pytest.mark.parametrize("lasting", [False, True])
def test_an_object_of_several_parts(s3, proxy, lasting):
    versions = [b"old", np.random.default_rng(0).bytes(32 << 20)]
    assert fail_each_request(s3, proxy, lambda n: put(f"{s3}/a", versions[n]), lasting) >= 5


def test_labels(s3, proxy):
    tables = [customers(200, seed) for seed in range(2)]
    model = tt.summarize(tables[0], **SMALL).cluster(2, starts=1)

    def write(n):
        model.assign(tables[n], f"{s3}/labels.parquet", overwrite=True)

    assert fail_each_request(s3, proxy, write) >= 3


@pytest.mark.parametrize(("lasting", "most_copied"), [(False, 0), (False, 10**9), (True, 10**9)])
def test_the_outputs_of_a_run(s3, proxy, monkeypatch, lasting, most_copied):
    monkeypatch.setattr(stores, "_MOST_COPIED", most_copied)
    folder = place_of(f"{s3}/out")

    def write(n):
        with staged(folder, "ab", "a") as stage:
            for name in "ab":
                put(stage / name, f"{name}{n}".encode())

    def start_again():
        with pytest.raises(ZeroDivisionError), staged(folder, "ab", "a"):
            _ = 1 / 0

    assert fail_each_request(s3, proxy, write, lasting, start_again if lasting else None) > 20


def test_a_folder_of_labels(s3, proxy):
    def write(n):
        with replacing_folder(f"{s3}/labels", True, ()) as folder:
            for part in range(2 - n):
                put(folder / part_name(part), f"{part} of {n}".encode())

    assert fail_each_request(s3, proxy, write) > 20
