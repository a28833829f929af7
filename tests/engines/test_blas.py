"""A wide query holds BLAS to one thread, and must leave the user's own setting as it found it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import scipy.linalg  # noqa: F401 (its BLAS must be loaded before the setting is made)
from threadpoolctl import threadpool_info, threadpool_limits

from pgm_engine.engines.junction.blas import one_blas_thread


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def set_blas_threads(count):
    # On a thread that ends, so that threadpoolctl reserves the setting for nobody.
    thread = threading.Thread(target=threadpool_limits, args=(count, "blas"))
    thread.start()
    thread.join()


@pytest.fixture
def three_threads():
    before = max(blas_threads(), default=1)
    set_blas_threads(3)
    if blas_threads() != {3}:
        pytest.skip("this BLAS has no setting for the whole process")
    yield
    set_blas_threads(before)


@pytest.mark.usefixtures("three_threads")
def test_the_setting_is_restored_when_the_first_thread_in_is_not_the_last_out():
    theirs = one_blas_thread()
    with ThreadPoolExecutor(1) as other:
        other.submit(theirs.__enter__).result()
        with one_blas_thread():
            other.submit(theirs.__exit__, None, None, None).result()
            assert blas_threads() == {1}
        assert blas_threads() == {3}
        with threadpool_limits(2, "blas"):
            assert blas_threads() == {2}


@pytest.mark.usefixtures("three_threads")
def test_a_limit_of_the_users_own_is_lowered_and_then_restored():
    with threadpool_limits(2, "blas"):
        with one_blas_thread():
            assert blas_threads() == {1}
        assert blas_threads() == {2}
    assert blas_threads() == {3}
