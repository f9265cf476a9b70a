import numpy as np
import pytest
from support import example, problem_of

from rmpcgen.dataset import make_dataset
from rmpcgen.goal import stated_goal
from rmpcgen.spec import load_spec
from rmpcgen.teacher import label_batch, prepare


@pytest.mark.parametrize(("name", "samples", "kind"), [("antenna", 1600, "grid"), ("servo_tracking", 200, "Halton")])
def test_the_sets_are_disjoint_and_have_their_own_densities(name, samples, kind):
    problem = problem_of(example(name))
    teacher = prepare(problem)
    dataset = make_dataset(problem, lambda z, _: label_batch(teacher, z), samples, 0)
    z = np.vstack([labels.z for labels in dataset.sets.values()])
    assert len(np.unique(z.round(9), axis=0)) == len(z)
    training, _, public, private, _ = dataset.layouts
    assert training.kind == kind
    assert public.density / training.density == pytest.approx(0.5, abs=0.05)
    assert kind != "grid" or len({each.steps[0] for each in (training, public, private)}) == 3


def test_eq_16():
    spec = example("starter", accuracy={"lipschitz": 4, "delta_loc": 0.09, "c_delta_u": 25})
    assert stated_goal(load_spec(spec).spec, 1).eta == pytest.approx([0.015])


def test_with_no_teacher_to_imitate_few_states_are_labelled():
    problem, counts = problem_of(example("cart_pole")), []
    teacher = prepare(problem)
    dataset = make_dataset(problem, lambda z, _: counts.append(len(z)) or label_batch(teacher, z), 100, 0, False)
    assert list(dataset.sets) == ["training", "private", "fresh"]
    assert sum(counts) < 300
