import numpy as np
import pytest
from distributed import LocalCluster
from support import example, problem_of

from rmpcgen.dataset import uniform
from rmpcgen.teacher import Workers, label_states, prepare, workers


@pytest.fixture
def job(tmp_path, monkeypatch):
    teacher = prepare(problem_of(example("aircraft")))
    z = uniform(teacher.problem, 1200, np.random.default_rng(0))

    def run(cache, *arguments):
        monkeypatch.setenv("RMPCGEN_CACHE", str(tmp_path / cache))
        return label_states(teacher, z, *arguments).u

    return run


def test_labels_do_not_depend_on_the_number_of_jobs(job):
    np.testing.assert_array_equal(job("a", Workers(1)), job("b", Workers(3)))


def test_only_missing_or_damaged_batches_are_solved_again(job, tmp_path, monkeypatch):
    first, solved, solve = job("a", Workers()), [], workers.label_batch
    files = sorted((tmp_path / "a" / "labels").iterdir())
    files[0].unlink()
    files[1].write_bytes(files[1].read_bytes()[:100])
    monkeypatch.setattr(workers, "label_batch", lambda *given: solved.append(1) or solve(*given))
    np.testing.assert_array_equal(job("a", Workers()), first)
    assert len(solved) == 2 < len(files)


def test_a_cluster_survives_a_killed_worker(job):
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster:
        killed = []

        def kill_one(stage, done, total):
            if 0 < done < total / 2 and not killed:
                killed.append(next(iter(cluster.workers.values())).process.process)
                cluster.sync(killed[0].kill)

        remote = job("remote", Workers(scheduler=cluster.scheduler_address), kill_one)
    assert killed
    np.testing.assert_array_equal(remote, job("local", Workers()))
