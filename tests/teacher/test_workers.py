import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest
from distributed import Client, LocalCluster
from support import example, problem_of

from rmpcgen import InputError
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


@pytest.mark.parametrize("lacking", ["scheduler", "worker"])
def test_a_cluster_without_rmpcgen_is_an_error(job, tmp_path, lacking):
    def start(role, *options):
        hide = "sys.modules['rmpcgen'] = None;" if role == lacking else ""
        script = f"import sys; {hide} from distributed.cli.dask_{role} import main; main()"
        common = "--scheduler-file", tmp_path / "address.json", "--host", "127.0.0.1", "--no-dashboard"
        process = subprocess.Popen(
            [sys.executable, "-c", script, *common, "--dashboard-address", "127.0.0.1:0", *options], cwd=tmp_path
        )
        stack.callback(process.wait)
        stack.callback(process.kill)

    with ExitStack() as stack:
        start("scheduler", "--port", "0")
        start("worker", "--no-nanny", "--nthreads", "1")
        with Client(scheduler_file=str(tmp_path / "address.json"), set_as_default=False) as client:
            address = client.scheduler.address
        with pytest.raises(InputError, match=f"Dask {lacking} at .* cannot import rmpcgen"):
            job("remote", Workers(scheduler=address))


def test_a_batch_that_is_under_way_stops_when_the_caller_is_interrupted(monkeypatch):
    teacher, slices = prepare(problem_of(example("antenna"))), []

    def slow(*_):
        slices.append(time.sleep(0.01))
        assert len(slices) < 1000

    def interrupt(*_):
        time.sleep(0.2)
        raise KeyboardInterrupt

    monkeypatch.setattr("rmpcgen.sdp.interior.run", slow)
    monkeypatch.setattr("rmpcgen.teacher.workers.wait", interrupt)
    with pytest.raises(KeyboardInterrupt):
        label_states(teacher, np.full((1, 2), 0.123), Workers(1))
    assert 0 < len(slices) < 1000
