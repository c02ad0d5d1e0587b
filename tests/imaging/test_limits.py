"""The memory budget that all decoding shares."""

import random
import threading
import time

import pytest

from pneumokit import parallel
from pneumokit.imaging.limits import MEMORY_BUDGET, reserve


@pytest.fixture(autouse=True)
def many_cores(monkeypatch):
    monkeypatch.setattr(parallel, "usable_cores", lambda: 8)


def most_at_once(nbytes):
    running, counts = set(), []

    def work(job):
        with reserve(nbytes):
            running.add(job)
            time.sleep(0.02)
            counts.append(len(running))
            running.remove(job)

    list(parallel.in_order(work, range(8)))
    return max(counts)


def test_jobs_share_the_budget_whatever_the_number_of_cores():
    assert 1 < most_at_once(MEMORY_BUDGET // 3) <= 3


def test_a_job_larger_than_the_budget_runs_alone():
    assert most_at_once(2 * MEMORY_BUDGET) == 1


def test_inner_threads_take_turns_once_the_budget_is_spent():
    with reserve(MEMORY_BUDGET):
        assert most_at_once(1) == 1


def test_a_failed_job_gives_its_share_back():
    with pytest.raises(KeyError), reserve(MEMORY_BUDGET):
        raise KeyError
    assert most_at_once(MEMORY_BUDGET // 2) == 2


def test_nested_shares_of_any_size_never_deadlock():
    def work(job):
        seed, depth = job
        draw = random.Random(seed)
        with reserve(int(MEMORY_BUDGET * draw.choice([0, 0.1, 0.4, 0.9, 3]))):
            time.sleep(0.001)
            inner = [(draw.random(), depth - 1) for _ in range(3 if depth else 0)]
            list(draw.choice([map, parallel.in_order])(work, inner))

    jobs = parallel.in_order(work, [(seed, 2) for seed in range(20)])
    runner = threading.Thread(target=list, args=(jobs,), daemon=True)
    runner.start()
    runner.join(60)
    assert not runner.is_alive()
