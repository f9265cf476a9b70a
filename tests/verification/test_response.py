import numpy as np
import pytest

from rmpcgen.verification.response import has_stopped, measure, rings

K = np.arange(4000)
FINE = np.array([1e-6])


def figures(y, setpoint):
    found = measure(y[:, None, None], np.array([setpoint]), np.ones(1), FINE)
    return found.settling.item(), found.overshoot.item(), found.offset.item()


def second_order(damping, frequency=0.02):
    turning = frequency * np.sqrt(1 - damping**2)
    return 1 - np.exp(-damping * frequency * K) * np.sin(turning * K + np.arccos(damping)) / np.sqrt(1 - damping**2)


def test_a_lag_settles_in_ln_50_time_constants_at_its_own_final_value():
    assert figures(200 + 45 * (1 - np.exp(-K / 100)), 250) == pytest.approx((np.ceil(100 * np.log(50)), 0, 5), abs=1e-9)


@pytest.mark.parametrize("step", [3, -0.5])
@pytest.mark.parametrize(("damping", "radians"), [(0.2, 19.60), (0.5, 8.076), (0.7, 5.979)])
def test_a_second_order_step_has_its_textbook_figures(damping, radians, step):
    settling, overshoot, offset = figures(7 + step * second_order(damping), 7 + step)
    assert overshoot == pytest.approx(np.exp(-np.pi * damping / np.sqrt(1 - damping**2)), rel=1e-3)
    assert settling == pytest.approx(radians / 0.02, abs=1.5)
    assert offset < 1e-6


def test_going_the_wrong_way_first_is_no_overshoot():
    assert figures(1 - (1 + 3 * K / 100) * np.exp(-K / 100), 1)[1] == pytest.approx(0, abs=1e-9)


def test_an_output_that_starts_at_its_setpoint_has_no_overshoot():
    assert np.isnan(figures(np.sin(K / 50) * np.exp(-K / 100), 0)[1])


def test_a_step_that_is_small_beside_another_has_no_overshoot():
    y = second_order(0.5)[:, None, None] * np.array([1, 0.1])
    overshoot = measure(y, np.array([1, 0.1]), np.ones(2), FINE).overshoot
    np.testing.assert_allclose(overshoot, [[0.163, np.nan]], atol=1e-3)


def test_a_response_that_is_cut_short_is_judged_against_the_setpoint():
    lag = 1 - np.exp(-K / 100)
    assert (figures(lag[:300], 1)[0], figures(lag[:450], 1)[0]) == (np.inf, 392)


@pytest.mark.parametrize(
    ("y", "stopped", "ringing"),
    [
        (1 - np.exp(-K / 100), True, False),
        (1 - np.exp(-K / 1000), False, False),
        (1e-3 * K, False, False),
        (1e-12 * K**2, False, False),
        (second_order(0.02), False, False),
        (1 - np.exp(-K / 100) + 0.05 * np.sin(K / 10), False, True),
    ],
    ids=["lag", "slow lag", "ramp", "getting under way", "light damping", "limit cycle"],
)
def test_only_a_response_at_rest_has_stopped(y, stopped, ringing):
    assert (has_stopped(y[:, None, None], FINE).item(), rings(y[:, None, None]).item()) == (stopped, ringing)


def test_a_run_that_diverged_has_no_figures_though_its_state_is_clipped():
    np.testing.assert_equal(figures(np.exp(np.minimum(K, 27.0)), 0), (np.inf, np.nan, np.inf))
