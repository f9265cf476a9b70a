import numpy as np
import pytest

from rmpcgen.pipeline.opening import machine_for
from rmpcgen.runner.probed import Probed
from rmpcgen.store.loading import load
from rmpcgen.verification.coverage import cover
from rmpcgen.verification.provoking import provoking_calls
from rmpcgen.verification.rules import broken_rules


@pytest.mark.parametrize("kind", [("cruise", "float"), ("delay", "fixed"), ("soft", "float")], ids="-".join)
def test_the_probed_guard_is_the_emitted_one_and_follows_the_rules_at_every_threshold(built, kind):
    host = machine_for(built(*kind))[1]
    calls = provoking_calls(host, 3000, np.random.default_rng(1))
    done = host.run(calls)
    assert Probed(host.code, "cc").watch(calls)[0].tobytes() == done.tobytes()
    assert broken_rules(host.code, calls, done)[0] == []


def test_both_sides_of_a_limit_that_binds_decide_an_answer(built):
    found = cover(load(built("motor")).export.code, "cc")
    limits = [t for t, test in enumerate(found.tests) if "LIMIT_" in test.text]
    assert len(limits) == 2
    assert found.decisive.reshape(-1, 2)[limits].all()
    assert found.reached.mean() > 0.95


def test_an_outcome_that_cannot_come_about_is_named(built):
    (verdict,) = cover(load(built("cruise")).export.code, "cc").verdicts
    assert verdict.result == "not run"
    assert "`paced > 0` false in next_budget" in verdict.detail or "V_LOW[i]` true in approach" in verdict.detail
