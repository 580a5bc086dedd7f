"""The threads that work on events in memory."""

import multiprocessing
import time
from threading import Event

import pytest
from threadpoolctl import threadpool_info

from dquant.engine.threads import map_in_threads


def squares(n):
    return list(map_in_threads(lambda i: i * i, range(n)))


def test_a_task_may_ask_for_threads_itself():
    assert list(map_in_threads(squares, [3] * 200)) == [[0, 1, 4]] * 200


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_gets_threads_of_its_own():
    squares(50)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(squares, [3]).get(timeout=60) == [0, 1, 4]


def test_no_work_outlasts_an_error():
    started, finished = [], []

    def work(i):
        started.append(i)
        time.sleep(0.01 * min(i + 1, 5))
        finished.append(i)
        return 1 / i

    with pytest.raises(ZeroDivisionError):
        list(map_in_threads(work, range(5000)))
    assert sorted(finished) == sorted(started) and len(started) < 5000


def test_native_libraries_have_one_thread_within_a_task_and_their_own_after():
    def counts(_=None):
        return [library["num_threads"] for library in threadpool_info()]

    before = counts()
    assert {n for each in map_in_threads(counts, range(4)) for n in each} == {1}
    assert counts() == before


def test_a_task_may_close_the_iterator_that_it_belongs_to():
    """The garbage collector does so with one that an error left behind."""
    may_close, closed = Event(), Event()

    def work(i):
        if i == 1 and may_close.wait(60):
            results.close()
            closed.set()

    results = map_in_threads(work, range(2))
    next(results)
    may_close.set()
    assert closed.wait(60)
