"""Spread batches of states over threads or a Dask cluster. Batches never depend on who solves them."""

import itertools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from threading import Event

import numpy as np
from threadpoolctl import threadpool_limits

from rmpcgen.errors import InputError
from rmpcgen.problem import Problem
from rmpcgen.records import Array, Progress, silent
from rmpcgen.sdp.batched import STOP
from rmpcgen.spec.schema import MAX_SAMPLES
from rmpcgen.teacher.cache import cache_path, recall, remember
from rmpcgen.teacher.cluster import connected, require_ready
from rmpcgen.teacher.law import Labels, Teacher, join, label_batch

_MEMORY = 1.5e9  # bytes for all threads together
_SILENCE = 20  # seconds with no result, after which a cluster is checked again: workers come and go


@dataclass(frozen=True)
class Workers:
    """Where labels are solved: `jobs` threads (default: every core), or the Dask scheduler at an address."""

    jobs: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.jobs is not None and self.jobs < 1:
            raise InputError(f"jobs is {self.jobs}: it must be at least 1.")


def entries(problem: Problem) -> int:
    """About how many numbers the blocks of one program hold."""
    n, G = problem.n, len(problem.A)
    return G * (3 * n + problem.m) ** 2 + G * (n + len(problem.states.rows)) ** 2


def _batch_size(problem: Problem, count: int) -> int:
    """As large as memory likes, yet small enough that a short list of slow states reaches several cores."""
    slow = max(16, count // 8, 100_000 // entries(problem))
    return 8 * int(np.clip(min(1_000_000 // entries(problem), slow) // 8, 1, 256))


@contextmanager
def _executor(workers: Workers, problem: Problem) -> Iterator[tuple[Executor, int, Callable[[], None]]]:
    """An executor, how many batches to keep in its hands, and a check that it can still do them."""
    if workers.scheduler is None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        each = 1400 * entries(problem) + 6e7
        threads = max(1, min(workers.jobs or cores, int(_MEMORY / each)))
        stop = Event()
        with threadpool_limits(1), ThreadPoolExecutor(threads, initializer=STOP.set, initargs=(stop,)) as pool:
            try:
                yield pool, threads, lambda: None
            finally:
                stop.set()
        return
    with connected(workers.scheduler) as client:
        yield client.get_executor(pure=False), 1024, partial(require_ready, client)


def label_states(
    teacher: Teacher, z: Array, workers: Workers, progress: Progress = silent, stage: str = "Labelling"
) -> Labels:
    """The law at every row of z. Each finished batch goes to the cache, so a killed run resumes."""
    if len(z) > MAX_SAMPLES:
        raise InputError(f"There are {len(z):,} states to label: the limit is {MAX_SAMPLES:,}. Split them.")
    size = _batch_size(teacher.problem, len(z))
    batches = np.split(z, range(size, len(z), size))
    paths = [cache_path(teacher.problem, batch) for batch in batches]
    done = {i: labels for i, path in enumerate(paths) if (labels := recall(path)) is not None}
    waiting = iter([i for i in range(len(batches)) if i not in done])
    if len(done) < len(batches):
        with _executor(workers, teacher.problem) as (executor, width, check):
            running: dict[Future[Labels], int] = {}
            while len(done) < len(batches):
                progress(stage, min(len(done) * size, len(z) - 1), len(z))
                for i in itertools.islice(waiting, width - len(running)):
                    running[executor.submit(label_batch, teacher, batches[i])] = i
                finished = wait(running, _SILENCE, FIRST_COMPLETED).done
                if not finished or any(future.exception() for future in finished):
                    check()
                for future in finished:
                    i = running.pop(future)
                    done[i] = future.result()
                    remember(paths[i], done[i])
    progress(stage, len(z), len(z))
    return join(*(done[i] for i in range(len(batches))))
