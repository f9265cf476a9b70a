"""The search for a gain, on a cost whose least is known."""

from types import SimpleNamespace

import numpy as np
import pytest

from rmpcgen.tuning.linear import _varied

BEST = np.array([[-0.3, 0.05, 0, -2]])


def contest(seed):
    def scores(gains, _):
        return np.array([np.sum(np.log(each[BEST != 0] / BEST[BEST != 0]) ** 2) for each in gains])

    return SimpleNamespace(guarded=SimpleNamespace(rng=np.random.default_rng(seed), draw=int), scores=scores)


@pytest.mark.parametrize("seed", range(4))
def test_entries_that_are_several_times_off_are_found_on_any_seed(seed):
    np.testing.assert_allclose(_varied(contest(seed), BEST * [2, 0.7, 1, 5], 20), BEST, rtol=0.05)


def test_a_gain_that_no_rival_beats_stands_as_it_is():
    np.testing.assert_array_equal(_varied(contest(0), BEST, 20), BEST)
