import numpy as np
import pytest
from support import results

import rmpcgen
from rmpcgen.pipeline.opening import machine_for
from rmpcgen.runner.calls import Op
from rmpcgen.runner.status import Answer

# x+ = 2 x + u + w with |u| <= 1: no controller keeps more than |x| <= 1 - w_max, a tenth of this region at most.
UNSTABLE = {
    "name": "a",
    "plant": {"time": "discrete", "A": 2, "B": 1},
    "cost": {"Q": 1, "R": 1},
    "limits": {"u_max": 1},
    "region": {"x_max": 10},
    "network": {"hidden": []},
    "training": {"samples": 100},
}


def test_certified_is_a_share_of_the_users_region_with_its_extent(tmp_path):
    report = rmpcgen.train(UNSTABLE, tmp_path)
    found, machine = report.certificate, machine_for(tmp_path)[1]
    assert 0.9 < found.extent_max[0] == -found.extent_min[0] <= 1
    assert found.region_share == pytest.approx(found.extent_max[0] / 10, abs=0.01)
    status = machine.call(Op.STEP, found.extent_max * np.array([[1], [1.002]]), machine.fresh_states(2))["code"]
    assert status.tolist() == [Answer.OK, Answer.OUTSIDE]
    assert results(report.verdicts)["Convergence"] == "proved"


def test_a_final_set_as_wide_as_the_certified_region_is_no_success(tmp_path):
    report = rmpcgen.train(UNSTABLE | {"disturbance": {"E": 1, "w_max": 0.4}}, tmp_path)
    assert results(report.verdicts)["Convergence"] == "unknown"
    assert results(report.verdicts)["Hard limits"] == "proved"
