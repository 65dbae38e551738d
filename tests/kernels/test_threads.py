"""Tasks that the caller's thread shares with others."""

import threading

import pytest

from gpuforest_kernels.jit.threads import share_tasks


@pytest.mark.parametrize("n_tasks", [0, 1, 2, 50])
@pytest.mark.parametrize("n_threads", [1, 2, 5])
def test_each_task_runs_once_and_results_keep_their_order(n_tasks, n_threads):
    done = []
    results = share_tasks(lambda task: done.append(task) or -task, range(n_tasks), n_threads)
    assert results == [-task for task in range(n_tasks)] and sorted(done) == list(range(n_tasks))


def test_tasks_run_side_by_side():
    meeting = threading.Barrier(3, timeout=30)
    assert sorted(share_tasks(lambda _: meeting.wait(), range(3), 3)) == [0, 1, 2]


@pytest.mark.parametrize("failing", [0, 9])
def test_an_error_reaches_the_caller_and_leaves_no_thread(failing):
    before = set(threading.enumerate())
    with pytest.raises(ZeroDivisionError):
        share_tasks(lambda task: 1 / (task - failing), range(10), 3)
    assert set(threading.enumerate()) <= before
