import re

import numpy as np
import pytest
from scipy.optimize import linprog

from rmpcgen.pipeline.opening import machine_for
from rmpcgen.runner.probed import Probed
from rmpcgen.store.loading import load
from rmpcgen.verification.coverage import cover
from rmpcgen.verification.provoking import provoking_calls
from rmpcgen.verification.rules import broken_rules


@pytest.mark.parametrize("kind", [("cruise", "float"), ("delay", "fixed"), ("soft", "float")], ids="-".join)
def test_the_probed_guard_is_the_emitted_one_and_follows_the_rules_at_every_threshold(built, kind):
    host = machine_for(built(*kind))[1]
    calls = provoking_calls(host, 600, np.random.default_rng(1))
    done = host.run(calls)
    assert Probed(host.code, "cc").watch(calls)[0].tobytes() == done.tobytes()
    assert broken_rules(host.code, calls, done)[0] == []


def rows_that_bind(guard):
    """Between samples, a limit is many rows. These are the ones that the rows before them let pass by a tenth."""
    rows, high = guard.limit_rows, guard.limit_high
    for i in range(len(rows)):
        farthest = linprog(-rows[i], np.vstack([rows[:i], -rows[:i]]), np.tile(high[:i], 2), bounds=(-1, 1))
        if -farthest.fun > 1.1 * high[i]:
            yield i


def test_both_sides_of_a_limit_that_binds_decide_an_answer(built):
    code = load(built("spring")).export.code
    found, binding = cover(code, "cc"), list(rows_that_bind(code.guard))
    of_limits = np.array(["LIMIT_" in test.text for test in found.tests])
    must = of_limits & [test.entry in binding for test in found.tests]
    assert must.sum() == 2 * len(binding) > 0
    assert found.decisive.reshape(-1, 2)[must].all()
    # Without its shortcut the guard gives the same answers, so there only a false pass can decide one.
    is_shortcut = np.array([bool(re.search("ENVELOPE|REACH|of_mean|> most$", test.text)) for test in found.tests])
    assert found.decisive.reshape(-1, 2)[~of_limits & ~is_shortcut].mean() > 0.8
    assert found.decisive[0::2][["ENVELOPE" in test.text for test in found.tests]].all()


def test_an_outcome_that_cannot_come_about_is_named(built):
    (verdict,) = cover(load(built("cruise")).export.code, "cc").verdicts
    assert verdict.result == "not run"
    assert "`s->set < HARD_SETS` false in control" in verdict.detail
