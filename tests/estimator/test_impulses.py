"""The bounds on an impulse response, against sums taken term by term."""

import numpy as np
import pytest

from rmpcgen.estimator.response import Response, UnboundedError
from rmpcgen.intervals import Interval, exact

SAMPLES = 3000


@pytest.fixture(params=range(12))
def system(request):
    """A, rows, columns, and the powers of A. Every third A is a Jordan block, whose response first grows."""
    rng, n = np.random.default_rng(request.param), 1 + request.param % 4
    A = rng.normal(size=(n, n)) if request.param % 3 else np.eye(n) + np.eye(n, k=1)
    A *= rng.uniform(0.3, 0.97) / np.abs(np.linalg.eigvals(A)).max()
    powers = [np.eye(n)]
    while len(powers) < SAMPLES:
        powers.append(A @ powers[-1])
    return A, rng.normal(size=(2, n)), rng.normal(size=(n, 3)), np.array(powers)


def assert_just_above(bound, value):
    assert (value <= bound).all()
    assert bound == pytest.approx(value, rel=1e-3)


def test_the_total_is_the_sum_over_all_time(system):
    A, rows, columns, powers = system
    assert_just_above(Response(exact(A)).total(rows, columns), np.abs(rows @ powers @ columns).sum(0))


def test_the_reach_is_the_most_that_a_start_and_inputs_do_together(system):
    A, rows, columns, powers = system
    drive, start = np.array([0.1, 0.02, 0.3]), np.linspace(1, 3, len(A))
    added = np.abs(rows @ powers @ columns) @ drive
    reached = added.cumsum(0) - added + np.abs(rows @ powers) @ start
    reach = Response(exact(A)).reach(exact(rows), exact(columns))
    assert_just_above(reach.ever(drive, start), reached.max(0))
    assert_just_above(reach.in_the_end(drive), added.sum(0))


def test_the_envelope_touches_the_response(system):
    A, _, columns, powers = system
    response = Response(exact(A))
    decay = max(response.quickest_decay, np.abs(np.linalg.eigvals(A)).max()) ** np.array([0.6, 0.3, 0.05])
    shrunk = np.maximum(decay ** np.arange(SAMPLES)[:, None, None], 1e-200)
    assert_just_above(response.envelope(columns, decay), (np.abs(powers @ columns) / shrunk).max(0))


def test_the_total_holds_for_every_matrix_in_an_interval():
    total = Response(Interval(np.array([[0.9]]), np.array([[0.01]]))).total(np.eye(1), np.eye(1))
    assert 1 / (1 - 0.91) <= total.item() < 1.05 / (1 - 0.91)


@pytest.mark.parametrize("A", [[[1.0]], [[0.0, 1.0], [-1.0, 0.0]], [[0.5, 0.0], [0.0, -1.01]]])
def test_a_response_that_lasts_has_no_bound(A):
    with pytest.raises(UnboundedError):
        Response(exact(np.array(A)))


@pytest.mark.parametrize("decay", [0.8, 1.0])
def test_no_envelope_decays_faster_than_the_response_or_not_at_all(decay):
    with pytest.raises(UnboundedError):
        Response(exact(np.array([[0.9]]))).envelope(np.eye(1), np.array([decay]))
