import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import heartfit
from heartfit.parallel import cache_across_threads, find_openblas_controls, limit_blas_threads


def get_thread_counts():
    return [control.get_thread_count() for control in find_openblas_controls()]


@pytest.fixture
def two_threads():
    if not find_openblas_controls():
        pytest.skip("needs numpy's and scipy's own OpenBLAS")
    with limit_blas_threads():
        for control in find_openblas_controls():
            control.set_thread_count(2)
        yield


def test_fit_limits_blas_threads_and_restores_them_on_error(two_threads, phantom, phantom_image):
    def cancel(_):
        raise InterruptedError(get_thread_counts())

    with pytest.raises(InterruptedError) as raised:
        heartfit.segment_myocardium(phantom_image, phantom.landmarks, progress=cancel)
    assert raised.value.args[0] == [1, 1]
    assert get_thread_counts() == [2, 2]


def test_overlapping_limits_hold_until_last_exit(two_threads):
    first, second = limit_blas_threads(), limit_blas_threads()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert get_thread_counts() == [1, 1]
    second.__exit__(None, None, None)
    assert get_thread_counts() == [2, 2]


def test_cache_across_threads_computes_each_value_once():
    arguments = []

    @cache_across_threads
    def compute_square(value):
        arguments.append(value)
        time.sleep(0.05)
        return value**2

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compute_square, [2, 2, 3, 3])) == [4, 4, 9, 9]
    assert sorted(arguments) == [2, 3]
