from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_info, threadpool_limits

from lrtrain.core import blas


def get_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_limit_is_reference_counted_across_get_thread_counts():
    blas.describe_build()
    first, second = blas.limit_to_one_thread(), blas.limit_to_one_thread()
    with threadpool_limits(2), ThreadPoolExecutor(1) as executor:
        executor.submit(first.__enter__).result()
        assert get_thread_counts() == {1}
        with second:
            executor.submit(first.__exit__, None, None, None).result()
            assert get_thread_counts() == {1}
        assert get_thread_counts() == {2}
