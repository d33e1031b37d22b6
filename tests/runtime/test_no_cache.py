import numba.core.caching

from tallytree.runtime.jit import kernel


def test_a_kernel_runs_where_no_cache_can_be_written(monkeypatch):
    monkeypatch.setattr(numba.core.caching.CacheImpl, "_locator_classes", [])

    def doubled(number):
        return 2 * number

    assert kernel(doubled)(21) == 42
